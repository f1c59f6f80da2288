"""Duplicate nodes: those with the same label and the same nonempty set of out-neighbors."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from ld2bench.data.edges import EDGES_PER_CHUNK, Adjacency
from ld2bench.utils.hashing import derive_seed

# A duplicate is explained by degrees if a random graph with these degrees has it this often.
_MIN_CHANCE = 0.01
# A dataset is flagged if this fraction of its labeled nodes has an unexplained duplicate.
_MIN_FLAGGED_FRACTION = 0.1


def group_duplicate_nodes(
    adjacency: Adjacency, self_loop_nodes: np.ndarray, labels: np.ndarray, labeled_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labeled nodes that have a duplicate, and the lowest duplicate of each."""
    node_count = len(labels)
    rng = np.random.default_rng(derive_seed("duplicates"))
    node_keys = rng.integers(2**64, size=node_count, dtype=np.uint64)
    hashes = _sum_over_neighbors(adjacency, node_keys)
    # A self-loop adds the node to its neighbor set, unless the source has one on every node.
    if len(self_loop_nodes) < node_count:
        hashes[self_loop_nodes] += node_keys[self_loop_nodes]
    candidates = np.flatnonzero((hashes != 0) & labeled_mask)
    label_columns = labels.reshape(node_count, -1).T
    multipliers = rng.integers(2**64, size=len(label_columns), dtype=np.uint64)
    for column, multiplier in zip(label_columns, multipliers, strict=True):
        hashes += column.astype(np.uint64) * multiplier
    _, first_indices, groups, group_sizes = np.unique(
        hashes[candidates], return_index=True, return_inverse=True, return_counts=True
    )
    has_duplicate = group_sizes[groups] > 1
    return candidates[has_duplicate], candidates[first_indices[groups[has_duplicate]]]


def compute_duplicate_fraction(
    adjacency: Adjacency, duplicate_nodes: np.ndarray, labeled_count: int
) -> float | None:
    """Return the fraction of labeled nodes with a duplicate, if degrees do not explain many.

    In a random graph with the same degrees, a node of degree d has a given neighbor set with a
    probability of about d! ∏ (in-degree of the neighbor / arc count). Leaves of one hub have a high
    probability, and copies of a long neighbor list a negligible one.
    """
    min_count = _MIN_FLAGGED_FRACTION * labeled_count
    if len(duplicate_nodes) < min_count or not len(adjacency.indices):
        return None
    all_degrees = np.diff(adjacency.indptr)
    in_degrees = np.bincount(adjacency.indices, minlength=len(all_degrees))
    log_fractions = np.log(np.maximum(in_degrees, 1) / len(adjacency.indices))
    degrees = all_degrees[duplicate_nodes]
    log_expected_counts = (
        _sum_over_neighbors(adjacency, log_fractions)[duplicate_nodes]
        + gammaln(degrees + 1)
        + np.log(np.bincount(all_degrees)[degrees])
    )
    is_flagged = (log_expected_counts < math.log(_MIN_CHANCE)).sum() >= min_count
    return len(duplicate_nodes) / labeled_count if is_flagged else None


def _sum_over_neighbors(adjacency: Adjacency, values: np.ndarray) -> np.ndarray:
    indptr, indices = adjacency
    sums = np.zeros_like(values)
    for rows in _iter_nonempty_rows(indptr):
        start, stop = indptr[rows[0]], indptr[rows[-1] + 1]
        sums[rows] = np.add.reduceat(values[indices[start:stop]], indptr[rows] - start)
    return sums


def _iter_nonempty_rows(indptr: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of the nonempty rows, in chunks of about EDGES_PER_CHUNK entries."""
    rows = np.flatnonzero(np.diff(indptr))
    chunk_offsets = np.arange(EDGES_PER_CHUNK, indptr[-1], EDGES_PER_CHUNK)
    return filter(len, np.split(rows, np.searchsorted(indptr[rows], chunk_offsets)))
