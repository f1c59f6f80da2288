"""The random walk kernel."""

import numpy as np
from numba import types

from ld2bench.kernels.cpu.jit import IDS, OFFSETS, make_readonly_type, register_kernel


@register_kernel((OFFSETS, IDS, OFFSETS, make_readonly_type(types.float64, 2)))
def compute_walks(
    indptr: np.ndarray, indices: np.ndarray, roots: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    """Return walks of shape (roots, steps + 1), from uniform `draws` of shape (roots, steps)."""
    walks = np.empty((len(roots), draws.shape[1] + 1), np.int64)
    for walk, root in enumerate(roots):
        walks[walk, 0] = root
    # The inner loop runs over independent walks, so that their cache misses overlap.
    for step in range(draws.shape[1]):
        for walk in range(len(roots)):
            node = walks[walk, step]
            degree = indptr[node + 1] - indptr[node]
            if degree:
                node = indices[indptr[node] + int(draws[walk, step] * degree)]
            walks[walk, step + 1] = node
    return walks
