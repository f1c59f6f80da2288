"""The computations and derived datasets of the studies, against dense formulas and SciPy."""

import numpy as np
import pytest
import scipy.sparse
from helpers.graphs import compute_relative_error
from scipy.sparse.csgraph import connected_components

import ld2bench
from ld2bench.data.generators import block_model
from ld2bench.studies.definitions import toy
from ld2bench.studies.definitions.homophily import generate_dataset_like
from ld2bench.studies.definitions.noise import add_feature_noise, remove_edges
from ld2bench.studies.definitions.precompute_scaling import truncate_features


def test_toy_graph_is_simple_and_connected():
    adjacency = toy.build_adjacency().toarray()
    assert (adjacency.shape, adjacency.sum(), set(adjacency.flat)) == ((9, 9), 20, {0, 1})
    assert not adjacency.diagonal().any()
    assert connected_components(adjacency)[0] == 1


def test_toy_labels_are_balanced_and_heterophilous():
    assert np.bincount(toy.LABELS).tolist() == [3, 3, 3]
    assert 0 < (toy.LABELS[toy.EDGES[:, 0]] == toy.LABELS[toy.EDGES[:, 1]]).mean() < 1 / 3


@pytest.mark.parametrize("encoding", toy.CLASS_FEATURES)
def test_toy_high_pass_matches_mean_of_shifted_laplacian_powers(encoding):
    adjacency_with_loops = toy.build_adjacency().toarray() + np.eye(9)
    scale = adjacency_with_loops.sum(axis=1) ** -0.5
    operator = 2 * np.eye(9) - scale[:, None] * adjacency_with_loops * scale
    features = toy.CLASS_FEATURES[encoding][toy.LABELS]
    channel_by_hops = toy.compute_high_pass(features, [8, 1, 3])
    assert list(channel_by_hops) == [0, 1, 3, 8]
    for hops in (1, 3, 8):
        powers = [np.linalg.matrix_power(operator, k) @ features for k in range(1, hops + 1)]
        assert compute_relative_error(channel_by_hops[hops], np.mean(powers, axis=0)) < 1e-5


def test_explained_variance_matches_regression_on_labels():
    values = np.random.default_rng(0).standard_normal((9, 3))
    residual = np.linalg.lstsq(np.eye(3)[toy.LABELS], values, rcond=None)[1].sum()
    expected = 1 - residual / (9 * values.var(0).sum())
    assert toy.compute_explained_variance(values) == pytest.approx(expected)


def assert_same_labels_and_splits(actual, expected):
    assert np.array_equal(actual.labels, expected.labels)
    for actual_nodes, expected_nodes in zip(actual.split(1, 0), expected.split(1, 0), strict=True):
        assert np.array_equal(actual_nodes, expected_nodes)


@pytest.fixture(params=[False, True], ids=["undirected", "directed"])
def dataset(request):
    return block_model(nodes=300, edges=1000, directed=request.param, protocol="paper")


def test_remove_edges_removes_nested_subsets_of_requested_size(dataset):
    denser, sparser = remove_edges(dataset, 0.1, 0), remove_edges(dataset, 0.9, 0)
    assert (denser.info.edges, sparser.info.edges) == (900, 100)
    assert (dataset.adjacency() - denser.adjacency()).min() == 0
    assert (denser.adjacency() - sparser.adjacency()).min() == 0


def test_remove_edges_preserves_node_data(dataset):
    derived = remove_edges(dataset, 0.9, 0)
    assert_same_labels_and_splits(derived, dataset)
    assert np.array_equal(derived.features, dataset.features)


def test_remove_edges_depends_on_seed(dataset):
    assert remove_edges(dataset, 0.1, 1).info.digest != remove_edges(dataset, 0.1, 0).info.digest


@pytest.mark.parametrize("sparse", [False, True])
def test_feature_noise_scales_with_column_standard_deviation(sparse):
    base = block_model(nodes=4000)
    values = (np.random.default_rng(0).random((4000, 4)) < 0.05) * np.float32([1, 100, 0.01, 0])
    column_std = values.std(axis=0)
    features = scipy.sparse.csr_array(values) if sparse else values + 5 * (column_std > 0)
    clean = ld2bench.load(base.adjacency(), features=features, labels=base.labels)
    assert scipy.sparse.issparse(clean.features) == sparse

    noisy = add_feature_noise(clean, 2, 0)
    noise = noisy.features - clean.features
    assert noise.std(axis=0) == pytest.approx(2 * column_std, rel=0.05)
    assert (abs(noise.mean(axis=0)) <= 0.1 * column_std).all()
    assert_same_labels_and_splits(noisy, clean)
    assert np.array_equal(noisy.indices, clean.indices)


def test_truncate_features_keeps_leading_columns():
    original = block_model(nodes=100, edges=200, features=10)
    assert np.array_equal(truncate_features(original, 0.4).features, original.features[:, :4])


def test_truncate_features_keeps_one_column_for_tiny_fraction():
    original = block_model(nodes=100, edges=200, features=10)
    assert truncate_features(original, 0.01).info.features == 1


def test_homophily_datasets_differ_only_in_edges():
    info = ld2bench.load("synth-hetero").info
    datasets = {homophily: generate_dataset_like(info, homophily, 0) for homophily in (0, 0.5, 1)}
    for homophily, generated in datasets.items():
        assert generated.manifest.homophily.edge == pytest.approx(homophily, abs=0.03)
        assert (generated.info.edges, generated.info.origin) == (info.edges, "generated")
        assert_same_labels_and_splits(generated, datasets[0])
        assert np.array_equal(generated.features, datasets[0].features)
