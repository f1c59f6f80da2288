from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse

from ld2bench.data.loading import load
from ld2bench.errors import InputError


@pytest.fixture
def ring_tensors(ring_arrays):
    return {
        "edge_index": torch.from_numpy(ring_arrays["edges"].T),
        "x": torch.tensor(ring_arrays["node_features"], requires_grad=True),
        "y": torch.from_numpy(ring_arrays["node_labels"]),
    }


@pytest.fixture
def ring_masks(ring_arrays):
    keys = ("train_mask", "val_mask", "test_mask")
    return {key: torch.from_numpy(ring_arrays[f"{key}s"].T) for key in keys}


@pytest.fixture
def npz_digest(ring_arrays, tmp_path):
    np.savez(tmp_path / "ring.npz", **ring_arrays)
    return load(tmp_path / "ring.npz").info.digest


@pytest.fixture
def pyg_data():
    return pytest.importorskip("torch_geometric.data")  # too slow to import during collection


@pytest.mark.integration
def test_pyg_data_equals_npz_file(pyg_data, ring_tensors, ring_masks, npz_digest):
    ring_tensors["y"] = ring_tensors["y"][:, None]
    assert load(pyg_data.Data(**ring_tensors, **ring_masks)).info.digest == npz_digest


def test_dgl_graph_equals_npz_file(ring_tensors, ring_masks, npz_digest):
    graph = SimpleNamespace(
        edges=lambda: tuple(ring_tensors["edge_index"]),
        ndata={"feat": ring_tensors["x"], "label": ring_tensors["y"], **ring_masks},
    )
    assert load(graph).info.digest == npz_digest


@pytest.mark.integration
def test_edge_formats_equal_pyg_data(pyg_data, ring_arrays, ring_tensors):
    expected = load(pyg_data.Data(**ring_tensors)).info.digest
    adjacency = sparse.coo_array((np.ones(12), tuple(ring_arrays["edges"].T)))
    features = sparse.csr_matrix(ring_arrays["node_features"])
    for edges in (adjacency, adjacency.toarray(), ring_arrays["edges"], ring_tensors["edge_index"]):
        assert load(edges, features=features, labels=ring_tensors["y"]).info.digest == expected


@pytest.mark.integration
def test_load_rejects_heterogeneous_graph(pyg_data):
    with pytest.raises(InputError, match="several node or edge types"):
        load(pyg_data.HeteroData())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"source": [(0, 1), (1, 2), (2, 4)]}, "between 0 and 3; got 4 in edge 2"),
        ({"source": [(0, 1), (1, 2), (2, 2.5)]}, "integer node indices; got 2.5"),
        ({"source": [(0, 1), (1,)]}, "cannot be read as an array"),
        ({"source": sparse.eye_array(5)}, r"shape \(4, 4\).*got \(5, 5\)"),
        ({"source": {}}, "cannot load a dict"),
        ({"labels": None}, "no labels"),
        ({"labels": [0.5, 1, 0, 1]}, "node 0, 0.5, is a fraction.*`quantiles`"),
        ({"features": np.ones((3, 2))}, r"4 rows.*got shape \(3, 2\)"),
        ({"features": [[1, 2], [3, 4], [5, np.inf], [7, 8]]}, "got inf in row 2, column 1"),
        ({"split": ([0, 1], [1], [2])}, "val set of split 0 must be disjoint"),
        ({"split": ([0], [1], [9])}, "test set of split 0 .* between 0 and 3"),
        ({"protocol": "papers"}, "Did you mean paper"),
        ({"scale": 0}, "scale must be a positive"),
        ({"direct": True}, "Did you mean directed"),
    ],
)
def test_load_rejects_invalid_arguments(overrides, message):
    arguments = {"source": [(0, 1), (1, 2), (2, 3)], "labels": [0, 1, 0, 1]} | overrides
    with pytest.raises(InputError, match=message):
        load(**arguments)


def test_paper_protocol_requires_no_split_file(catalog_directory, ring_arrays, tmp_path):
    (catalog_directory / "ring.toml").write_text(
        'reader = "arrays"\n[files]\ngraph = "ring.npz"\nsplits = {path = "s.npy", url = "unused"}'
    )
    (tmp_path / "data/ring").mkdir(parents=True)
    np.savez(tmp_path / "data/ring/ring.npz", **ring_arrays)
    assert load("ring", protocol="paper").info.official_splits == 0
