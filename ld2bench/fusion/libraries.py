"""Rules for functions of PyG and DGL. Neither library is imported here."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ld2bench.fusion import costs
from ld2bench.fusion.aggregation import aggregate_rows, count_heads
from ld2bench.fusion.cache import Constant
from ld2bench.fusion.context import FusionContext, is_first_dimension, is_plain, is_plain_float
from ld2bench.fusion.expressions import FeatureMap, Projection
from ld2bench.fusion.indexing import compute_group_softmax
from ld2bench.fusion.lazy_tensor import LazyTensor, materialize
from ld2bench.fusion.messages import reduce_messages
from ld2bench.fusion.rules import match_expression, register_rule
from ld2bench.fusion.sparse_tensors import get_components, is_sparse_matrix

_SCALAR_TYPES = (int, float, str, torch.dtype, type(None))
_NORMALIZATION_COST = 8  # for each element of the arguments, in the unit of `costs`


@register_rule("torch_geometric.utils.scatter", needs_lazy_argument=True)
def fuse_pyg_scatter(
    context: FusionContext,
    func: Any,
    src: Any,
    index: Any,
    dim: Any = 0,
    dim_size: Any = None,
    reduce: str = "sum",
) -> Any:
    """Fuse the sum or mean of weighted rows."""
    is_supported = reduce in ("sum", "add", "mean") and isinstance(dim_size, int)
    if not (is_supported and isinstance(src, LazyTensor) and is_first_dimension(dim, src.ndim)):
        return None
    return reduce_messages(context, src, index, dim_size, is_mean=reduce == "mean")


@register_rule("torch_geometric.utils.softmax")
def fuse_pyg_softmax(
    context: FusionContext,
    func: Any,
    src: Any,
    index: Any = None,
    ptr: Any = None,
    num_nodes: Any = None,
    dim: Any = 0,
) -> Any:
    """Compute the softmax over the edges of each node, saving only its result."""
    src = materialize(src)
    if not (is_plain_float(src) and src.is_cpu and src.ndim and is_first_dimension(dim, src.ndim)):
        return None
    if ptr is not None or not isinstance(num_nodes, int) or src.numel() < costs.MIN_ELEMENT_COUNT:
        return None
    groups = context.intern_index(index, num_nodes, src.device)
    if groups is None or len(groups.tensor) != len(src):
        return None
    return compute_group_softmax(src.float(), groups.tensor, num_nodes).to(src.dtype)


@register_rule(
    "torch_geometric.nn.conv.gcn_conv.gcn_norm",
    "torch_geometric.utils.add_self_loops",
    "torch_geometric.utils.add_remaining_self_loops",
    "torch_geometric.utils.remove_self_loops",
    "torch_geometric.utils.degree",
    "torch_geometric.utils.get_laplacian",
)
def reuse_normalization(context: FusionContext, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return a copy of the result that a pure function of the graph gave for equal arguments."""
    values = [*args, *kwargs.values()]
    tensors = [value for value in values if not isinstance(value, _SCALAR_TYPES)]
    if not all(is_plain(tensor) or is_sparse_matrix(tensor) for tensor in tensors):
        return None
    if any(tensor.requires_grad for tensor in tensors):
        return None
    element_count = sum(tensor.numel() if is_plain(tensor) else tensor._nnz() for tensor in tensors)
    if not tensors or element_count * _NORMALIZATION_COST < costs.MIN_ELEMENT_COUNT:
        return None
    argument_keys = tuple(_make_key(context, value) for value in values)
    key = func, torch.get_default_dtype(), tuple(kwargs), argument_keys
    if key in context.cache.entries:
        context.saving += costs.estimate_saving(
            element_count * _NORMALIZATION_COST, tensors[0].device
        )

    stored = context.cache.get_or_compute(
        key,
        lambda: tree_map_only(
            Tensor, partial(_StoredTensor.store, context, tensors), func(*args, **kwargs)
        ),
    )
    return tree_map_only(_StoredTensor, lambda item: item.restore(context, tensors), stored)


@dataclass(frozen=True)
class _StoredTensor:
    """A result: the index of the argument that it is, a constant, or a sparse matrix."""

    content: int | Constant | Tensor

    @classmethod
    def store(
        cls, context: FusionContext, arguments: list[Tensor], result: Tensor
    ) -> "_StoredTensor":
        for index, argument in enumerate(arguments):
            if argument is result:
                return cls(index)
        return cls(context.cache.intern(result) if is_plain(result) else result.clone())

    def restore(self, context: FusionContext, arguments: list[Tensor]) -> Tensor:
        if isinstance(self.content, Constant):
            return context.cache.issue_copy(self.content)
        return arguments[self.content] if isinstance(self.content, int) else self.content.clone()


def _make_key(context: FusionContext, value: Any) -> Any:
    if isinstance(value, _SCALAR_TYPES):
        return type(value), value
    if is_plain(value):
        return context.cache.intern(value)
    is_coalesced = value.is_sparse and value.is_coalesced()
    components = map(context.cache.intern, get_components(value))
    return value.layout, value.shape, is_coalesced, *components


@register_rule("dgl.backend.gspmm")
def fuse_dgl_sum(
    context: FusionContext, func: Any, graph: Any, op: str, reduce_op: str, rows: Any, weights: Any
) -> Any:
    """Fuse DGL's `copy_u` and `u_mul_e` with a sum, from which DGL also computes the mean."""
    if reduce_op != "sum" or op not in ("copy_lhs", "mul") or torch.is_autocast_enabled("cuda"):
        return None
    x = match_expression(rows, FeatureMap, Projection) or materialize(rows)
    if not (isinstance(x, FeatureMap | Projection) or is_plain_float(x)) or len(x.shape) < 2:
        return None
    shape = graph.num_edges(0), *x.shape[1:]
    source_count, target_count = map(graph.num_nodes, graph.metagraph.find_edge(0))
    if x.shape[0] != source_count or math.prod(shape) < max(costs.MIN_ELEMENT_COUNT, 1):
        return None
    if op == "mul":
        weights = materialize(weights)
        if not (is_plain(weights) and count_heads(weights.shape, shape)):
            return None
        if (weights.dtype, weights.device) != (x.dtype, x.device):
            return None
    source_ids, target_ids, _ = graph.edges(0, "eid")
    source = context.intern_index(source_ids, source_count, x.device)
    target = context.intern_index(target_ids, target_count, x.device)
    if source is None or target is None:
        return None
    edges = context.get_edge_matrix(target, source, (target_count, source_count))
    snapshot = context.take_snapshot(weights) if op == "mul" else None
    return aggregate_rows(context, edges, x, snapshot, x.dtype)
