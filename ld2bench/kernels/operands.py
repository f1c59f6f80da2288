"""The CSR operands that every backend takes. An empty array stands for an omitted operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import HOST, Array, convert_like, get_namespace, to_device, to_host

EMPTY_FLOAT32 = np.empty(0, np.float32)
EMPTY_INT64 = np.empty(0, np.int64)


def multiply_factors(first: Array, second: Array) -> Array:
    """Return the elementwise product of two factors, where an empty factor counts as 1."""
    if not len(first):
        return second
    if not len(second):
        return first
    return first * second


def get_cached[T](cache: dict, key: object, compute: Callable[[], T]) -> T:
    """Return `cache[key]`, which is set to `compute()` on the first call."""
    if key not in cache:
        cache[key] = compute()
    return cache[key]


@dataclass(frozen=True, eq=False)
class CsrStructure:
    """The positions of a sparse matrix's stored entries, in compressed sparse row form.

    `indptr` and `indices` are both NumPy arrays, or both tensors on one device.
    """

    indptr: Array  # int64
    indices: Array  # int32, sorted within a row
    column_count: int
    # Data that is derived from the structure once, such as a copy on a device.
    backend_cache: dict = field(default_factory=dict, init=False, repr=False)

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.column_count

    @property
    def is_on_host(self) -> bool:
        return not isinstance(self.indices, Tensor)

    def to(self, device: torch.device | str) -> Self:
        """Return the structure as tensors on `device`, copying it on the first call only."""
        if not self.is_on_host and self.indices.device == device:
            return self
        target = torch.empty(0, device=device).device  # "cuda" and "cuda:0" are one device
        if not self.is_on_host and self.indices.device == target:
            return self
        return self._get_copy(target, lambda array: to_device(array, target))

    def to_host(self) -> Self:
        """Return the structure as NumPy arrays, copying it on the first call only."""
        return self if self.is_on_host else self._get_copy("host", to_host)

    def _get_copy(self, key: object, convert: Callable[[Array], Array]) -> Self:
        return get_cached(
            self.backend_cache,
            key,
            lambda: replace(self, indptr=convert(self.indptr), indices=convert(self.indices)),
        )

    def count_row_entries(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]

    def repeat_for_entries(self, row_values: Array) -> Array:
        """Return `row_values[u]` for every stored entry (u, v)."""
        if self.is_on_host:
            return np.repeat(row_values, self.count_row_entries())
        return row_values.repeat_interleave(self.count_row_entries(), output_size=len(self.indices))

    def compute_entry_rows(self) -> Array:
        """Return the int64 row index of every stored entry."""
        xp = get_namespace(self.indptr)
        return self.repeat_for_entries(xp.arange(self.row_count, device=self.indptr.device))


@dataclass(frozen=True, eq=False)
class FactoredCsr:
    """The matrix diag(left) · (pattern ⊙ values) · diag(right) + diag(diagonal).

    An empty array omits its term. `left` and `right` contain no zero. The factors are moved to the
    location of `pattern`.
    """

    pattern: CsrStructure
    values: Array = field(default_factory=EMPTY_FLOAT32.view)
    left: Array = field(default_factory=EMPTY_FLOAT32.view)
    right: Array = field(default_factory=EMPTY_FLOAT32.view)
    diagonal: Array = field(default_factory=EMPTY_FLOAT32.view)
    backend_cache: dict = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("values", "left", "right", "diagonal"):
            factor = getattr(self, name)
            factor = convert_like(factor, self.pattern.indices) if len(factor) else EMPTY_FLOAT32
            object.__setattr__(self, name, factor)

    def to(self, device: torch.device | str) -> Self:
        """Store the matrix on a device, in its factored form. The copy is made once.

        Args:
            device: A torch device.

        Returns:
            An equal matrix, whose transpose, subgraphs and normalizations are computed on `device`.
        """
        return self._move_to_pattern(self.pattern.to(device))

    def to_host(self) -> Self:
        """Return an equal matrix that holds NumPy arrays. The copy is made once."""
        return self._move_to_pattern(self.pattern.to_host())

    def move(self, device: torch.device) -> Self:
        """Return the matrix on `device`, or on the host if that is `HOST`.

        Unlike `to`, this does not keep a copy on the device alive as long as the original.
        """
        if device == HOST:
            return self.to_host()
        if not self.pattern.is_on_host:
            return self.to(device)
        pattern = replace(self.pattern).to(device)
        pattern.backend_cache["host"] = self.pattern
        return replace(self, pattern=pattern)

    @property
    def nbytes(self) -> int:
        factors = self.values, self.left, self.right, self.diagonal
        return sum(array.nbytes for array in (self.pattern.indptr, self.pattern.indices, *factors))

    def _move_to_pattern(self, pattern: CsrStructure) -> Self:
        if pattern is self.pattern:
            return self
        return get_cached(self.backend_cache, pattern, lambda: replace(self, pattern=pattern))

    @cached_property
    def packed_diagonal(self) -> Array:
        """The diagonal to apply to input rows that are already scaled by `right`."""
        if len(self.diagonal) and len(self.right):
            return self.diagonal / self.right
        return self.diagonal

    def compute_entry_values(self) -> Array:
        """Return `entry_values` at the location of the matrix. It may alias `values`."""
        pattern, values = self.pattern, self.values
        if len(self.left):
            values = multiply_factors(values, pattern.repeat_for_entries(self.left))
        if len(self.right):
            values = multiply_factors(values, self.right[pattern.indices])
        if len(values):
            return values
        xp = get_namespace(pattern.indices)
        return xp.ones(len(pattern.indices), dtype=xp.float32, device=pattern.indices.device)

    def entry_values(self) -> np.ndarray:
        """Compute the value of every stored entry.

        Returns:
            A float32 array of shape (entries,), in CSR order. It includes the row and column
            scaling, but not the diagonal term, which is not stored as entries.
        """
        return to_host(self.compute_entry_values())


class HornerStep(NamedTuple):
    """The update y ← factor @ y + coefficient · x."""

    factor: FactoredCsr
    coefficient: float


def list_horner_steps(
    factors: Sequence[FactoredCsr], coefficients: Sequence[float]
) -> list[HornerStep]:
    """Return the steps from y = coefficients[-1] · x to a polynomial of the `factors`' product."""
    return [
        HornerStep(factor, coefficient if index == len(factors) - 1 else 0.0)
        for coefficient in reversed(coefficients[:-1])
        for index, factor in enumerate(reversed(factors))
    ]
