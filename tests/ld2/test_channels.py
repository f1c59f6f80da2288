"""LD²'s channels against dense formulas and SciPy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from helpers.graphs import compute_relative_error, make_random_adjacency
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import matrix_power

import ld2bench
from ld2bench.ld2 import CHANNELS, embed

SPECTRAL_CHANNELS = [name for name in CHANNELS if name.startswith("spectral")]
FEATURE_CHANNELS = [name for name in CHANNELS if name not in SPECTRAL_CHANNELS]
ADJACENCIES = st.builds(
    make_random_adjacency,
    st.integers(8, 70),
    st.sampled_from([0, 1.5, 6]),
    seed=st.integers(0, 99),
    directed=st.booleans(),
    isolated=st.integers(0, 4),
    components=st.integers(1, 3),
)


def normalize_adjacency(adjacency, norm):
    def invert_degree(degree, exponent):
        return np.where(degree > 0, np.maximum(degree, 1) ** -exponent, 0)

    row_scale = invert_degree(adjacency.sum(1), norm)
    column_scale = invert_degree(adjacency.sum(0), 1 - norm)
    return row_scale[:, None] * adjacency * column_scale


def compute_dense_channel(name, adjacency, features, hops, norm, shift=1.0):
    if name.endswith("_reversed"):
        adjacency = adjacency.T
    identity = np.eye(len(adjacency))
    operator = {
        "identity": identity,
        "two_hop": normalize_adjacency(adjacency, norm) @ normalize_adjacency(adjacency.T, norm),
        "high_pass": shift * identity + identity - normalize_adjacency(adjacency + identity, norm),
        "low_pass": normalize_adjacency(adjacency + identity, norm),
        "low_pass_no_loops": normalize_adjacency(adjacency, norm),
    }[name.removesuffix("_reversed")]
    return sum(matrix_power(operator, hop) for hop in range(1, hops + 1)) @ features / hops


def compute_truncated_eigh(name, adjacency, rank):
    """Return the leading eigenvalues of the matrix that `name` factors, and its approximation."""
    matrix = {
        "spectral": adjacency @ adjacency.T,
        "spectral_reversed": adjacency.T @ adjacency,
        "spectral_1hop": np.maximum(adjacency, adjacency.T),
    }[name]
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    eigenvalues, eigenvectors = eigenvalues[::-1][:rank].clip(0), eigenvectors[:, ::-1][:, :rank]
    return eigenvalues, eigenvectors * eigenvalues @ eigenvectors.T


def embed_spectral(adjacency, **settings):
    return embed(scipy.sparse.csr_array(adjacency), None, SPECTRAL_CHANNELS, **settings)


@given(ADJACENCIES, st.integers(1, 20), st.sampled_from([0, 0.3, 0.5, 1]), st.sampled_from([0, 1]))
def test_feature_channels_match_dense_formulas(adjacency, hops, norm, shift):
    features = np.random.default_rng(0).normal(size=(len(adjacency), 19))
    sparse_adjacency = scipy.sparse.csr_matrix(adjacency)
    channels = embed(sparse_adjacency, features, FEATURE_CHANNELS, hops, norm, shift=shift)
    for name in FEATURE_CHANNELS:
        expected = compute_dense_channel(name, adjacency, features, hops, norm, shift)
        assert channels[name].dtype == np.float32
        assert compute_relative_error(channels[name], expected) < 1e-4, name


def test_per_filter_settings_override_hops_and_norm():
    adjacency = make_random_adjacency(30)
    features = np.random.default_rng(0).normal(size=(30, 3))
    settings = {"hops": 5, "norm": 0.5, "two_hop_hops": 2, "two_hop_norm": 0}
    channels = embed(
        scipy.sparse.csr_array(adjacency), features, ["two_hop", "high_pass"], **settings
    )
    for name, hops, norm in [("two_hop", 2, 0), ("high_pass", 5, 0.5)]:
        expected = compute_dense_channel(name, adjacency, features, hops, norm)
        assert compute_relative_error(channels[name], expected) < 1e-5


@given(ADJACENCIES, st.integers(0, 30))
def test_spectral_channels_factor_their_matrices_at_full_rank(adjacency, extra_column_count):
    node_count = len(adjacency)
    rank = node_count + extra_column_count
    for name, embedding in embed_spectral(adjacency, rank=rank).items():
        _, expected = compute_truncated_eigh(name, adjacency, node_count)
        assert embedding.shape == (node_count, rank)
        assert compute_relative_error(embedding @ embedding.T, expected) < 1e-4, name


@pytest.mark.parametrize("directed", [False, True])
def test_spectral_channels_converge_to_leading_eigenpairs(directed):
    adjacency = make_random_adjacency(700, 8, directed=directed, isolated=5, components=2)
    for name, embedding in embed_spectral(adjacency, rank=16, tolerance=1e-12).items():
        eigenvalues, expected = compute_truncated_eigh(name, adjacency, 16)
        assert compute_relative_error(embedding @ embedding.T, expected) < 1e-4, name
        np.testing.assert_allclose(np.square(embedding).sum(0), eigenvalues, rtol=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_spectral_channels_meet_default_tolerance(directed):
    adjacency = make_random_adjacency(700, 8, directed=directed, isolated=5, components=2)
    for name, embedding in embed_spectral(adjacency, rank=16).items():
        eigenvalues, _ = compute_truncated_eigh(name, adjacency, 16)
        assert np.square(embedding).sum() > 0.99 * eigenvalues.sum(), name


@pytest.mark.parametrize("star_count", [0, 1, 5])
def test_spectral_channels_are_zero_beyond_matrix_rank(star_count):
    adjacency = np.zeros((900, 900))
    for hub in range(star_count):
        adjacency[hub, 10 + 100 * hub : 60 + 110 * hub] = 1
    adjacency += adjacency.T
    for name, embedding in embed_spectral(adjacency, rank=32).items():
        _, expected = compute_truncated_eigh(name, adjacency, 32)
        rank_per_star = 1 if name == "spectral_1hop" else 2
        assert compute_relative_error(embedding @ embedding.T, expected) < 1e-4, name
        assert np.count_nonzero(np.abs(embedding).sum(0)) == star_count * rank_per_star


def embed_with_seed(seed):
    adjacency = scipy.sparse.csr_array(make_random_adjacency(700, 8))
    return embed(adjacency, None, ["spectral"], rank=4, seed=seed, tolerance=1e-9)["spectral"]


def test_spectral_channel_is_deterministic_for_one_seed():
    assert np.array_equal(embed_with_seed(0), embed_with_seed(0))


def test_spectral_channel_has_same_signs_for_different_seeds():
    assert compute_relative_error(embed_with_seed(1), embed_with_seed(0)) < 0.05


@pytest.mark.integration
def test_spectral_channel_matches_eigenvalue_sum_on_tolokers(real_data):
    adjacency = ld2bench.load("tolokers").adjacency()
    embedding = embed(adjacency, None, ["spectral"], rank=512)["spectral"]
    eigenvalues = scipy.sparse.linalg.eigsh(
        adjacency, 512, tol=1e-3, return_eigenvectors=False, v0=np.ones(adjacency.shape[0])
    )
    ratio = np.square(embedding, dtype=np.float64).sum() / np.square(eigenvalues).sum()
    assert 0.99 <= ratio <= 1.0001
    assert np.abs(embedding).sum(0).min() > 0
