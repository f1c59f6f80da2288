"""Leading eigenpairs by block subspace iteration, which updates one tall array in place."""

import ctypes
import math
import mmap
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse.linalg
import torch
from torch import Tensor

from ld2bench.kernels.arrays import Array, convert_like, to_device, to_host, view_as_tensor
from ld2bench.kernels.cpu.dense import apply_linear, compute_inner_products
from ld2bench.sparse.filters import propagate
from ld2bench.sparse.fitted_state import FittedState
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import iter_row_slices

_MAX_ITERATIONS = 100
_MAX_EXACT_NODE_COUNT = 512  # up to this size, the basis spans all of Rⁿ
_CHEBYSHEV_DEGREE_3 = [0.0, -3.0, 0.0, 4.0]
# In float32, eigenvalues below this fraction of the largest one are rounding error.
_MIN_RELATIVE_EIGENVALUE = 2e-7
_MAX_INFLATION = 4  # up to this, a basis is orthogonal enough for the Rayleigh-Ritz step
_MAX_FLOAT32_CONDITION = 1e5  # of the eigenvalues that are computed in float32


class _CholeskyFactor(NamedTuple):
    """The factor R of basis = Q·R, where Q has orthonormal columns."""

    upper: Tensor
    inverse: Tensor
    inflation: float  # the mean variance inflation factor, which is 1 for orthogonal columns


class _RitzPairs(NamedTuple):
    values: Tensor  # in decreasing order
    rotation: Tensor  # maps the basis to the Ritz vectors
    is_significant: Tensor  # whether a value exceeds the rounding error


def compute_two_hop_embedding(
    adjacency: SparseMatrix,
    rank: int,
    *,
    seed: int = 0,
    tolerance: float,
    workspace: Workspace | None = None,
    state: FittedState | None = None,
) -> Array:
    """Return U·Λ^(1/2) for the `rank` leading eigenpairs of A·Aᵀ, of shape (nodes, rank).

    Columns beyond the rank of A are zero. `tolerance` is the relative error of the eigenvalue sum
    at which iteration stops. If `state` holds the right singular vectors V of an earlier graph,
    the result is the projection A·V, in which V is zero for new nodes.
    """
    workspace, state = workspace or Workspace(), state or FittedState()
    whitening = torch.empty(0)

    def find_subspace() -> Array:
        nonlocal whitening
        initial_basis = _SubspaceBasis.initialize(adjacency.shape[0], rank, seed, workspace)
        whitening = _find_right_singular_subspace(initial_basis, adjacency, rank, tolerance)
        return initial_basis.vectors

    def compute_rotation() -> Tensor:
        pairs = _compute_ritz_pairs(whitening, basis.compute_gram(), rank)
        return pairs.rotation * pairs.is_significant

    vectors = state.fit_rows("basis", find_subspace, lambda rows: rows, workspace)
    basis = _SubspaceBasis(vectors, workspace)
    # The basis spans right singular vectors V, and A·V = U·Λ^(1/2) needs no division.
    basis.apply_polynomial([adjacency], [0.0, 1.0])
    rotation = view_as_tensor(state.fit_values("rotation", compute_rotation))
    embedding = basis.extract_embedding(rotation, rank)
    embedding *= convert_like(state.fit_values("signs", lambda: _find_signs(embedding)), embedding)
    return embedding


def _find_right_singular_subspace(
    basis: "_SubspaceBasis", adjacency: SparseMatrix, rank: int, tolerance: float
) -> Tensor:
    """Multiply `basis` by Aᵀ·A until convergence. Return the matrix that makes it orthonormal."""
    shift, eigenvalue_sums = 0.0, []
    for _ in range(0 if basis.is_complete else _MAX_ITERATIONS):
        basis.apply_polynomial([adjacency.T, adjacency], [-shift, 1.0])
        factor = _factorize_gram(basis.compute_gram())
        estimates = _estimate_singular_values(factor.upper) + shift
        eigenvalue_sums.append(float(estimates[:rank].sum()))
        is_converged = _has_converged(eigenvalue_sums, tolerance)
        if is_converged and factor.inflation <= _MAX_INFLATION:
            is_well_conditioned = estimates[0] < _MAX_FLOAT32_CONDITION * estimates[rank - 1]
            return factor.inverse.float() if is_well_conditioned else factor.inverse
        basis.apply_rotation(factor.inverse)
        if is_converged:
            break
        # Centering the trailing eigenvalues on zero about doubles the rate of convergence.
        shift = float(estimates[-1]) / 2
    return _compute_whitening(basis.compute_gram())


