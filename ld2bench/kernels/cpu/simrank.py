"""The kernels of top-k SimRank.

Scores are fixed-point integers. Their sums are exact, so ties do not depend on the node order.
"""

import numpy as np
from numba import njit, prange, types

from ld2bench.kernels.cpu.jit import IDS, OFFSETS, register_kernel

FIXED_POINT_ONE = 1 << 30


@njit(nogil=True)
def _find_cutoff(keys: np.ndarray, max_count: int) -> int:
    """Return a value that as many non-negative `keys` as possible exceed, up to `max_count`."""
    low, high = 0, 0
    if len(keys) > max_count:
        for key in keys:
            high = max(high, key)
    while low < high:  # bisection, whose inner loop is vectorized
        middle, count = (low + high) // 2, 0
        for index in range(len(keys)):
            count += keys[index] > middle
        if count == max_count:
            return middle
        if count > max_count:
            low = middle + 1
        else:
            high = middle
    return low


@register_kernel((OFFSETS, IDS, types.int64))
def select_low_degree_neighbors(
    indptr: np.ndarray, indices: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return CSR arrays with each node's `max_count` neighbors of lowest degree, without ties."""
    node_count = len(indptr) - 1
    out_indptr, out_indices = np.zeros(node_count + 1, np.int64), np.empty(len(indices), np.int32)
    keys, entry_count = np.empty(node_count, np.int32), 0
    for node in range(node_count):
        neighbors = indices[indptr[node] : indptr[node + 1]]
        for index, neighbor in enumerate(neighbors):
            keys[index] = node_count - (indptr[neighbor + 1] - indptr[neighbor])
        cutoff = _find_cutoff(keys[: len(neighbors)], max_count)
        for index, neighbor in enumerate(neighbors):
            if keys[index] > cutoff:
                out_indices[entry_count] = neighbor
                entry_count += 1
        out_indptr[node + 1] = entry_count
    return out_indptr, out_indices[:entry_count]


@njit(inline="always")
def _accumulate(sums: np.ndarray, visited: np.ndarray, count: int, node: int, value: int) -> int:
    """Add a positive `value` to sums[node]. Return the new count of nodes in `visited`."""
    if sums[node] == 0:
        visited[count] = node
        count += 1
    sums[node] += value
    return count


@register_kernel(
    (
        OFFSETS,
        IDS,
        OFFSETS,
        IDS,
        types.float64,
        types.int64,
        types.int32[:, :, ::1],
        types.int32[:, :, ::1],
        types.int64,
    ),
    parallel=True,
)
def update_scores(
    indptr: np.ndarray,
    indices: np.ndarray,
    push_indptr: np.ndarray,
    push_indices: np.ndarray,
    decay: float,
    threshold: int,
    entries: np.ndarray,
    out: np.ndarray,
    thread_count: int,
) -> None:
    """Set `out` to the largest entries of each row of decay·M·S·Mᵀ, with a diagonal of one.

    `entries` (S) and `out` have shape (nodes, k, 2): pairs of a node and its score, followed by
    scores of zero. An entry of M·S is dropped if it is below the positive `threshold`, and is
    otherwise pushed along the edges `push_indices`.
    """
    node_count, k = entries.shape[:2]
    for thread_index in prange(thread_count):
        sums, visited = np.zeros(node_count, np.int64), np.empty(node_count, np.int32)
        sources, values = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
        for row in range(np.int64(thread_index), node_count, thread_count):
            source_count = 0
            for neighbor in indices[indptr[row] : indptr[row + 1]]:
                for slot in range(k):
                    node, score = entries[neighbor, slot, 0], entries[neighbor, slot, 1]
                    if score == 0:
                        break
                    source_count = _accumulate(sums, sources, source_count, node, score)
            for index in range(source_count):
                values[index] = sums[sources[index]] / (indptr[row + 1] - indptr[row])
                sums[sources[index]] = 0

            count = 0
            for index in range(source_count):
                if values[index] >= threshold:
                    source, value = sources[index], values[index]
                    for node in push_indices[push_indptr[source] : push_indptr[source + 1]]:
                        count = _accumulate(sums, visited, count, node, value)
            for index in range(count):
                node = visited[index]
                degree = indptr[node + 1] - indptr[node]
                values[index] = 0 if node == row else decay * sums[node] / degree
                sums[node] = 0

            cutoff, slot = _find_cutoff(values[:count], k - 1), 1
            out[row, 0, 0], out[row, 0, 1] = row, FIXED_POINT_ONE
            for index in range(count):
                if values[index] > cutoff:
                    out[row, slot, 0], out[row, slot, 1] = visited[index], values[index]
                    slot += 1
            for unused_slot in range(slot, k):
                out[row, unused_slot, 1] = 0
