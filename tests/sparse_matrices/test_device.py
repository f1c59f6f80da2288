"""Matrices, walks and embeddings on a device, against the host's."""

import numpy as np
import pytest
import scipy.linalg
import torch
from helpers.devices import on_devices
from helpers.graphs import compute_relative_error, make_random_adjacency, make_sparse_matrix
from hypothesis import given
from hypothesis import strategies as st

from ld2bench import SparseMatrix
from ld2bench.kernels.arrays import to_host
from ld2bench.sparse import spectral
from ld2bench.sparse.walks import sample_random_walks
from ld2bench.sparse.workspace import Workspace

adjacencies = st.builds(
    make_random_adjacency,
    st.integers(1, 40),
    st.sampled_from([0, 1, 6]),
    seed=st.integers(0, 99),
    directed=st.booleans(),
).map(make_sparse_matrix)
OPERATIONS = [
    lambda matrix, _: matrix.T,
    lambda matrix, _: matrix.symmetrized(),
    lambda matrix, _: matrix.normalized(0.3, 1, loops=True, in_degree=True).affine(-2, 3).T,
    lambda matrix, nodes: matrix.induce_subgraph(nodes).normalized(),
    lambda matrix, nodes: matrix.normalized().take_rows(nodes[::-1].copy()).T,
    lambda matrix, nodes: matrix.normalized(loops=True).take_rows(nodes),
    lambda matrix, nodes: matrix.normalized().take_rows(nodes).drop_empty_columns()[0].T,
]


@on_devices
@given(host=adjacencies, seed=st.integers(0, 99))
def test_derived_matrices_match_host(device, host, seed):
    nodes = np.flatnonzero(np.random.default_rng(seed).random(host.shape[0]) < 0.6)
    for derive in OPERATIONS:
        actual, expected = derive(host.to(device), nodes), derive(host, nodes)
        assert actual.pattern.indices.device.type == device.type
        assert torch.equal(actual.to_edge_index().cpu(), expected.to_edge_index())
        assert np.array_equal(actual.out_degree, expected.out_degree)
        dense = expected.to_scipy().toarray()
        np.testing.assert_allclose(actual.to_scipy().toarray(), dense, rtol=1e-5)
        np.testing.assert_allclose(actual.to_dense().cpu(), dense, rtol=1e-5)


@on_devices
def test_normalizations_share_one_copy_of_pattern(device):
    host = make_sparse_matrix(make_random_adjacency(20))
    matrix = host.normalized().to(device)
    assert matrix.pattern is host.to(device).pattern
    assert matrix.to(device) is matrix
    assert not len(matrix.values)


@on_devices
def test_gradients_match_host(device):
    host = make_sparse_matrix(make_random_adjacency(300, 40, directed=True)).normalized(loops=True)

    def compute_gradient(matrix, device):
        x = torch.randn(300, 20, generator=torch.Generator().manual_seed(0))
        x = x.to(device).requires_grad_()
        output = matrix.weighted_sum(matrix.edge_dot(x, x.sin()), matrix.polynomial(x, [1, 2, 3]))
        return to_host(torch.autograd.grad(output.square().sum(), x)[0])

    expected = compute_gradient(host, "cpu")
    for matrix in (host, host.to(device)):
        assert compute_relative_error(compute_gradient(matrix, device), expected) < 1e-5


@on_devices
@given(host=adjacencies)
def test_walks_match_host_for_equal_draws(device, host):
    roots = np.arange(host.shape[0])
    actual, expected = (
        sample_random_walks(matrix, roots, 4, np.random.default_rng(0))
        for matrix in (host.to(device), host)
    )
    assert np.array_equal(to_host(actual), expected)


@on_devices
@pytest.mark.parametrize("device_bytes", [np.inf, 0], ids=["resident", "spilled"])
@pytest.mark.parametrize("power", [1, 2])
def test_spectral_embedding_matches_eigendecomposition(device, device_bytes, power):
    blocks = [make_random_adjacency(130, degree, seed=degree) for degree in (10, 20, 30, 40)]
    dense = scipy.linalg.block_diag(*blocks)
    embed = spectral.compute_one_hop_embedding if power == 1 else spectral.compute_two_hop_embedding
    workspace = Workspace(device, device_bytes=device_bytes, block_bytes=1 << 16)
    adjacency = SparseMatrix.as_adjacency(dense).to(device)
    embedding = embed(adjacency, 3, tolerance=1e-6, workspace=workspace)
    assert isinstance(embedding, torch.Tensor) == bool(device_bytes)
    values, vectors = np.linalg.eigh(dense)
    expected = vectors[:, -3:] * values[-3:] ** power @ vectors[:, -3:].T
    assert compute_relative_error(to_host(embedding @ embedding.T), expected) < 1e-2


@on_devices
def test_workspace_spills_from_device_to_ram_to_file(device):
    workspace = Workspace(device, ram_bytes=1000, device_bytes=1000)
    on_device, in_ram, _ = (workspace.allocate_result(10, 20) for _ in range(3))
    assert (type(on_device), type(in_ram)) == (torch.Tensor, np.ndarray)
    assert workspace.mapped_bytes == 800
    del on_device
    assert isinstance(workspace.allocate_result(10, 20), torch.Tensor)
