"""Column standardization and the `features` setting."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse
from torch import Tensor

from ld2bench.data.quantiles import fit_quantiles, transform_quantiles
from ld2bench.kernels.arrays import Array, convert_like, to_device, to_host
from ld2bench.kernels.cpu import fused
from ld2bench.sparse.filters import Features
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import iter_row_slices

_CHUNK_ELEMENT_COUNT = 1 << 24
_INDICATOR_BLOCK_BYTES = 1 << 22


class StandardScaler(NamedTuple):
    """Column statistics such that (x − mean) · scale is standardized."""

    mean: Array
    scale: Array

    @classmethod
    def make_identity(cls, column_count: int) -> "StandardScaler":
        return cls(np.zeros(column_count, np.float32), np.ones(column_count, np.float32))

    @classmethod
    def fit(
        cls,
        values: Array | SparseMatrix,
        row_indices: np.ndarray,
        unscaled_columns: np.ndarray | None = None,
    ) -> "StandardScaler":
        """Compute the statistics of `values[row_indices]`. `unscaled_columns` is a mask."""
        if isinstance(values, SparseMatrix):
            rows = values.take_rows(row_indices).to_scipy().astype(np.float64)
            mean = rows.mean(axis=0)
            variance = np.maximum(rows.power(2).mean(axis=0) - mean**2, 0)
        elif isinstance(values, Tensor):
            mean, variance = _compute_tensor_moments(values, convert_like(row_indices, values))
        else:
            first_row = values[row_indices[0]]
            mean, variance = fused.compute_column_moments(values, first_row, row_indices)
        deviation = np.sqrt(variance)
        # A column that is constant up to rounding error gets scale 0.
        is_variable = deviation > np.maximum(1e-6 * np.abs(mean), 1e-35)
        scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=is_variable)
        if unscaled_columns is not None:
            mean, scale = np.where(unscaled_columns, 0, mean), np.where(unscaled_columns, 1, scale)
        return cls(mean.astype(np.float32), scale.astype(np.float32))


def _compute_tensor_moments(values: Tensor, row_indices: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 column means and variances of `values[row_indices]`."""
    origin = values[row_indices[:1]].double()  # avoids cancellation
    sums = origin.new_zeros(2, values.shape[1])
    for chunk in row_indices.split(max(1, _CHUNK_ELEMENT_COUNT // max(1, values.shape[1]))):
        centered = values.index_select(0, chunk) - origin
        sums[0] += centered.sum(0)
        sums[1] += centered.square_().sum(0)
    first_moment, second_moment = to_host(sums) / len(row_indices)
    return first_moment + to_host(origin[0]), np.maximum(second_moment - first_moment**2, 0)


def compute_indicator_frequencies(features: Array, nodes: np.ndarray) -> np.ndarray:
    """Return the fraction of ones in each column of `features[nodes]`.

    The value is NaN for a column that holds anything but zeros and ones.
    """
    column_count = features.shape[1]
    if scipy.sparse.issparse(features):
        rows = features[nodes]
        counts = np.bincount(rows.indices, rows.data, column_count).astype(np.float64)
        counts[rows.indices[(rows.data != 0) & (rows.data != 1)]] = np.nan
        return counts / len(nodes)
    counts = np.zeros(column_count)
    for row_slice in iter_row_slices(features, _INDICATOR_BLOCK_BYTES):
        rows = features[convert_like(nodes[row_slice], features)]
        one_counts = to_host((rows == 1).sum(0))
        counts += np.where(one_counts == to_host((rows != 0).sum(0)), one_counts, np.nan)
        if np.isnan(counts).all():
            break
    return counts / len(nodes)


def fit_feature_scaler(
    features: Features, method: str, training_nodes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the state of the `features` setting `method`, from the rows `training_nodes` only.

    Columns of zeros and ones are left as they are, because standardization would magnify a rare
    value. Centering a sparse matrix would make it dense, so its columns that are zero in at least
    half of the rows are only divided by their maximum absolute value.

    Saved models store the result, so its keys and their meanings are part of that format.
    """
    if method in ("raw", "row_sum"):
        return {}
    is_indicator = compute_indicator_frequencies(features, training_nodes) > 0
    if isinstance(features, np.ndarray):
        mean, scale = StandardScaler.fit(features, training_nodes)
        is_centered = ~is_indicator
    else:
        rows = features[training_nodes]
        nonzero_counts = np.bincount(rows.indices, minlength=features.shape[1])
        is_centered = ~is_indicator & (nonzero_counts > len(training_nodes) / 2)
        scale = _invert_nonzero(abs(rows).max(axis=0).toarray().ravel())
        mean = np.zeros_like(scale)
        mean[is_centered], scale[is_centered] = StandardScaler.fit(
            rows[:, is_centered].toarray(), np.arange(len(training_nodes))
        )
    mean[is_indicator], scale[is_indicator] = 0, 1
    state = {"mean": mean, "scale": scale}
    if method == "quantile":
        columns = np.flatnonzero(is_centered & (scale > 0))
        mean[columns], scale[columns] = 0, 0
        quantiles = fit_quantiles(_take_dense_columns(features[training_nodes], columns))
        state |= {"quantile_columns": columns, "quantiles": quantiles}
    return state


def apply_feature_scaler(
    features: Features, method: str, state: Mapping[str, np.ndarray], workspace: Workspace
) -> Features:
    """Scale each row of `features` by itself, with the `state` of `fit_feature_scaler`."""
    if method == "raw":
        return features
    if not isinstance(features, np.ndarray):
        return _scale_sparse(features, method, state)
    scaled = workspace.allocate_result(*features.shape)
    for row_slice in iter_row_slices(features):
        rows, target = features[row_slice], scaled[row_slice]
        if isinstance(target, Tensor):
            target.copy_(to_device(rows, target.device))
        else:
            target[:] = rows
        if method == "row_sum":
            row_sums = abs(target).sum(1)[:, None]
            target /= row_sums + (row_sums == 0)
        else:
            target -= convert_like(state["mean"], target)
            target *= convert_like(state["scale"], target)
        if method == "quantile":
            columns = state["quantile_columns"]
            values = transform_quantiles(rows[:, columns], state["quantiles"])
            target[:, convert_like(columns, target)] = convert_like(values, target)
    return scaled


def _scale_sparse(
    features: scipy.sparse.csr_array, method: str, state: Mapping[str, np.ndarray]
) -> Features:
    if method == "row_sum":
        return scipy.sparse.diags_array(_invert_nonzero(abs(features).sum(axis=1))) @ features
    node_count, column_count = features.shape
    ones_column = scipy.sparse.csr_array(np.ones((node_count, 1), np.float32))
    centered = features - ones_column @ scipy.sparse.csr_array(state["mean"][None])
    scaled = centered @ scipy.sparse.diags_array(state["scale"])
    if method != "quantile":
        return scaled
    columns = state["quantile_columns"]
    values = transform_quantiles(_take_dense_columns(features, columns), state["quantiles"])
    selection = scipy.sparse.eye_array(column_count, dtype=np.float32, format="csr")[columns]
    return scaled + scipy.sparse.csr_array(values) @ selection


def _take_dense_columns(features: Features, columns: np.ndarray) -> np.ndarray:
    values = features[:, columns]
    return values if isinstance(values, np.ndarray) else values.toarray()


def _invert_nonzero(magnitudes: np.ndarray) -> np.ndarray:
    zeros = np.zeros(len(magnitudes), np.float32)
    return np.divide(1, magnitudes, out=zeros, where=magnitudes > 0)
