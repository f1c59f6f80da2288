"""The CSR structure of a sparse matrix, with 64-bit row offsets and 32-bit column indices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ld2bench.kernels.arrays import Array, convert_like, find_nonzero, get_namespace
from ld2bench.kernels.cpu import csr as host_csr
from ld2bench.kernels.cuda import csr as device_csr
from ld2bench.kernels.operands import EMPTY_INT64, CsrStructure


class StructureCheck(NamedTuple):
    """The result of `CsrPattern.check_structure`."""

    is_simple: bool  # rows are sorted, without duplicates or self-loops
    is_symmetric: bool


@dataclass(frozen=True, eq=False)
class CsrPattern(CsrStructure):
    """A sparsity pattern. Patterns that are derived from it are computed at its location."""

    symmetric: bool = False

    @property
    def transposed(self) -> "CsrPattern":
        # Caching `self` would be a reference cycle, which delays the release of a batch's memory.
        return self if self.symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "CsrPattern":
        return self._compute_transpose(EMPTY_INT64)

    @cached_property
    def transposed_order(self) -> Array:
        """The index in this pattern of every entry of the transpose."""
        xp = get_namespace(self.indices)
        order = xp.empty_like(self.indices, dtype=xp.int64)
        transposed = self._compute_transpose(order)
        if not self.symmetric:
            self.__dict__.setdefault("_transposed", transposed)  # fills the cached property
        return order

    @cached_property
    def union_with_transpose(self) -> "CsrPattern":
        if self.is_on_host:
            ones = np.ones(len(self.indices), bool)
            matrix = csr_array((ones, self.indices, self.indptr), shape=self.shape)
            union = matrix + matrix.T
            indptr, indices = union.indptr.astype(np.int64), union.indices.astype(np.int32)
        else:
            indptr, indices = device_csr.unite_with_transpose(self.indptr, self.indices)
        return CsrPattern(indptr, indices, self.row_count, symmetric=True)

    @property
    def _kernels(self) -> Any:
        return host_csr if self.is_on_host else device_csr

    def _compute_transpose(self, order: Array) -> "CsrPattern":
        indptr, indices = self._kernels.transpose_pattern(
            self.indptr, self.indices, self.column_count, order
        )
        return CsrPattern(indptr, indices, self.row_count)

    def check_structure(self) -> StructureCheck:
        """Test whether the pattern is a simple graph, and whether it is symmetric."""
        pattern = self.to_host()
        violation_count, checksum = host_csr.scan_structure(pattern.indptr, pattern.indices)
        return StructureCheck(is_simple=violation_count == 0, is_symmetric=checksum == 0)

    def take_rows(self, rows: Array) -> tuple["CsrPattern", Array]:
        """Return the pattern of `rows`, and the indices of its entries in this pattern."""
        rows = convert_like(rows, self.indptr)
        indptr, entry_indices = self._kernels.select_rows(self.indptr, rows)
        return CsrPattern(indptr, self.indices[entry_indices], self.column_count), entry_indices

    def induce_subgraph(self, nodes: Array) -> "CsrPattern":
        """Return the subgraph on the sorted, distinct `nodes`, renumbered in that order."""
        nodes = convert_like(nodes, self.indptr)
        indptr, indices = self._kernels.induce_subgraph(
            self.indptr, self.indices, nodes, self._renumber_columns(nodes)
        )
        return CsrPattern(indptr, indices, len(nodes), self.symmetric)

    def drop_empty_columns(self) -> tuple["CsrPattern", Array]:
        """Return the pattern without its empty columns, and the remaining columns' ids."""
        columns = list_distinct_ids(self.indices, self.column_count)
        indices = self._renumber_columns(columns)[self.indices]
        return CsrPattern(self.indptr, indices, len(columns)), columns

    def _renumber_columns(self, columns: Array) -> Array:
        """Return the index in `columns` of every column, or −1 for a column that is not in it."""
        xp, device = get_namespace(columns), columns.device
        new_ids = xp.full((self.column_count,), -1, dtype=xp.int32, device=device)
        new_ids[columns] = xp.arange(len(columns), dtype=xp.int32, device=device)
        return new_ids


def mark_ids(ids: Array, id_count: int) -> Array:
    """Return a boolean vector of length `id_count` that is true at `ids`."""
    xp = get_namespace(ids)
    is_marked = xp.zeros(id_count, dtype=xp.bool, device=ids.device)
    is_marked[ids] = xp.ones((), dtype=xp.bool, device=ids.device)  # a scalar would be uploaded
    return is_marked


def list_distinct_ids(ids: Array, id_count: int) -> Array:
    """Return the distinct values of `ids`, which are below `id_count`, in ascending order."""
    return find_nonzero(mark_ids(ids, id_count))
