import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ld2bench.data.loading import load


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=3), st.booleans())
def test_adjacency_has_no_duplicates_or_self_loops(get_arcs, edges, directed):
    dataset = load(edges, labels=np.arange(8) % 2, directed=directed)
    expected = {(u, v) for u, v in edges if u != v}
    if not directed:
        expected |= {(v, u) for u, v in expected}
    assert get_arcs(dataset) == expected
    assert dataset.adjacency().has_canonical_format
    assert (dataset.indptr.dtype, dataset.indices.dtype) == (np.int64, np.int32)
    dropped = dataset.manifest.dropped
    assert dataset.info.edges + dropped.self_loops + dropped.repeated_edges == len(edges)


@pytest.fixture
def partly_labeled_path():
    return load([(0, 1), (1, 2), (2, 3)], labels=[0, 0, -1, 1])


def test_negative_label_equals_empty_cell(partly_labeled_path, path_graph_directory):
    info = partly_labeled_path.info
    assert info.digest == load(path_graph_directory).info.digest
    assert (info.classes, info.unlabelled) == (2, 1)


def test_unlabeled_node_retains_its_edges(partly_labeled_path, get_arcs):
    assert get_arcs(partly_labeled_path) >= {(1, 2), (2, 3)}


def test_unlabeled_node_is_excluded_from_splits(partly_labeled_path):
    assert sorted(np.concatenate(partly_labeled_path.split(0, 0))) == [0, 1, 3]


def test_unlabeled_node_is_excluded_from_homophily(partly_labeled_path):
    assert partly_labeled_path.manifest.homophily.edge == 1
    assert partly_labeled_path.info.homophily_1hop == 1


def test_timestamp_features_retain_their_differences(ring_arrays):
    timestamps = 1.7e9 + np.arange(12.0)
    features = np.column_stack([timestamps, timestamps % 5])
    dataset = load(ring_arrays["edges"], labels=ring_arrays["node_labels"], features=features)
    assert np.array_equal(np.diff(dataset.features[:, 0]), np.ones(11))
    assert np.array_equal(dataset.features[:, 1], timestamps % 5)


def test_low_density_features_are_stored_sparse(ring_arrays):
    features = load(
        ring_arrays["edges"], labels=ring_arrays["node_labels"], features=np.eye(12)
    ).features
    assert sparse.issparse(features)
    assert np.array_equal(features.toarray(), np.eye(12))
