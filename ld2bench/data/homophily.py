"""Homophily measures of a symmetric graph's labeled nodes, computed without forming A²."""

import numpy as np
from numba import njit

from ld2bench.data.dataset import Homophily
from ld2bench.data.edges import Adjacency
from ld2bench.utils.hashing import derive_seed

# Two-hop homophily is exact up to this many paths of length 2, and uses sampled nodes above it.
MAX_PATHS = 100_000_000
# Traversal is several times faster while the per-node arrays fit in the CPU cache.
SMALL_GRAPH_MAX_NODES = 100_000
SMALL_GRAPH_MAX_PATHS = 1_000_000_000
MIN_SAMPLE_SIZE = 1_000
MAX_SAMPLE_SIZE = 20_000


def compute_homophily(adjacency: Adjacency, labels: np.ndarray) -> Homophily:
    """Compute all measures for a symmetric `adjacency`. A negative label means unlabeled."""
    indptr, indices = adjacency
    labels = labels.astype(np.int16)  # reduces CPU cache misses
    labeled_mask = labels >= 0
    match_counts, neighbor_counts = _count_one_hop_neighbors(indptr, indices, labels)
    if not neighbor_counts.any():
        return Homophily()
    edge_homophily = match_counts.sum() / neighbor_counts.sum()
    class_degrees = np.bincount(labels[labeled_mask], neighbor_counts[labeled_mask])
    chance_level = np.square(class_degrees / neighbor_counts.sum()).sum()
    two_hop, two_hop_error = _estimate_two_hop_homophily(adjacency, labels)
    return Homophily(
        one_hop=_compute_match_fractions(match_counts, neighbor_counts).mean(),
        two_hop=two_hop,
        two_hop_error=two_hop_error,
        edge=edge_homophily,
        adjusted=(edge_homophily - chance_level) / (1 - chance_level) if chance_level < 1 else None,
    )


def _estimate_two_hop_homophily(
    adjacency: Adjacency, labels: np.ndarray
) -> tuple[float | None, float | None]:
    """Return the mean and its standard error, which is None if the mean is exact."""
    indptr, indices = adjacency
    labeled_nodes = np.flatnonzero(labels >= 0)
    path_count = np.square(np.diff(indptr), dtype=np.float64).sum()
    sample_size = len(labeled_nodes)
    if path_count > (SMALL_GRAPH_MAX_PATHS if len(labels) <= SMALL_GRAPH_MAX_NODES else MAX_PATHS):
        node_budget = MAX_PATHS * len(labels) / path_count
        sample_size = min(sample_size, int(np.clip(node_budget, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)))
    rng = np.random.default_rng(derive_seed("homophily"))
    sample = np.sort(rng.permutation(labeled_nodes)[:sample_size])
    fractions = _compute_match_fractions(*_count_two_hop_neighbors(indptr, indices, labels, sample))
    if len(fractions) == 0:
        return None, None
    if sample_size < len(labeled_nodes) and len(fractions) > 1:
        return fractions.mean(), fractions.std(ddof=1) / np.sqrt(len(fractions))
    return fractions.mean(), None


def _compute_match_fractions(match_counts: np.ndarray, neighbor_counts: np.ndarray) -> np.ndarray:
    has_neighbors = neighbor_counts > 0
    return match_counts[has_neighbors] / neighbor_counts[has_neighbors]


@njit(cache=True, nogil=True)
def _count_one_hop_neighbors(
    indptr: np.ndarray, indices: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count, per labeled node, the neighbors with the same label and those with any label."""
    match_counts = np.zeros(len(labels), np.int64)
    neighbor_counts = np.zeros(len(labels), np.int64)
    for u in range(len(labels)):
        if labels[u] >= 0:
            for entry in range(indptr[u], indptr[u + 1]):
                match_counts[u] += labels[indices[entry]] == labels[u]
                neighbor_counts[u] += labels[indices[entry]] >= 0
    return match_counts, neighbor_counts


@njit(cache=True, nogil=True)
def _count_two_hop_neighbors(
    indptr: np.ndarray, indices: np.ndarray, labels: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count, per entry of `nodes`, the same-label and labeled nodes at distance exactly 2."""
    match_counts = np.zeros(len(nodes), np.int64)
    neighbor_counts = np.zeros(len(nodes), np.int64)
    visited_from = np.full(len(labels), -1, np.int32)
    for index, u in enumerate(nodes):
        visited_from[u] = u
        for entry in range(indptr[u], indptr[u + 1]):
            visited_from[indices[entry]] = u
        match_count = neighbor_count = 0
        for v in indices[indptr[u] : indptr[u + 1]]:
            for w in indices[indptr[v] : indptr[v + 1]]:
                is_new = visited_from[w] != u
                visited_from[w] = u
                match_count += is_new & (labels[w] == labels[u])
                neighbor_count += is_new & (labels[w] >= 0)
        match_counts[index], neighbor_counts[index] = match_count, neighbor_count
    return match_counts, neighbor_counts
