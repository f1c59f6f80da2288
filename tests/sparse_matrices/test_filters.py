import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.devices import on_devices
from helpers.graphs import compute_relative_error, make_random_adjacency, make_sparse_matrix

from ld2bench import Graph
from ld2bench.kernels.arrays import to_host
from ld2bench.sparse import filters
from ld2bench.sparse.workspace import Workspace

ADJACENCY = make_sparse_matrix(make_random_adjacency(120, 6, isolated=2))
OPERATOR = ADJACENCY.normalized(0.3, 0.7, loops=True)
FACTORS = [OPERATOR, OPERATOR]
COEFFICIENTS = [0.5, -1, 2]
X = scipy.sparse.random_array((120, 83), density=0.3, rng=0, dtype=np.float32).tocsr()
T = OPERATOR.to_scipy().toarray().astype(np.float64)
EXPECTED = (0.5 * np.eye(120) - T @ T + 2 * np.linalg.matrix_power(T, 4)) @ X.toarray()


@pytest.mark.parametrize("rows", [None, np.array([0, 7, 8, 119])], ids=["all", "subset"])
@pytest.mark.parametrize("x", [X, X.toarray()], ids=["sparse", "dense"])
@pytest.mark.parametrize("ram_bytes", [np.inf, 0], ids=["ram", "mapped"])
def test_propagate_matches_dense_formula(rows, x, ram_bytes, tmp_path):
    workspace = Workspace(ram_bytes=ram_bytes, directory=tmp_path, block_bytes=1)
    out = filters.propagate(FACTORS, x, COEFFICIENTS, rows=rows, workspace=workspace)
    assert compute_relative_error(out, EXPECTED if rows is None else EXPECTED[rows]) < 1e-6
    assert workspace.mapped_bytes == (0 if ram_bytes else out.nbytes)
    assert not list(tmp_path.iterdir())


@on_devices
@pytest.mark.parametrize("rows", [None, np.array([0, 7, 8, 119])], ids=["all", "subset"])
@pytest.mark.parametrize("x", [X, X.toarray()], ids=["sparse", "dense"])
@pytest.mark.parametrize("device_bytes", [np.inf, 0], ids=["resident", "spilled"])
def test_propagate_matches_dense_formula_on_device(device, rows, x, device_bytes):
    workspace = Workspace(device, device_bytes=device_bytes, block_bytes=1)
    x = workspace.move_matrix(x)
    out = filters.propagate(FACTORS, x, COEFFICIENTS, rows=rows, workspace=workspace)
    assert isinstance(out, torch.Tensor) == bool(device_bytes)
    assert compute_relative_error(to_host(out), EXPECTED if rows is None else EXPECTED[rows]) < 1e-6


def propagate_approximately(threshold, seed=0):
    return filters.propagate(FACTORS, X, COEFFICIENTS, push_threshold=threshold, seed=seed)


def compute_push_error(threshold):
    return compute_relative_error(propagate_approximately(threshold), EXPECTED)


def test_push_error_vanishes_with_threshold():
    assert compute_push_error(1e-2) > 3 * compute_push_error(1e-3) > 1e-3
    assert compute_push_error(1e-9) < 1e-5


def test_push_is_unbiased():
    # Averaging 100 unbiased estimates divides the error by 10.
    mean = np.mean([propagate_approximately(1e-2, seed) for seed in range(100)], axis=0)
    assert compute_relative_error(mean, EXPECTED) < 1.2 * compute_push_error(1e-2) / 10


def test_graph_records_push_error_in_diagnostics():
    graph = Graph(ADJACENCY, X)
    rows = graph.propagate(FACTORS, COEFFICIENTS, push_threshold=1e-2)
    expected = compute_relative_error(rows.values, EXPECTED)
    assert graph.diagnostics["push_error"] == pytest.approx(expected, rel=0.25)


def test_embedding_cache_distinguishes_target_nodes(tmp_path):
    for targets in (np.array([0, 7]), np.array([8, 119])):
        graph = Graph(ADJACENCY, X, targets=targets, embedding_cache_directory=tmp_path)
        rows = graph.propagate(FACTORS, COEFFICIENTS)
        assert compute_relative_error(rows.values, EXPECTED[targets]) < 1e-6