def compute_one_hop_embedding(
    adjacency: SparseMatrix,
    rank: int,
    *,
    seed: int = 0,
    tolerance: float,
    workspace: Workspace | None = None,
    state: FittedState | None = None,
) -> Array:
    """Return U·Λ^(1/2) for the `rank` largest eigenvalues of a symmetric A, of shape (nodes, rank).

    Columns for non-positive eigenvalues are zero. `tolerance` is the relative error of the
    eigenvalue sum at which iteration stops. If `state` holds the embedding E of an earlier graph,
    its nodes keep their rows, and new nodes get those of the Nyström extension A·E·Λ⁻¹.
    """
    workspace, state = workspace or Workspace(), state or FittedState()
    inverse_eigenvalues = np.empty(0, np.float32)

    def compute_embedding() -> Array:
        nonlocal inverse_eigenvalues
        basis = _SubspaceBasis.initialize(adjacency.shape[0], rank, seed, workspace)
        pairs = _find_largest_eigenpairs(basis, adjacency, rank, seed, tolerance)
        values = (pairs.values.clamp(min=0) * pairs.is_significant)[:rank]
        inverse_eigenvalues = np.zeros(rank, np.float32)
        inverse_eigenvalues[: len(values)] = to_host(torch.where(values > 0, 1 / values, 0))
        embedding = basis.extract_embedding(pairs.rotation[:, :rank] * values.sqrt(), rank)
        embedding *= convert_like(_find_signs(embedding), embedding)
        return embedding

    def fit_inverse_eigenvalues() -> np.ndarray:
        return state.fit_values("inverse_eigenvalues", lambda: inverse_eigenvalues)

    def extend_embedding(rows: np.ndarray) -> np.ndarray:
        product = propagate(adjacency, rows, [0.0, 1.0], workspace=workspace)
        return to_host(product) * fit_inverse_eigenvalues()

    embedding = state.fit_rows("embedding", compute_embedding, extend_embedding, workspace)
    fit_inverse_eigenvalues()
    return embedding


def _find_largest_eigenpairs(
    basis: "_SubspaceBasis", adjacency: SparseMatrix, rank: int, seed: int, tolerance: float
) -> _RitzPairs:
    """Filter `basis` with Chebyshev polynomials of A until convergence."""
    workspace = basis.workspace
    lower_bound = 0.0 if basis.is_complete else _estimate_lower_bound(adjacency, seed, workspace)
    eigenvalue_sums = []
    basis.orthonormalize()
    for _ in range(_MAX_ITERATIONS):
        product = propagate(adjacency, basis.vectors, [0.0, 1.0], workspace=workspace)
        whitening = _compute_whitening(basis.compute_gram())
        pairs = _compute_ritz_pairs(whitening, basis.compute_gram(product))
        del product
        eigenvalue_sums.append(float(pairs.values[:rank].clamp(min=0).sum()))
        if basis.is_complete or _has_converged(eigenvalue_sums, tolerance):
            break
        # Map [lower_bound, cutoff] to [−1, 1], where a Chebyshev polynomial stays within ±1.
        cutoff = max(float(pairs.values[-1]), lower_bound / 2)
        centered = adjacency.affine(
            2 / (cutoff - lower_bound), (cutoff + lower_bound) / (lower_bound - cutoff)
        )
        basis.apply_rotation(pairs.rotation)
        for _ in range(3):
            basis.apply_polynomial([centered], _CHEBYSHEV_DEGREE_3)
            basis.orthonormalize()
    return pairs


