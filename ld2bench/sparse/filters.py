"""Polynomial filters of fixed features, without autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.kernels.arrays import Array, to_device, to_host, view_as_tensor
from ld2bench.kernels.backend import get_backend
from ld2bench.kernels.cpu.push import ApproximateProduct
from ld2bench.kernels.cpu.tiling import evaluate_polynomial
from ld2bench.kernels.operands import EMPTY_INT64
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import iter_row_slices

type Features = np.ndarray | scipy.sparse.csr_array  # a dense matrix may also be a tensor
type Operator = SparseMatrix | Sequence[SparseMatrix]  # a sequence denotes its product


def propagate(
    operator: Operator,
    x: Features,
    coefficients: Sequence[float],
    *,
    rows: np.ndarray | None = None,
    out: Array | None = None,
    workspace: Workspace | None = None,
    push_threshold: float = 0.0,
    seed: int = 0,
) -> Array:
    """Apply a polynomial of `operator` to `x`.

    Args:
        operator: A matrix T of shape (nodes, nodes), or a sequence of factors of T.
        x: Float32 features of shape (nodes, features).
        coefficients: The coefficients, starting with that of T⁰.
        rows: The rows to compute, or None for all rows.
        out: The array to write to. It may alias `x` if `rows` is None.
        workspace: The device to compute on, and the allocator for a missing `out`.
        push_threshold: If positive, products use the approximate push, with θ equal to this
            fraction of a column's L1 norm.
        seed: The seed of the approximate push.

    Returns:
        (Σ_k coefficients[k] · Tᵏ x)[rows], of shape (rows, features): a tensor if the workspace
        allocated it on its device, and else a NumPy array.
    """
    factors = [operator] if isinstance(operator, SparseMatrix) else list(operator)
    workspace = workspace or Workspace()
    if out is None:
        allocate = workspace.allocate_matrix if push_threshold else workspace.allocate_result
        out = allocate(factors[0].shape[0] if rows is None else len(rows), x.shape[1])
    if len(coefficients) == 1:
        coefficients = [coefficients[0], 0.0]

    if workspace.is_on_device and not push_threshold:
        _propagate_on_device(factors, x, coefficients, rows, view_as_tensor(out), workspace)
        return out
    factors, x = [factor.to_host() for factor in factors], to_host(x)
    if push_threshold:
        row_selector = slice(None) if rows is None else rows
        generator = np.random.default_rng(seed)
        products = [_build_approximate_product(factor, generator) for factor in factors]
        for columns in _split_columns(x, workspace):
            signals = np.ascontiguousarray(_to_dense(x[:, columns]).T)
            thresholds = push_threshold * np.abs(signals).sum(axis=1)
            steps: list[Callable] = [
                partial(product.multiply_signals, thresholds=thresholds) for product in products
            ]
            out[:, columns] = _sum_powers(steps, signals, coefficients).T[row_selector]
    elif isinstance(x, np.ndarray):
        evaluate_polynomial(factors, x, coefficients, out, EMPTY_INT64 if rows is None else rows)
    elif rows is None:
        for row_slice in iter_row_slices(out):
            x[row_slice].toarray(out=out[row_slice])
        evaluate_polynomial(factors, out, coefficients, out)
    else:
        for columns in _split_columns(x, workspace):
            evaluate_polynomial(
                factors, x[:, columns].toarray(), coefficients, out[:, columns], rows
            )
    return out


def _propagate_on_device(
    factors: list[SparseMatrix],
    x: Features,
    coefficients: Sequence[float],
    rows: np.ndarray | None,
    out: Tensor,
    workspace: Workspace,
) -> None:
    """Filter one block of columns at a time. `x` and `out` may be on the host or on the device."""
    device = workspace.device
    row_selector = slice(None) if rows is None else to_device(rows, device)
    for columns in _split_columns(x, workspace):
        if scipy.sparse.issparse(x):
            block = SparseMatrix.from_scipy(x[:, columns]).to(device).to_dense()
        else:
            block = to_device(x[:, columns], device)
        width = block.shape[1]
        if width % 4:  # rows of whole 16-byte vectors are gathered faster
            block = functional.pad(block, (0, -width % 4))
        block = get_backend(device).evaluate_polynomial(factors, block, coefficients)
        out[:, columns].copy_(block[row_selector, :width])


def _build_approximate_product(
    matrix: SparseMatrix, generator: np.random.Generator
) -> ApproximateProduct:
    """Sort the entries within every column of `matrix` by decreasing magnitude."""
    pattern, weights = matrix.T.pattern, matrix.T.entry_values()
    # Positive floats sort like their bits, so one integer key encodes (column, −|weight|).
    keys = (pattern.compute_entry_rows() << 32) - np.abs(weights).view(np.int32)
    order = torch.from_numpy(keys).argsort(stable=True).numpy()
    return ApproximateProduct(
        pattern.indptr, pattern.indices[order], weights[order], matrix.diagonal, generator
    )


def _split_columns(x: Features, workspace: Workspace) -> list[slice]:
    width = max(16, workspace.block_bytes // (4 * x.shape[0]) // 16 * 16)
    return [slice(start, start + width) for start in range(0, x.shape[1], width)]


def _to_dense(x: Features) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def _sum_powers(steps: Sequence[Callable], power: Any, coefficients: Sequence[float]) -> Any:
    """Return Σ_k coefficients[k] · Tᵏ power, where T is the composition of `steps`."""
    total = coefficients[0] * power
    for coefficient in coefficients[1:]:
        for step in reversed(steps):
            power = step(power)
        if coefficient:
            total += coefficient * power
    return total
