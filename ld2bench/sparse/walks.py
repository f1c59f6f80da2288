"""Uniform random walks, for GraphSAINT sampling and node2vec."""

from typing import Any

from ld2bench.kernels.arrays import Array, convert_like
from ld2bench.kernels.cpu import sampling as host_sampling
from ld2bench.kernels.cuda import sampling as device_sampling
from ld2bench.sparse.matrix import SparseMatrix


def sample_random_walks(
    adjacency: SparseMatrix, roots: Array, length: int, generator: Any
) -> Array:
    """Return walks along out-edges, of shape (roots, length + 1). A walk repeats a sink node.

    The walks are computed at the location of `adjacency`. `generator` has the `random` method of a
    NumPy generator.
    """
    pattern = adjacency.pattern
    kernels: Any = host_sampling if pattern.is_on_host else device_sampling
    draws = convert_like(generator.random((len(roots), length)), pattern.indptr)
    return kernels.compute_walks(
        pattern.indptr, pattern.indices, convert_like(roots, pattern.indptr), draws
    )
