"""Graph operators and LD²'s feature channels, implemented with SciPy, torch.sparse and DGL."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
import torch


def to_torch_csr(matrix: scipy.sparse.csr_array) -> torch.Tensor:
    """Convert `matrix` with 32-bit indices, on which torch's CPU kernels are faster."""
    arrays = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    indptr, indices, values = map(torch.from_numpy, arrays)
    return torch.sparse_csr_tensor(indptr, indices, values, size=matrix.shape)


def normalize_in_scipy(adjacency: scipy.sparse.csr_array, loops: bool) -> scipy.sparse.csr_array:
    """Return D^(-1/2) (A + loops·I) D^(-1/2). Scaling the stored values is the fastest method."""
    matrix = adjacency
    if loops:
        identity = scipy.sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
        matrix = adjacency + identity
    degree = np.diff(matrix.indptr)
    scale = np.maximum(degree, 1).astype(np.float32) ** -0.5
    values = np.repeat(scale, degree) * scale[matrix.indices]
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def build_torch_products(matrix: scipy.sparse.csr_array) -> dict[str, Callable]:
    """Return x ↦ matrix @ x through `torch.sparse.mm`, without and with its `reduce` argument."""
    csr = to_torch_csr(matrix)
    return {"mm": partial(torch.sparse.mm, csr), "reduce": lambda x: torch.sparse.mm(csr, x, "sum")}


def build_dgl_product(matrix: scipy.sparse.csr_array) -> Callable:
    """Return DGL's product with the normalized pattern of `matrix`."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    import dgl  # noqa: PLC0415  # the other sections run without this optional dependency

    graph = dgl.from_scipy(scipy.sparse.csr_matrix(matrix), idtype=torch.int32)
    scale = graph.in_degrees().clamp(min=1).float().rsqrt()[:, None]
    return lambda x: dgl.ops.copy_u_sum(graph, x * scale).mul_(scale)


def embed_with_torch(
    adjacency: scipy.sparse.csr_array, features: np.ndarray, product_name: str, hops: int
) -> list[torch.Tensor]:
    """Return the `two_hop` and `high_pass` channels, using one of `build_torch_products`."""
    multiply, multiply_with_loops = (
        build_torch_products(normalize_in_scipy(adjacency, loops))[product_name]
        for loops in (False, True)
    )

    def apply_two_hop(x: torch.Tensor) -> torch.Tensor:
        return multiply(multiply(x))

    def apply_high_pass(x: torch.Tensor) -> torch.Tensor:
        return multiply_with_loops(x).neg_().add_(x, alpha=2)

    channels = []
    for apply_step in (apply_two_hop, apply_high_pass):
        power = torch.from_numpy(features)
        channel = torch.zeros_like(power)
        for _ in range(hops):
            power = apply_step(power)
            channel.add_(power, alpha=1 / hops)
        channels.append(channel)
    return channels
