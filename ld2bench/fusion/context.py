"""The state that rewrite rules share, and the conditions under which they may apply."""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ld2bench.fusion import costs
from ld2bench.fusion.cache import Constant, GraphCache
from ld2bench.fusion.edge_matrix import EdgeMatrix

_FLOAT_DTYPES = (torch.float32, torch.bfloat16)


def can_rewrite() -> bool:
    """Return False where torch replays or transforms the operations, which must then be unchanged.

    That is the case in a custom autograd function, inference mode, a checkpoint, a function
    transform, forward-mode differentiation, and under the compiler.
    """
    return not (
        torch.compiler.is_compiling()
        or not torch._C._is_fwd_grad_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_plain(value: Any) -> TypeGuard[Tensor]:
    """Return True for a strided tensor or parameter that is not of another subclass."""
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided


def is_plain_float(value: Any) -> TypeGuard[Tensor]:
    """Return True for a plain tensor in a precision that the sparse kernels support."""
    return is_plain(value) and value.dtype in _FLOAT_DTYPES


def is_first_dimension(dim: Any, dimension_count: int) -> bool:
    """Return True if `dim` selects the first of `dimension_count` dimensions."""
    return isinstance(dim, int) and dim in (0, -dimension_count)


class FusionContext:
    """The cache of one module, and the account of what fusion did for it.

    Attributes:
        cache: The module's graph data.
        has_fused: Whether a sparse kernel has replaced an operation.
        saving: The estimated time saved in the current call, in the unit of `costs`.
    """

    def __init__(self) -> None:
        self.cache = GraphCache()
        self.has_fused = False
        self.saving: float = 0

    def record_fusion(self, element_count: int, device: torch.device) -> None:
        """Account for an operation that avoided `element_count` dense elements."""
        self.has_fused = True
        self.saving += costs.estimate_saving(element_count, device)

    def intern_index(self, index: Any, row_count: int, device: torch.device) -> Constant | None:
        """Return `index` as an int64 constant, or None unless it is a vector of valid rows."""
        is_vector = is_plain(index) and index.ndim == 1 and index.numel() > 0
        if not (is_vector and index.dtype in (torch.int64, torch.int32) and index.device == device):
            return None
        constant = self.cache.intern(index.long())
        minimum, maximum = constant.index_range
        return constant if minimum >= 0 and maximum < row_count else None

    def take_snapshot(self, tensor: Tensor) -> Tensor | Constant:
        """Return a copy of `tensor` that later in-place operations cannot change."""
        needs_grad = tensor.requires_grad and torch.is_grad_enabled()
        if not needs_grad and tensor.ndim and tensor.numel() == len(tensor) > 1:
            return self.cache.intern(tensor)  # edge weights usually recur in every step
        return tensor.clone()

    def get_edge_matrix(
        self, target: Constant, source: Constant, shape: tuple[int, int]
    ) -> EdgeMatrix:
        """Return the matrix of the edges from `source` to `target`, building it if it is new."""

        def build_matrix() -> EdgeMatrix:
            self.saving -= costs.SORTING_COST * len(target.tensor)
            return EdgeMatrix.from_edges(target.tensor, source.tensor, shape)

        return self.cache.get_or_compute((target, source, shape), build_matrix)
