import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.data import homophily
from ld2bench.data.edges import Adjacency
from ld2bench.data.generators import block_model
from ld2bench.data.loading import load


@given(st.integers(0, 1000), st.booleans())
def test_homophily_equals_dense_formulas(seed, directed):
    rng = np.random.default_rng(seed)
    adjacency, labels = rng.random((40, 40)) < 0.04, rng.integers(-1, 3, size=40)
    actual = load(adjacency, labels=labels, directed=directed).manifest.homophily

    off_diagonal = ~np.eye(40, dtype=bool)
    one_hop = (adjacency | adjacency.T) & off_diagonal
    two_hop = (one_hop @ one_hop) & ~one_hop & off_diagonal
    both_labeled = np.outer(labels >= 0, labels >= 0)
    same_label = labels[:, None] == labels

    def compute_node_homophily(neighbors):
        neighbor_counts = (neighbors & both_labeled).sum(axis=1)
        match_counts = (neighbors & both_labeled & same_label).sum(axis=1)
        return np.mean(match_counts[neighbor_counts > 0] / neighbor_counts[neighbor_counts > 0])

    labeled_edges = one_hop & both_labeled
    edge_homophily = same_label[labeled_edges].mean()
    chance_level = sum(
        (labeled_edges[labels == label].sum() / labeled_edges.sum()) ** 2 for label in range(3)
    )
    assert actual.one_hop == pytest.approx(compute_node_homophily(one_hop))
    assert actual.two_hop == pytest.approx(compute_node_homophily(two_hop))
    assert actual.adjusted == pytest.approx((edge_homophily - chance_level) / (1 - chance_level))
    assert actual.two_hop_error is None


def test_sampled_two_hop_homophily_is_within_three_standard_errors(monkeypatch):
    dataset = block_model(nodes=5000, edges=20_000)
    monkeypatch.setattr(homophily, "SMALL_GRAPH_MAX_PATHS", 0)
    monkeypatch.setattr(homophily, "MAX_PATHS", 0)
    adjacency = Adjacency(dataset.indptr, dataset.indices)
    sampled = homophily.compute_homophily(adjacency, dataset.labels)
    assert 0 < abs(sampled.two_hop - dataset.info.homophily_2hop) < 3 * sampled.two_hop_error < 0.02
