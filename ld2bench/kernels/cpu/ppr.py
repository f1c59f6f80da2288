"""The forward push kernel for top-k personalized PageRank."""

import numpy as np
from numba import njit, prange, types

from ld2bench.kernels.cpu.jit import IDS, OFFSETS, get_thread_count, register_kernel

# A node's residue and threshold are adjacent in the state array, so they use one cache line.
_RESIDUE, _THRESHOLD = 0, 1


def allocate_push_states(thresholds: np.ndarray) -> np.ndarray:
    """Return the per-thread state for `push_from_sources`, from the nodes' push thresholds."""
    states = np.zeros((get_thread_count(), len(thresholds), 2), np.float32)
    states[:, :, _THRESHOLD] = thresholds
    return states


@njit(nogil=True, error_model="numpy")
def _push_from_source(
    indptr: np.ndarray,
    indices: np.ndarray,
    source: int,
    alpha: float,
    state: np.ndarray,
    estimates: np.ndarray,
    queue: np.ndarray,
    visited: np.ndarray,
) -> int:
    """Fill `estimates`, list the nodes that have one in `visited`, and return their number."""
    state[source, _RESIDUE], queue[0] = alpha, source
    head, tail, visited_count = 0, 1, 0
    while head != tail:
        node = queue[head]
        head = head + 1 if head + 1 < len(queue) else 0
        residue, state[node, _RESIDUE] = state[node, _RESIDUE], 0
        if estimates[node] == 0:
            visited[visited_count] = node
            visited_count += 1
        estimates[node] += residue
        increment = np.float32((1 - alpha) * residue / (indptr[node + 1] - indptr[node]))
        for neighbor in indices[indptr[node] : indptr[node + 1]].view(np.uint32):
            old_residue = state[neighbor, _RESIDUE]
            state[neighbor, _RESIDUE] = old_residue + increment
            # A node is enqueued only as it crosses its threshold, so the queue has no duplicates.
            if old_residue < state[neighbor, _THRESHOLD] <= old_residue + increment:
                queue[tail] = neighbor
                tail = tail + 1 if tail + 1 < len(queue) else 0
    for node in visited[:visited_count]:
        for neighbor in indices[indptr[node] : indptr[node + 1]].view(np.uint32):
            state[neighbor, _RESIDUE] = 0
    return visited_count


@njit(nogil=True)
def _select_top_k(
    nodes: np.ndarray, estimates: np.ndarray, top_nodes: np.ndarray, top_scores: np.ndarray
) -> None:
    """Write the largest `estimates` to the outputs in node order, and reset `estimates` to 0."""
    # Positive floats sort like their bits, so one integer sort orders (estimate, node) pairs.
    keys = nodes.astype(np.int64)
    if len(nodes) > len(top_nodes):
        bits = estimates.view(np.int32)
        for index, node in enumerate(nodes):
            keys[index] |= np.int64(bits[node]) << 32
        keys.sort()
        keys = keys[-len(top_nodes) :]
        for index in range(len(keys)):
            keys[index] &= 0xFFFFFFFF
    keys.sort()
    for index, node in enumerate(keys):
        top_nodes[index], top_scores[index] = node, estimates[node]
    for node in nodes:
        estimates[node] = 0


@register_kernel(
    (
        OFFSETS,
        IDS,
        OFFSETS,
        types.float64,
        types.float32[:, :, ::1],
        types.int32[:, ::1],
        types.float32[:, ::1],
    ),
    parallel=True,
)
def push_from_sources(
    indptr: np.ndarray,
    indices: np.ndarray,
    sources: np.ndarray,
    alpha: float,
    states: np.ndarray,
    top_nodes: np.ndarray,
    top_scores: np.ndarray,
) -> None:
    """Fill `top_nodes` and `top_scores`, of shape (sources, k). Unused slots are not written."""
    node_count = len(indptr) - 1
    for thread_index in prange(len(states)):
        state, estimates = states[thread_index], np.zeros(node_count, np.float32)
        queue, visited = np.empty(node_count + 1, np.int32), np.empty(node_count, np.int32)
        for row in range(thread_index, len(sources), len(states)):
            visited_count = _push_from_source(
                indptr, indices, sources[row], alpha, state, estimates, queue, visited
            )
            _select_top_k(visited[:visited_count], estimates, top_nodes[row], top_scores[row])