def _find_signs(embedding: Array) -> Tensor:
    """Return the sign for each column that makes the sum of its cubes non-negative."""
    tensor = view_as_tensor(embedding)
    skew = sum(tensor[rows].pow(3).sum(0) for rows in iter_row_slices(tensor))
    return torch.where(torch.as_tensor(skew) < 0, -1.0, 1.0)


def _has_converged(eigenvalue_sums: list[float], tolerance: float) -> bool:
    """Return True if the sum's relative error, extrapolated geometrically, is within tolerance."""
    if len(eigenvalue_sums) < 3:
        return False
    gain = abs(eigenvalue_sums[-1] - eigenvalue_sums[-2])
    previous_gain = abs(eigenvalue_sums[-2] - eigenvalue_sums[-3])
    ratio = gain / previous_gain if gain < 0.9 * previous_gain else 0.9
    return gain * max(ratio / (1 - ratio), 0.5) <= tolerance * eigenvalue_sums[-1]


def _estimate_lower_bound(adjacency: SparseMatrix, seed: int, workspace: Workspace) -> float:
    """Return a lower bound on the eigenvalues of `adjacency`."""
    if not len(adjacency.pattern.indices):
        return -1.0

    def multiply_vector(vector: np.ndarray) -> np.ndarray:
        x = np.asarray(vector, np.float32).reshape(-1, 1)
        return to_host(propagate(adjacency, x, [0.0, 1.0], workspace=workspace))

    operator = scipy.sparse.linalg.LinearOperator(
        adjacency.shape, multiply_vector, dtype=np.float32
    )
    start = np.random.default_rng(seed).standard_normal(adjacency.shape[0], np.float32)
    eigenvalues, _ = scipy.sparse.linalg.eigsh(operator, 1, which="SA", v0=start, tol=1e-2)
    return 1.02 * float(eigenvalues[0])


def _factorize_gram(gram: Tensor) -> _CholeskyFactor:
    """Factorize `gram`. A ridge tolerates dependent columns, which later iterations refill."""
    norms = gram.diagonal().clamp(min=1e-30).sqrt()
    scaled_gram = gram / norms[:, None] / norms
    identity = torch.eye(len(gram))
    for ridge in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2):
        factor, failed = torch.linalg.cholesky_ex(scaled_gram + ridge * identity, upper=True)
        if not failed:
            break
    inverse = torch.linalg.solve_triangular(factor.float(), identity, upper=True)
    inflation = float(inverse.square().sum()) / len(gram)
    return _CholeskyFactor(factor.mul_(norms), inverse / norms[:, None], inflation)


def _estimate_singular_values(upper: Tensor) -> Tensor:
    """Return decreasing values whose sum is that of the singular values of a triangular matrix.

    The sum is exact to second order in the off-diagonal entries, and takes quadratic time.
    """
    diagonal = upper.diagonal()
    weights = diagonal[:, None] / (diagonal[:, None] + diagonal)
    squares = weights.fill_diagonal_(1).mul_(upper).mul_(upper).sum(dim=1)
    return squares.sqrt().sort(descending=True).values


def _compute_whitening(gram: Tensor) -> Tensor:
    """Return the matrix that makes the basis orthonormal, dropping dependent directions."""
    values, vectors = torch.linalg.eigh(gram.float())
    values, vectors = values.double(), vectors.double()
    is_independent = values > 1e-4 * values[-1].clamp(min=0)
    return vectors[:, is_independent] / values[is_independent].sqrt()


def _compute_ritz_pairs(
    whitening: Tensor, projected: Tensor, pair_count: int | None = None
) -> _RitzPairs:
    """Solve the projected eigenproblem, in the dtype of `whitening`."""
    half_whitened = apply_linear(whitening.T, projected.T.to(whitening.dtype))
    values, vectors = torch.linalg.eigh(apply_linear(half_whitened, whitening.T))
    values, vectors = values.flip(0)[:pair_count], vectors.flip(1)[:, :pair_count]
    is_significant = values > _MIN_RELATIVE_EIGENVALUE * values[:1].clamp(min=0)
    return _RitzPairs(values, apply_linear(whitening, vectors.T), is_significant)


