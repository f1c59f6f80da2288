"""The mean, maximum and minimum of columns over each node's neighbors."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from ld2bench.kernels.cpu import neighborhoods
from ld2bench.kernels.cpu.tiling import split_work
from ld2bench.sparse.filters import Features
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.utils.iterables import iter_row_slices


def split_rows(adjacency: SparseMatrix, rows: np.ndarray) -> np.ndarray:
    """Return the boundaries of one range of `rows` per thread, with equal work in every range."""
    indptr = adjacency.pattern.indptr
    return split_work(np.append(0, np.cumsum(indptr[rows + 1] - indptr[rows])))


def aggregate_neighbors(
    adjacency: SparseMatrix, values: Features, rows: np.ndarray, extreme_count: int | None = None
) -> list[Features]:
    """Reduce each column over the neighbors of some nodes, ignoring NaN.

    Args:
        adjacency: A host matrix of shape (nodes, nodes). Only its pattern is used.
        values: A float32 matrix of shape (nodes, columns), dense or CSR.
        rows: The int64 ids of the nodes.
        extreme_count: The number of leading columns that get a maximum and a minimum. The
            default is all columns.

    Returns:
        The means, the maxima and the minima, each with one row for each of `rows`, in the format
        of `values`. A reduction of no value is NaN, except that the sparse rows of a node without
        neighbors are empty.
    """
    if scipy.sparse.issparse(values):
        means, maxima, minima = _aggregate_sparse(adjacency.take_rows(rows), values)
        return [means, maxima[:, :extreme_count], minima[:, :extreme_count]]
    means = np.empty((len(rows), values.shape[1]), np.float32)
    maxima, minima = (np.empty(means[:, :extreme_count].shape, np.float32) for _ in range(2))
    pattern = adjacency.pattern
    neighborhoods.reduce_dense(
        split_rows(adjacency, rows),
        pattern.indptr,
        pattern.indices,
        rows,
        np.ascontiguousarray(values),
        means,
        maxima,
        minima,
    )
    return [means, maxima, minima]


def _aggregate_sparse(adjacency: SparseMatrix, values: csr_array) -> list[csr_array]:
    pattern = adjacency.pattern
    product = _build_mask(pattern.indptr, pattern.indices, adjacency.shape) @ _build_mask(
        values.indptr, values.indices, values.shape
    )
    product.sort_indices()
    out = np.empty((3, product.nnz), np.float32)
    neighborhoods.reduce_sparse(
        split_work(pattern.indptr),
        pattern.indptr,
        pattern.indices,
        values.indptr.astype(np.int64, copy=False),
        values.indices.astype(np.int32, copy=False),
        values.data,
        values.shape[1],
        product.indptr.astype(np.int64, copy=False),
        product.indices.astype(np.int32, copy=False),
        out,
    )
    return [csr_array((data, product.indices, product.indptr), product.shape) for data in out]


def _build_mask(indptr: np.ndarray, indices: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(indices), bool), indices, indptr), shape)


def find_binary_columns(values: Features) -> np.ndarray:
    """Return a mask of the columns that hold only zeros and ones."""
    is_binary = np.ones(values.shape[1], bool)
    if not isinstance(values, np.ndarray):
        is_binary[values.indices[(values.data != 0) & (values.data != 1)]] = False
        return is_binary
    for rows in iter_row_slices(values):
        is_binary &= ((values[rows] == 0) | (values[rows] == 1)).all(axis=0)
    return is_binary


def restore_missing_values(features: Features, feature_types: Sequence[str] | None) -> Features:
    """Return `features` with NaN in every cell that the loader imputed.

    A column of type "missing" marks the imputed cells of the column before it.
    """
    indicator_columns = np.flatnonzero(np.array(feature_types or (), str) == "missing")
    if not len(indicator_columns):
        return features
    indicators = features[:, indicator_columns]
    if not scipy.sparse.issparse(features):
        features = features.copy()
        rows, indices = np.nonzero(indicators > 0)  # a standardized 0 is negative
        features[rows, indicator_columns[indices] - 1] = np.nan
        return features
    rows, indices = indicators.nonzero()
    nans = np.full(len(rows), np.nan, np.float32)
    return features + csr_array((nans, (rows, indicator_columns[indices] - 1)), features.shape)
