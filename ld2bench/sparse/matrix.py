"""SparseMatrix: construction, algebra and differentiable products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ld2bench.errors import InputError
from ld2bench.kernels.arrays import Array, convert_like, get_namespace, to_host, view_as_tensor
from ld2bench.kernels.operands import EMPTY_FLOAT32, FactoredCsr, multiply_factors
from ld2bench.sparse.autograd import EdgeDotFunction, PolynomialFunction, WeightedSumFunction
from ld2bench.sparse.pattern import CsrPattern


def _to_canonical_format(csr: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def _extract_pattern(csr: scipy.sparse.csr_array) -> CsrPattern:
    indptr = np.ascontiguousarray(csr.indptr, np.int64)
    return CsrPattern(indptr, np.ascontiguousarray(csr.indices, np.int32), csr.shape[1])


def _compute_inverse_power(degree: Array, exponent: float) -> Array:
    if not exponent:
        return EMPTY_FLOAT32
    # A node of degree 0 has no entry to scale, so any positive factor is correct.
    if isinstance(degree, Tensor):
        return degree.clamp(min=1).float() ** -exponent
    return np.maximum(degree, 1).astype(np.float32) ** np.float32(-exponent)


@dataclass(frozen=True, eq=False)
class SparseMatrix(FactoredCsr):
    """An immutable sparse matrix M: an adjacency matrix, a normalized operator or feature rows.

    `matrix @ x` multiplies a tensor on any device, and is differentiable with respect to `x`.

    Scaling and the diagonal term that `normalized` and `affine` add are held apart from the stored
    entries. `entry_values`, `weighted_sum` and `edge_dot` cover the stored entries, in CSR order.

    Attributes:
        pattern: The positions of the stored entries. Build a matrix with `as_adjacency`.
        values, left, right, diagonal: Factors of the matrix
            diag(left) · (pattern ⊙ values) · diag(right) + diag(diagonal). An empty one is absent.
    """

    pattern: CsrPattern

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseMatrix":
        """Convert a SciPy matrix, with its values as float32 and duplicate entries summed."""
        csr = _to_canonical_format(scipy.sparse.csr_array(matrix))
        return cls(_extract_pattern(csr), np.asarray(csr.data, np.float32))

    @classmethod
    def as_adjacency(cls, matrix: Any) -> "SparseMatrix":
        """Convert a matrix to a binary adjacency matrix without self-loops.

        Args:
            matrix: A SciPy sparse matrix or a dense array of shape (nodes, nodes).

        Returns:
            A matrix with a 1 for every non-zero, off-diagonal entry of `matrix`.

        Raises:
            InputError: If `matrix` is empty or not square.
        """
        csr = scipy.sparse.csr_array(matrix)
        if csr.ndim != 2 or csr.shape[0] != csr.shape[1] or not csr.shape[0]:
            raise InputError(f"adjacency must be square and non-empty; got shape {csr.shape}.")
        pattern = _extract_pattern(csr)
        structure = pattern.check_structure()
        if not (structure.is_simple and csr.data.all()):
            entries = _to_canonical_format(csr).tocoo()
            is_edge = (entries.row != entries.col) & (entries.data != 0)
            coordinates = entries.row[is_edge], entries.col[is_edge]
            edges = scipy.sparse.csr_array((entries.data[is_edge], coordinates), shape=csr.shape)
            pattern = _extract_pattern(_to_canonical_format(edges))
            structure = pattern.check_structure()
        return cls(replace(pattern, symmetric=structure.is_symmetric))

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Convert to SciPy.

        Returns:
            A float32 CSR array of the same shape, including the scaling and the diagonal term.
        """
        host = self.to_host()
        arrays = host.entry_values(), host.pattern.indices, host.pattern.indptr
        csr = scipy.sparse.csr_array(arrays, shape=self.shape)
        return csr + scipy.sparse.diags_array(host.diagonal) if len(host.diagonal) else csr

    def to_dense(self) -> Tensor:
        """Return the matrix as a float32 tensor on its device."""
        if self.pattern.is_on_host:
            return torch.from_numpy(self.to_scipy().toarray())
        values = self.compute_entry_values()
        offsets = self.pattern.compute_entry_rows() * self.shape[1] + self.pattern.indices
        dense = values.new_zeros(self.shape)
        dense.view(-1).index_add_(0, offsets, values)
        if len(self.diagonal):
            dense.diagonal().add_(self.diagonal)
        return dense

    def get_entry_tensor(self) -> Tensor:
        """Compute `entry_values` on the device of the matrix.

        Returns:
            A new float32 tensor of shape (entries,).
        """
        return view_as_tensor(self.compute_entry_values()).clone()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return self.pattern.shape

    @property
    def out_degree(self) -> np.ndarray:
        """The number of stored entries per row, of shape (rows,)."""
        return to_host(self.pattern.count_row_entries())

    @property
    def in_degree(self) -> np.ndarray:
        """The number of stored entries per column, of shape (columns,)."""
        return self.T.out_degree

    @cached_property
    def T(self) -> "SparseMatrix":
        """The transpose, of shape (columns, rows). It is computed once."""
        values = self.values[self.pattern.transposed_order] if len(self.values) else EMPTY_FLOAT32
        return SparseMatrix(self.pattern.transposed, values, self.right, self.left, self.diagonal)

    def to_edge_index(self) -> Tensor:
        """Return the stored entries' rows and columns as a (2, entries) tensor, as in PyG."""
        ids = self.pattern.compute_entry_rows(), self.pattern.indices
        return torch.stack([view_as_tensor(array).long() for array in ids])

    def symmetrized(self) -> "SparseMatrix":
        """Add the reverse of every edge of an adjacency matrix.

        Returns:
            The binary matrix with the entries of M and Mᵀ, or M itself if its pattern is symmetric.
        """
        if self.pattern.symmetric:
            return self
        return SparseMatrix(self.pattern.union_with_transpose)

    def normalized(
        self, left: float = 0.5, right: float = 0.5, *, loops: bool = False, in_degree: bool = False
    ) -> "SparseMatrix":
        """Normalize a binary adjacency matrix A by its degrees.

        Args:
            left: The exponent of the row scaling.
            right: The exponent of the column scaling.
            loops: Whether to replace A with A + I, which also adds 1 to every degree.
            in_degree: Whether the column scaling uses in-degrees instead of out-degrees.

        Returns:
            D^(-left) A D^(-right), of shape (nodes, nodes), where D is the degree matrix.
        """
        loop_count = 1 if loops else 0
        degree = self.pattern.count_row_entries() + loop_count
        row_scale = _compute_inverse_power(degree, left)
        if in_degree and not self.pattern.symmetric:
            column_degree = self.pattern.transposed.count_row_entries() + loop_count
            column_scale = _compute_inverse_power(column_degree, right)
        elif left == right:
            column_scale = row_scale
        else:
            column_scale = _compute_inverse_power(degree, right)
        diagonal = EMPTY_FLOAT32
        if loops:
            ones = self._make_row_vector(1)
            diagonal = multiply_factors(ones, multiply_factors(row_scale, column_scale))
        return SparseMatrix(self.pattern, EMPTY_FLOAT32, row_scale, column_scale, diagonal)

    def affine(self, scale: float = 1.0, shift: float = 0.0) -> "SparseMatrix":
        """Scale a square matrix and add a multiple of the identity.

        Args:
            scale: The factor of M. It must not be 0.
            shift: The factor of I.

        Returns:
            scale · M + shift · I. For a normalized M, `affine(-1, 1)` is the Laplacian.
        """
        scales = self._make_row_vector(scale)
        diagonal = scales * self.diagonal if len(self.diagonal) else self._make_row_vector(0)
        return replace(self, left=multiply_factors(scales, self.left), diagonal=diagonal + shift)

    def _make_row_vector(self, value: float) -> Array:
        xp, device = get_namespace(self.pattern.indptr), self.pattern.indptr.device
        return xp.full(self.shape[:1], value, dtype=xp.float32, device=device)

    def replace_values(self, values: Array) -> "SparseMatrix":
        """Return a matrix with this pattern and `values`, without scaling or a diagonal term."""
        return SparseMatrix(self.pattern, values)

    def take_rows(self, rows: Array) -> "SparseMatrix":
        """Return M[rows], for an int64 array `rows`."""
        if len(self.diagonal):
            selected = SparseMatrix.from_scipy(self.to_scipy()[to_host(rows)])
            return selected if self.pattern.is_on_host else selected.to(self.pattern.indptr.device)
        rows = convert_like(rows, self.pattern.indptr)
        pattern, entry_indices = self.pattern.take_rows(rows)
        values = self.values[entry_indices] if len(self.values) else EMPTY_FLOAT32
        left = self.left[rows] if len(self.left) else EMPTY_FLOAT32
        return SparseMatrix(pattern, values, left, self.right)

    def drop_empty_columns(self) -> tuple["SparseMatrix", Array]:
        """Return the stored entries without the empty columns, and the remaining columns' ids."""
        pattern, columns = self.pattern.drop_empty_columns()
        return SparseMatrix(pattern, self.compute_entry_values()), columns

    def induce_subgraph(self, nodes: Array) -> "SparseMatrix":
        """Return the binary adjacency matrix among the sorted, distinct `nodes`."""
        return SparseMatrix(self.pattern.induce_subgraph(nodes))

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply by a dense matrix.

        Args:
            x: A tensor of shape (columns, features), on any device.

        Returns:
            M·x, of shape (rows, features), with the dtype and device of `x`.
        """
        return self.polynomial(x, (0.0, 1.0))

    def polynomial(self, x: Tensor, coefficients: Sequence[float]) -> Tensor:
        """Apply a polynomial of a square matrix, saving no power for the backward pass.

        Args:
            x: A tensor of shape (nodes, features). It receives gradients.
            coefficients: The constant coefficients, starting with that of M⁰.

        Returns:
            Σ_k coefficients[k] · Mᵏ x, with the shape, dtype and device of `x`.
        """
        if len(coefficients) == 1:
            return coefficients[0] * x
        return PolynomialFunction.apply(x, self._move_to_operand(x), tuple(coefficients))

    def weighted_sum(self, weights: Tensor, x: Tensor) -> Tensor:
        """Multiply by a dense matrix, with `weights` replacing the values of M.

        Args:
            weights: A tensor of shape (entries,), in CSR order. It receives gradients.
            x: A tensor of shape (columns, features). It receives gradients.

        Returns:
            A tensor of shape (rows, features), whose row u is Σ weights[e] · x[v] over the stored
            entries e = (u, v).
        """
        return WeightedSumFunction.apply(weights, x, self._move_to_operand(x).pattern)

    def edge_dot(self, at_row: Tensor, at_column: Tensor) -> Tensor:
        """Compute a dot product for every stored entry, in O(entries) memory.

        Args:
            at_row: A tensor of shape (rows, features). It receives gradients.
            at_column: A tensor of shape (columns, features). It receives gradients.

        Returns:
            at_row[u] · at_column[v] for the stored entries (u, v) in CSR order, of shape
            (entries,), in float32 or wider.
        """
        return EdgeDotFunction.apply(at_row, at_column, self._move_to_operand(at_row).pattern)

    def _move_to_operand(self, x: Tensor) -> "SparseMatrix":
        """Move the matrix to the GPU of `x`, so that the backward pass transposes it there."""
        return self if x.is_cpu else self.to(x.device)
