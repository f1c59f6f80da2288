"""The edge softmax of GAT on a square CSR pattern, and its gradient.

The exponential between the two forward kernels is torch's, which is vectorized.
"""

import numpy as np
from numba import prange, types

from ld2bench.kernels.cpu.jit import FLOATS, IDS, OFFSETS, register_kernel

NEGATIVE_SLOPE = 0.2  # of the LeakyReLU
_OUTPUT = types.float32[::1]


@register_kernel(
    (OFFSETS, OFFSETS, IDS, FLOATS, FLOATS, types.boolean, _OUTPUT, _OUTPUT), parallel=True
)
def compute_shifted_scores(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    node_scores: np.ndarray,
    neighbor_scores: np.ndarray,
    has_loops: bool,
    scores: np.ndarray,
    loop_scores: np.ndarray,
) -> None:
    """Write LeakyReLU(node_scores[u] + neighbor_scores[v]) minus its maximum in row u.

    Without `has_loops`, the score of a loop is −∞.
    """
    slope = np.float32(NEGATIVE_SLOPE)
    for thread_index in prange(len(thread_bounds) - 1):
        for row in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            # LeakyReLU is increasing, so the maximum is that of the neighbors' scores.
            maximum = neighbor_scores[row] if has_loops else np.float32(-np.inf)
            for entry in range(start, stop):
                scores[entry] = neighbor_scores[np.uint64(indices[entry])]
                maximum = max(maximum, scores[entry])
            node_score = node_scores[row]
            shift = max(node_score + maximum, slope * (node_score + maximum))
            for entry in range(start, stop):
                score = node_score + scores[entry]
                scores[entry] = max(score, slope * score) - shift
            score = node_score + neighbor_scores[row]
            loop_scores[row] = max(score, slope * score) - shift if has_loops else -np.inf


@register_kernel((OFFSETS, OFFSETS, _OUTPUT, _OUTPUT), parallel=True)
def normalize_rows(
    thread_bounds: np.ndarray, indptr: np.ndarray, weights: np.ndarray, loop_weights: np.ndarray
) -> None:
    """Divide the weights of each row, including that of its loop, by their sum."""
    for thread_index in prange(len(thread_bounds) - 1):
        for row in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            total = loop_weights[row]
            for entry in range(start, stop):
                total += weights[entry]
            # The sum is 0 in an empty row, and else at least 1.
            scale = np.float32(1) / max(total, np.float32(1))
            for entry in range(start, stop):
                weights[entry] *= scale
            loop_weights[row] *= scale


@register_kernel(
    (OFFSETS, OFFSETS, IDS, *[FLOATS] * 6, _OUTPUT, types.float32[:, ::1]), parallel=True
)
def compute_score_gradients(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    node_scores: np.ndarray,
    neighbor_scores: np.ndarray,
    weights: np.ndarray,
    loop_weights: np.ndarray,
    grad_weights: np.ndarray,
    grad_loop_weights: np.ndarray,
    grad_node_scores: np.ndarray,
    grad_neighbor_scores: np.ndarray,
) -> None:
    """Backpropagate to both scores. Thread t adds its share to `grad_neighbor_scores[t]`."""
    slope, one = np.float32(NEGATIVE_SLOPE), np.float32(1)
    for thread_index in prange(len(thread_bounds) - 1):
        grad_neighbors = grad_neighbor_scores[thread_index]
        for row in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            mean_grad = loop_weights[row] * grad_loop_weights[row]
            for entry in range(start, stop):
                mean_grad += weights[entry] * grad_weights[entry]
            node_score = node_scores[row]
            total = loop_weights[row] * (grad_loop_weights[row] - mean_grad)
            total *= one if node_score + neighbor_scores[row] > 0 else slope
            grad_neighbors[row] += total
            for entry in range(start, stop):
                column = np.uint64(indices[entry])
                grad = weights[entry] * (grad_weights[entry] - mean_grad)
                grad *= one if node_score + neighbor_scores[column] > 0 else slope
                grad_neighbors[column] += grad
                total += grad
            grad_node_scores[row] = total
