"""Top-k personalized PageRank by forward push."""

import numpy as np

from ld2bench.kernels.cpu.ppr import allocate_push_states, push_from_sources
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern

_SOURCES_PER_CHUNK = 1 << 15


def compute_top_k_ppr(
    adjacency: SparseMatrix, sources: np.ndarray, *, alpha: float, epsilon: float, k: int
) -> SparseMatrix:
    """Return the `k` largest entries of the rows `sources` of α(I − (1−α)D⁻¹A)⁻¹.

    The entries are lower bounds, within `epsilon` · degree on an undirected graph. Rows are not
    renormalized. The result has shape (sources, nodes).
    """
    pattern = adjacency.pattern.to_host()
    k = min(k, pattern.row_count)
    states = allocate_push_states(alpha * epsilon * np.maximum(adjacency.out_degree, 1))
    entry_counts, indices, values = [np.zeros(1, np.int64)], [], []
    for start in range(0, len(sources), _SOURCES_PER_CHUNK):
        chunk = np.asarray(sources[start : start + _SOURCES_PER_CHUNK], np.int64)
        top_nodes = np.empty((len(chunk), k), np.int32)
        top_scores = np.zeros((len(chunk), k), np.float32)
        push_from_sources(
            pattern.indptr, pattern.indices, chunk, alpha, states, top_nodes, top_scores
        )
        is_filled = top_scores > 0
        entry_counts.append(is_filled.sum(axis=1))
        indices.append(top_nodes[is_filled])
        values.append(top_scores[is_filled])
    indptr = np.concatenate(entry_counts).cumsum()
    ppr_pattern = CsrPattern(indptr, np.concatenate(indices), pattern.column_count)
    return SparseMatrix(ppr_pattern, np.concatenate(values))