def _release_pages(unused: np.ndarray) -> None:
    """Return the whole pages within a contiguous array to the OS, which discards their contents."""
    padding = -unused.ctypes.data % mmap.PAGESIZE
    byte_count = (unused.nbytes - padding) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and byte_count > 0:
        address = ctypes.c_void_p(unused.ctypes.data + padding)
        ctypes.CDLL(None).madvise(address, ctypes.c_size_t(byte_count), mmap.MADV_DONTNEED)


class _SubspaceBasis:
    """A tall matrix that is updated in place, one block of rows or columns at a time."""

    def __init__(self, vectors: Array, workspace: Workspace) -> None:
        self.vectors = vectors
        self.workspace = workspace

    @classmethod
    def initialize(
        cls, node_count: int, rank: int, seed: int, workspace: Workspace
    ) -> "_SubspaceBasis":
        """Return a random basis, or the identity matrix for a small graph."""
        # Oversampling accelerates the trailing eigenpairs. Products use multiples of 16 columns.
        width = 16 * math.ceil((rank + max(8, rank // 8)) / 16)
        if node_count <= max(_MAX_EXACT_NODE_COUNT, 3 * width // 2):
            width = node_count
        basis = cls(workspace.allocate_result(node_count, width), workspace)
        vectors = view_as_tensor(basis.vectors)
        if basis.is_complete:
            vectors.zero_().fill_diagonal_(1)
        else:
            vectors.normal_(generator=torch.Generator(vectors.device).manual_seed(seed))
            basis.vectors *= node_count**-0.5
        return basis

    @property
    def is_complete(self) -> bool:
        return self.vectors.shape[0] == self.vectors.shape[1]

    def _iter_row_slices(self) -> Iterator[slice]:
        if self.workspace.is_on_device:  # larger blocks need fewer kernel launches
            return iter_row_slices(self.vectors, self.workspace.block_bytes // 4)
        return iter_row_slices(self.vectors)

    def _load_rows(self, array: Array, rows: slice) -> Tensor:
        return to_device(array[rows], self.workspace.device)

    def apply_polynomial(self, factors: list[SparseMatrix], coefficients: list[float]) -> None:
        propagate(factors, self.vectors, coefficients, out=self.vectors, workspace=self.workspace)

    def compute_gram(self, other: Array | None = None) -> Tensor:
        """Return basisᵀ · other in float64. `other` defaults to the basis."""
        width = self.vectors.shape[1]
        gram = torch.zeros(width, width, dtype=torch.float64, device=self.workspace.device)
        for rows in self._iter_row_slices():
            block = self._load_rows(self.vectors, rows)
            other_block = block if other is None else self._load_rows(other, rows)
            gram += compute_inner_products(block, other_block)
        return gram.cpu()  # the small factorizations are faster on a CPU

    def apply_rotation(self, rotation: Tensor) -> None:
        """Multiply the basis by `rotation`, padded with zero columns to a square matrix."""
        weight = torch.nn.functional.pad(rotation, (0, len(rotation) - rotation.shape[1])).T
        weight = weight.to(self.workspace.device, torch.float32).contiguous()
        for rows in self._iter_row_slices():
            rotated = apply_linear(self._load_rows(self.vectors, rows), weight)
            view_as_tensor(self.vectors[rows]).copy_(rotated)

    def orthonormalize(self) -> None:
        """Apply Cholesky-QR."""
        self.apply_rotation(_factorize_gram(self.compute_gram()).inverse)

    def extract_embedding(self, rotation: Tensor, rank: int) -> Array:
        """Return `rank` columns of the rotated basis, overwriting the basis."""
        self.apply_rotation(rotation)
        vectors = view_as_tensor(self.vectors)
        node_count, width = vectors.shape
        if width < rank:
            embedding = torch.nn.functional.pad(vectors, (0, rank - width))
        else:
            # Compact in place: a block of rows only moves toward the start of the buffer.
            embedding = vectors.view(-1)[: node_count * rank].view(node_count, rank)
            for rows in self._iter_row_slices():
                embedding[rows] = vectors[rows, :rank].clone()
            if isinstance(self.vectors, np.ndarray):
                _release_pages(self.vectors.reshape(-1)[node_count * rank :])
        return convert_like(embedding, self.vectors)
