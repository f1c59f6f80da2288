import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ld2bench.data.dataset import open_dataset
from ld2bench.data.loading import load


def test_cache_key_includes_direction(path_graph_directory):
    undirected = load(path_graph_directory)
    directed = load(path_graph_directory, directed=True)
    assert (undirected.info.directed, directed.info.directed) == (False, True)
    assert undirected.info.arcs == len(undirected.indices) == 6
    assert directed.info.arcs == len(directed.indices) == 3


def test_editing_source_file_creates_new_cache_entry(path_graph_directory):
    before = load(path_graph_directory)
    (path_graph_directory / "edges.csv").write_bytes(b"u,v\n0,1\n1,2\n0,3\n")
    assert load(path_graph_directory).info.digest != before.info.digest
    assert before.indices.tolist() == [1, 0, 2, 1, 3, 2]


def test_prepared_directory_is_self_contained(path_graph_directory, tmp_path):
    dataset = load(path_graph_directory, protocol="paper")
    copy = open_dataset(shutil.copytree(dataset.directory, tmp_path / "copy"))
    assert copy.info == dataset.info
    assert not copy.features.flags.writeable
    assert {path.suffix for path in copy.directory.iterdir()} == {".npy", ".json"}


def test_incomplete_cache_entry_is_rebuilt(path_graph_directory):
    dataset = load(path_graph_directory, protocol="paper")
    expected = dataset.indices.copy()
    (dataset.directory / "indices.npy").unlink()
    assert np.array_equal(load(path_graph_directory, protocol="paper").indices, expected)


@pytest.mark.integration
def test_concurrent_processes_create_one_cache_entry(path_graph_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("LD2BENCH_CACHE", str(tmp_path / "cache"))
    command = [sys.executable, "-m", "ld2bench", "data", "stats", path_graph_directory, "--json"]
    processes = [
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    first, second = (json.loads(process.communicate()[0]) for process in processes)
    assert first == second
    assert sum(path.is_dir() for path in (tmp_path / "cache/prepared").iterdir()) == 1


@pytest.mark.integration
def test_cache_hit_imports_no_heavy_library(path_graph_directory):
    load(path_graph_directory)
    code = (
        "import sys; from ld2bench.data.loading import load; load(sys.argv[1]);"
        "print({'torch', 'numba', 'pandas', 'pyarrow', 'sklearn'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", code, path_graph_directory]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_truncated_node_ids_are_prepared_again(write_files):
    nodes = "id,label,x\n" + "".join(f"n{i},{i % 2},{i % 5}\n" for i in range(20))
    directory = write_files({"nodes.csv": nodes, "edges.csv": "source,target\nn0,n1\n"})
    (load(directory).directory / "ids.json").write_text('["n0", "n')
    assert load(directory).read_node_ids().tolist() == sorted(f"n{i}" for i in range(20))
