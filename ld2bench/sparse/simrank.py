"""Top-k SimRank by a pruned fixed-point iteration, in O(nodes · k + edges) memory."""

import math

import numpy as np
import scipy.sparse

from ld2bench.kernels.cpu.jit import get_thread_count
from ld2bench.kernels.cpu.simrank import (
    FIXED_POINT_ONE,
    select_low_degree_neighbors,
    update_scores,
)
from ld2bench.sparse.matrix import SparseMatrix

# Without a limit, a node of degree d costs d² operations. A neighbor's score is inversely
# proportional to its degree, so those of lowest degree are the candidates for the top k.
_PUSH_TARGETS_PER_SCORE = 4


def compute_top_k_simrank(
    adjacency: SparseMatrix, *, decay: float, epsilon: float, k: int
) -> SparseMatrix:
    """Approximate the `k` largest entries of each row of S = decay·M·S·Mᵀ, whose diagonal is 1.

    M is the mean operator of the symmetric `adjacency`. Each iteration drops the entries of M·S
    below `epsilon`, and keeps `k` scores per row, so the results are lower bounds. If the k-th
    score ties with the next, all equal scores are dropped: no result depends on the node order.
    """
    if not 0 < decay < 1:
        raise ValueError(f"decay must be between 0 and 1, exclusive; got {decay}.")
    if not 0 < epsilon < 1:
        raise ValueError(f"epsilon must be between 0 and 1, exclusive; got {epsilon}.")
    if k < 1:
        raise ValueError(f"k must be at least 1; got {k}.")
    pattern = adjacency.pattern.to_host()
    edges = pattern.indptr, pattern.indices
    push_edges = select_low_degree_neighbors(*edges, _PUSH_TARGETS_PER_SCORE * k)
    entries = np.zeros((pattern.row_count, min(k, pattern.row_count), 2), np.int32)
    entries[:, 0, 0], entries[:, 0, 1] = np.arange(len(entries)), FIXED_POINT_ONE
    buffer = np.zeros_like(entries)
    threshold, previous_sum = math.ceil(epsilon * FIXED_POINT_ONE), 0
    # Iteration t changes no score by more than decayᵗ.
    for _ in range(math.ceil(math.log(epsilon, decay))):
        update_scores(*edges, *push_edges, decay, threshold, entries, buffer, get_thread_count())
        entries, buffer = buffer, entries
        score_sum = int(entries[:, 1:, 1].sum(dtype=np.int64))
        if score_sum - previous_sum <= epsilon * score_sum:
            break
        previous_sum = score_sum
    del buffer, push_edges
    return _compress_entries(entries)


def _compress_entries(entries: np.ndarray) -> SparseMatrix:
    nodes, scores = entries[:, :, 0], entries[:, :, 1]
    is_filled = scores > 0
    indptr = np.append(0, is_filled.sum(axis=1).cumsum())
    values = scores[is_filled].astype(np.float32) / FIXED_POINT_ONE
    matrix = scipy.sparse.csr_array((values, nodes[is_filled], indptr), shape=(len(nodes),) * 2)
    matrix.sort_indices()
    return SparseMatrix.from_scipy(matrix)
