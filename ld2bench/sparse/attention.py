"""The attention weights of one GAT head."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.kernels.cpu import attention, fused, tiling

if TYPE_CHECKING:
    from ld2bench.layers import EdgeList


def compute_attention_weights(
    edges: "EdgeList", node_scores: Tensor, neighbor_scores: Tensor, has_loops: bool
) -> tuple[Tensor, Tensor]:
    """Return the softmax of LeakyReLU(node_scores[u] + neighbor_scores[v]) in each row u.

    The results are the weights of `edges`, and those of the loops (u, u), which are zero
    without `has_loops`.
    """
    matrix, shapes = edges.matrix, (node_scores.shape, neighbor_scores.shape)
    if any(shape != (count,) for shape in shapes for count in matrix.shape):
        raise ValueError(
            f"node_scores and neighbor_scores must have one row for each node of a square matrix; "
            f"got {len(node_scores)} and {len(neighbor_scores)} rows for shape {matrix.shape}."
        )
    compute = _FusedWeights.apply if fused.can_fuse(node_scores) else _compute_with_torch
    return compute(edges, node_scores, neighbor_scores, has_loops)


def _compute_with_torch(
    edges: "EdgeList", node_scores: Tensor, neighbor_scores: Tensor, has_loops: bool
) -> tuple[Tensor, Tensor]:
    sums = edges.sum_of_ends(node_scores, neighbor_scores)
    scores = functional.leaky_relu(sums, attention.NEGATIVE_SLOPE)
    loop_scores = functional.leaky_relu(node_scores + neighbor_scores, attention.NEGATIVE_SLOPE)
    max_scores = loop_scores.detach().scatter_reduce(
        0, edges.rows, scores.detach(), "amax", include_self=has_loops
    )
    weights = (scores - max_scores.index_select(0, edges.rows)).exp()
    loop_weights = (loop_scores - max_scores).exp() if has_loops else torch.zeros_like(loop_scores)
    # Unlike index_add, a product has a fixed order of summation on a GPU.
    totals = edges.matrix.weighted_sum(weights, torch.ones_like(loop_scores)[:, None])[:, 0]
    totals = totals + loop_weights
    totals = totals + (totals == 0)
    return weights / totals.index_select(0, edges.rows), loop_weights / totals


class _FusedWeights(torch.autograd.Function):
    """`compute_attention_weights` for float32 scores on the CPU."""

    @staticmethod
    def forward(
        ctx: Any, edges: "EdgeList", node_scores: Tensor, neighbor_scores: Tensor, has_loops: bool
    ) -> tuple[Tensor, Tensor]:
        pattern = edges.matrix.pattern.to_host()
        row_ranges = tiling.get_thread_bounds(pattern), pattern.indptr
        weights = node_scores.new_empty(len(edges.rows))
        loop_weights = torch.empty_like(node_scores)
        attention.compute_shifted_scores(
            *row_ranges,
            pattern.indices,
            *_to_arrays(node_scores, neighbor_scores),
            has_loops,
            *_to_arrays(weights, loop_weights),
        )
        attention.normalize_rows(*row_ranges, *_to_arrays(weights.exp_(), loop_weights.exp_()))
        ctx.edges, ctx.has_loops = edges, has_loops
        ctx.save_for_backward(node_scores, neighbor_scores, weights, loop_weights)
        return weights, loop_weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        node_scores, neighbor_scores, *weights = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is being recorded
            scores = [item.clone().requires_grad_() for item in (node_scores, neighbor_scores)]
            outputs = _compute_with_torch(ctx.edges, scores[0], scores[1], ctx.has_loops)
            count = 2 if ctx.has_loops else 1
            score_grads = torch.autograd.grad(
                outputs[:count], scores, grads[:count], create_graph=True
            )
            return None, *score_grads, None
        pattern = ctx.edges.matrix.pattern.to_host()
        thread_bounds = tiling.get_thread_bounds(pattern)
        grad_nodes = torch.empty_like(node_scores)
        grad_neighbors = node_scores.new_zeros(len(thread_bounds) - 1, len(node_scores))
        attention.compute_score_gradients(
            thread_bounds,
            pattern.indptr,
            pattern.indices,
            *_to_arrays(node_scores, neighbor_scores, *weights, *grads, grad_nodes, grad_neighbors),
        )
        return None, grad_nodes, grad_neighbors.sum(0), None


def _to_arrays(*tensors: Tensor) -> list:
    return [fused.view_as_array(tensor) for tensor in tensors]
