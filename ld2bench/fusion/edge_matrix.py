"""An edge list as a `SparseMatrix`, with operands and results in the order of the list."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.fusion.indexing import gather_rows, scatter_rows
from ld2bench.kernels.cpu import edge_list, multi_head, tiling
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern

_ROUNDING_TOLERANCE = 4 * np.finfo(np.float32).eps


@dataclass(frozen=True, eq=False)
class EdgeMatrix:
    """The matrix with an entry (u, v) of 1 for each edge from source v to target u.

    Attributes:
        matrix: The entries. An edge that repeats has several.
        edge_by_entry: The edge of every stored entry, on the device of the edge list.
    """

    matrix: SparseMatrix
    edge_by_entry: Tensor

    @classmethod
    def from_edges(cls, target: Tensor, source: Tensor, shape: tuple[int, int]) -> "EdgeMatrix":
        """Compress int64 endpoints, which may be unsorted and may repeat."""
        indptr, indices, edge_by_entry = edge_list.compress_edges(
            target.cpu().numpy(), source.cpu().numpy(), *shape
        )
        matrix = SparseMatrix(CsrPattern(indptr, indices, shape[1]))
        return cls(matrix, torch.from_numpy(edge_by_entry).to(target.device))

    @cached_property
    def transposed(self) -> "EdgeMatrix":
        """The matrix of the reversed edges."""
        order = torch.from_numpy(self.matrix.pattern.transposed_order)
        return EdgeMatrix(self.matrix.T, self.edge_by_entry[order])

    @cached_property
    def mean_divisor(self) -> Tensor:
        """The number of edges to every target, at least 1, of shape (targets, 1)."""
        counts = np.maximum(self.matrix.out_degree, 1).astype(np.float32)
        return torch.from_numpy(counts)[:, None].to(self.edge_by_entry.device)

    def apply_weights(self, weights: Tensor) -> SparseMatrix:
        """Return the matrix of the constant `weights`, which has one element for each edge."""
        values = weights.float().view(-1)[self.edge_by_entry].cpu().numpy()
        pattern = self.matrix.pattern
        if pattern.row_count != pattern.column_count:
            return self.matrix.replace_values(values)
        # Products read less memory if the weights are the symmetric degree normalization, which
        # needs no values, and if the backward pass can use the same pattern.
        arrays = [(item.indptr, item.indices) for item in (pattern, pattern.transposed)]
        is_symmetric = all(map(np.array_equal, *arrays))
        matrix = SparseMatrix(CsrPattern(*arrays[0], pattern.column_count, is_symmetric))
        normalized = matrix.normalized()
        if np.allclose(normalized.entry_values(), values, rtol=_ROUNDING_TOLERANCE, atol=0):
            return normalized
        return matrix.replace_values(values)

    def compute_weighted_sum(self, weights: Tensor, x: Tensor) -> Tensor:
        """Sum `weights` (edges, heads) times `x` (sources, heads, width) at every target."""
        if x.is_cpu:
            return _MultiHeadSum.apply(self, weights.float(), x.float()).to(x.dtype)
        return self._sum_by_head(weights.float(), x)

    def _sum_by_head(self, weights: Tensor, x: Tensor) -> Tensor:
        weights_by_head = gather_rows(weights, self.edge_by_entry).T.contiguous()
        heads = zip(weights_by_head.unbind(), x.unbind(1), strict=True)
        return torch.stack([self.matrix.weighted_sum(*head) for head in heads], 1)

    def compute_edge_dots(self, at_target: Tensor, at_source: Tensor) -> Tensor:
        """Return the (edges, heads) dot products of two tensors of shape (nodes, heads, width)."""
        heads = zip(at_target.unbind(1), at_source.unbind(1), strict=True)
        dots = torch.stack([self.matrix.edge_dot(*head) for head in heads], 1)
        return scatter_rows(dots, self.edge_by_entry, len(dots))


def _to_blocks(x: Tensor) -> np.ndarray:
    """Pad the last dimension of `x` with zeros, and split it into the kernel's blocks."""
    padded = functional.pad(x.detach(), (0, -x.shape[-1] % multi_head.BLOCK_WIDTH))
    return padded.contiguous().view(-1, multi_head.BLOCK_WIDTH).numpy()


def _multiply_heads(
    edges: EdgeMatrix, weights: Tensor, at_source: Tensor, at_target: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of `at_source`, and its edge dot products with `at_target`."""
    pattern, (_, head_count, width) = edges.matrix.pattern, at_source.shape
    out = at_source.new_empty(
        pattern.row_count, head_count, width + -width % multi_head.BLOCK_WIDTH
    )
    dots = weights.new_zeros(0 if at_target is None else len(weights), head_count)
    multi_head.multiply_heads(
        tiling.get_thread_bounds(pattern),
        pattern.indptr,
        pattern.indices,
        edges.edge_by_entry.numpy(),
        weights.detach().numpy(),
        _to_blocks(at_source),
        out.view(-1, multi_head.BLOCK_WIDTH).numpy(),
        _to_blocks(at_source[:0] if at_target is None else at_target),
        dots.numpy(),
    )
    return out[..., :width].clone(memory_format=torch.contiguous_format), dots


class _MultiHeadSum(torch.autograd.Function):
    """`compute_weighted_sum` on the CPU. One pass over the edges gives both gradients."""

    @staticmethod
    def forward(ctx: Any, edges: EdgeMatrix, weights: Tensor, x: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(weights, x)
        out, _ = _multiply_heads(edges, weights, x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor]:
        weights, x = ctx.saved_tensors
        edges = ctx.edges
        if torch.is_grad_enabled():  # a second derivative is being recorded
            grad_x = edges.transposed.compute_weighted_sum(weights, grad)
            return None, edges.compute_edge_dots(grad, x), grad_x
        at_target = x if ctx.needs_input_grad[1] else None
        grad_x, grad_weights = _multiply_heads(edges.transposed, weights, grad, at_target)
        return None, None if at_target is None else grad_weights, grad_x
