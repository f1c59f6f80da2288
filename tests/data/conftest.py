import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ld2bench.cli import main
from ld2bench.data import catalog
from ld2bench.data.loading import load


@pytest.fixture
def write_files(tmp_path):
    """Return a function that writes {file name: str or bytes} and returns the directory."""

    def write_directory(files, directory_name="graph"):
        directory = tmp_path / directory_name
        directory.mkdir(parents=True, exist_ok=True)
        for file_name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            (directory / file_name).write_bytes(content)
        return directory

    return write_directory


@pytest.fixture
def run_cli_in_process(monkeypatch, capsys):
    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ld2bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(returncode=exit_info.value.code, stdout=stdout, stderr=stderr)

    return run_command


@pytest.fixture
def catalog_directory(tmp_path, monkeypatch):
    """Replace the bundled descriptions, the data directory and the cache with empty directories."""
    directory = tmp_path / "catalog"
    directory.mkdir()
    monkeypatch.setattr(catalog, "get_bundled_directory", lambda _: directory)
    monkeypatch.setenv("LD2BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LD2BENCH_CACHE", str(tmp_path / "cache"))
    return directory


@pytest.fixture
def ring_arrays():
    """Return the arrays of a 12-node ring in the heterophilous-graphs layout."""
    nodes = np.arange(12)
    return {
        "edges": np.column_stack([nodes, (nodes + 1) % 12]),
        "node_features": np.arange(1, 37, dtype=np.float32).reshape(12, 3),
        "node_labels": nodes % 2,
        "train_masks": np.stack([nodes < 6, nodes >= 6]),
        "val_masks": np.stack([nodes // 3 == 2, nodes < 3]),
        "test_masks": np.stack([nodes >= 9, nodes // 3 == 1]),
    }


@pytest.fixture
def path_graph_directory(write_files):
    """Return a directory with the tables of the path 0-1-2-3, whose node 2 is unlabeled."""
    return write_files(
        {"edges.csv": "u,v\n0,1\n1,2\n2,3\n", "nodes.csv": "id,label\n0,0\n1,0\n2,\n3,1\n"}
    )


@pytest.fixture(scope="session")
def get_arcs():
    """Return a function that gives the set of a dataset's (source, target) pairs."""

    def collect_arcs(dataset):
        sources, targets = dataset.adjacency().nonzero()
        return set(zip(sources.tolist(), targets.tolist(), strict=True))

    return collect_arcs


@pytest.fixture(scope="session")
def to_dense():
    """Return a function that converts a sparse or dense matrix to a NumPy array."""
    return lambda matrix: matrix.toarray() if hasattr(matrix, "toarray") else matrix


@pytest.fixture
def node_frame():
    """Return a table of 60 nodes with three classes, of which `x` is independent."""
    ids = np.arange(60)
    return pd.DataFrame({"id": ids, "label": ids % 3, "x": np.random.default_rng(0).random(60)})


@pytest.fixture
def edge_frame():
    """Return the edges of a ring over the nodes of `node_frame`."""
    ids = np.arange(60)
    return pd.DataFrame({"source": ids, "target": (ids + 1) % 60})


@pytest.fixture
def load_frames(write_files, edge_frame):
    """Return a function that saves tables as CSV files, and loads them with description keys."""
    call_indices = count()

    def load_frames(nodes=None, edges=edge_frame, tables=None, **options):
        frames = {"nodes": nodes, "edges": edges, **(tables or {})}
        frames = {name: frame for name, frame in frames.items() if frame is not None}
        files = {f"{name}.csv": frame.to_csv(index=False) for name, frame in frames.items()}
        files["graph.toml"] = "[files]\n" + "".join(f'{name} = "{name}.csv"\n' for name in frames)
        return load(write_files(files, f"frames-{next(call_indices)}") / "graph.toml", **options)

    return load_frames


@pytest.fixture
def load_arrays(tmp_path, edge_frame):
    """Return a function that saves arrays beside a 60-node ring as an .npz file, and loads it."""
    call_indices = count()

    def load_arrays(arrays, **options):
        path = tmp_path / f"arrays-{next(call_indices)}.npz"
        np.savez(path, **{"edge_index": edge_frame.to_numpy().T, "y": np.arange(60) % 3} | arrays)
        return load(path, **options)

    return load_arrays


@pytest.fixture(scope="session")
def get_column_roles():
    """Return a function that maps a dataset's column names to their roles."""
    return lambda dataset: {column.name: column.role for column in dataset.manifest.columns}
