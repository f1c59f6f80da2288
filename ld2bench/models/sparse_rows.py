"""A batch of sparse rows that torch functions accept in place of a tensor."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.fusion import wrap_sparse_features
from ld2bench.kernels.arrays import to_device
from ld2bench.kernels.cpu import fused
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.utils.iterables import map_nested


@dataclass(frozen=True)
class SparseRows:
    """One batch of a sparse `Rows` input.

    Linear layers, dropout and `@` use the sparse matrix directly. Other torch functions receive
    a dense copy.

    Args:
        matrix: The rows, of shape (batch nodes, width).
        device: The device of the dense copy.
        offset: A vector of shape (width,) that is added to every row, or None. It centers the
            columns while `matrix` stays sparse.
    """

    matrix: SparseMatrix
    device: torch.device
    offset: Tensor | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The pair (batch nodes, width)."""
        return self.matrix.shape

    def to(self, device: torch.device) -> "SparseRows":
        """Move the rows to a device.

        Args:
            device: A torch device.

        Returns:
            Equal rows on `device`.
        """
        offset = None if self.offset is None else to_device(self.offset, device)
        return SparseRows(self.matrix.to(device), device, offset)

    def to_dense(self) -> Tensor:
        """Convert the rows to a tensor.

        Returns:
            `matrix + offset`, of shape (batch nodes, width), on `device`.
        """
        dense = self.matrix.to_dense().to(self.device)
        return dense if self.offset is None else dense.add_(self.offset)

    def to_tensor(self) -> Tensor:
        """Convert the rows to a tensor that stays sparse under automatic fusion.

        Returns:
            A tensor with the values of `to_dense`. Every call returns the same object.
        """
        return self._tensor

    @cached_property
    def _tensor(self) -> Tensor:
        if self.offset is not None:
            return self.to_dense()
        return wrap_sparse_features(self.matrix, self.device)

    def __matmul__(self, weight: Tensor) -> Tensor:
        """Multiply the rows by a dense matrix.

        Args:
            weight: A tensor of shape (width, output width).

        Returns:
            A tensor of shape (batch nodes, output width).
        """
        product = self.matrix @ weight
        if self.offset is None:
            return product
        with torch.autocast(weight.device.type, enabled=False):
            return product.add_(self.offset.to(weight.dtype) @ weight)

    def _apply_linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product = self @ weight.T.contiguous()
        return product if bias is None else product.add_(bias)

    def _apply_dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        if not (training and p):
            return self
        if self.offset is not None:
            return fused.apply_dropout(self.to_dense(), p)
        values = fused.apply_dropout(self.matrix.get_entry_tensor()[None], p)[0]
        return replace(self, matrix=self.matrix.replace_values(values))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear:
            return cls._apply_linear(*args, **kwargs)
        if func is functional.dropout:
            return cls._apply_dropout(*args, **kwargs)
        args = map_nested(lambda item: item.to_dense() if isinstance(item, cls) else item, args)
        return func(*args, **kwargs)
