"""The feature matrix of a prepared dataset: its validation, its storage and its encoding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.edges import Adjacency
from ld2bench.data.encoding import DatasetEncoding, FeatureEncoding
from ld2bench.data.names import format_names
from ld2bench.data.raw import BLOCK_BYTES, RawGraph, RowBlocks
from ld2bench.errors import InputError
from ld2bench.utils.iterables import iter_row_slices

# Features with a lower fraction of nonzero entries are stored as CSR.
SPARSE_DENSITY_THRESHOLD = 0.1
_SYNTHESIS_NOTES = {
    "constant": "There are no features, so every node gets a constant one.",
    "degree": "There are no features, so every node gets its log degree.",
}


class CleanFeatures(NamedTuple):
    matrix: RowBlocks | sparse.csr_array  # finite float32
    encoding: FeatureEncoding
    notes: list[str]


def clean_features(
    raw: RawGraph, adjacency: Adjacency, description: DatasetDescription
) -> CleanFeatures:
    """Convert the features of `raw`, or synthesize them if it has none."""
    if description.fitted_encoding:
        return _apply_encoding(raw, adjacency, description.fitted_encoding)
    features, encoding, notes = raw.features, raw.feature_encoding, []
    if features is None or 0 in features.shape[1:]:
        # In an inductive task, degrees would leak the edges between training and test nodes.
        encoding = FeatureEncoding(origin="constant" if description.inductive else "degree")
        features = _synthesize_features(encoding, adjacency, description.directed)
        notes.append(_SYNTHESIS_NOTES[encoding.origin])
    _validate_matrix(features, len(raw.labels))
    if isinstance(features, RowBlocks):
        return CleanFeatures(features, encoding, notes)
    nonzero_count = (
        features.count_nonzero() if sparse.issparse(features) else np.count_nonzero(features)
    )
    if nonzero_count < SPARSE_DENSITY_THRESHOLD * len(raw.labels) * features.shape[1]:
        return CleanFeatures(_convert_to_csr(features), encoding, notes)
    if sparse.issparse(features):
        features = features.toarray()
    # Standardization cancels an offset, so only features that are standardized may have one.
    offsets = _find_offsets(features) if description.standardize else {}
    encoding = encoding.model_copy(update={"offsets": encoding.offsets | offsets})
    return CleanFeatures(_convert_to_blocks(features, offsets), encoding, notes)


def _apply_encoding(
    raw: RawGraph, adjacency: Adjacency, encoding: DatasetEncoding
) -> CleanFeatures:
    """Convert the features of `raw` as those were from which `encoding` was fitted."""
    features, expected = raw.features, encoding.features
    is_encoded = raw.feature_encoding == expected
    if not is_encoded and expected.origin in _SYNTHESIS_NOTES:
        features = _synthesize_features(expected, adjacency, encoding.directed)
    elif not is_encoded:
        _check_origin(raw.feature_encoding, expected)
    if features is not None:
        _validate_matrix(features, len(raw.labels))
    check_feature_count(features, encoding.feature_count)
    if isinstance(features, RowBlocks):
        if not encoding.is_sparse and (is_encoded or not expected.offsets):
            return CleanFeatures(features, expected, [])
        features = np.concatenate(list(features.blocks))
    if encoding.is_sparse:
        return CleanFeatures(_convert_to_csr(features), expected, [])
    offsets = {} if is_encoded else expected.offsets
    return CleanFeatures(_convert_to_blocks(features, offsets), expected, [])


def check_feature_count(features: Any, expected_count: int) -> None:
    count = 0 if features is None else features.shape[1]
    if count != expected_count:
        raise InputError(
            f"the feature count must be {expected_count:,}, as in the training data; got {count:,}."
        )


def _check_origin(actual: FeatureEncoding, expected: FeatureEncoding) -> None:
    """Raise unless `actual` describes a plain matrix, to which `expected` can be applied."""
    if actual.columns or actual.offsets or actual.origin in _SYNTHESIS_NOTES:
        raise InputError(
            "the dataset is already prepared, with another feature encoding than the training "
            "data. Pass its source files or tables instead."
        )
    if expected.columns:
        names = format_names([column.name for column in expected.columns])
        raise InputError(
            f"the features must be a node table with the columns {names}, as in the training "
            "data; got arrays."
        )
    if actual.origin == "columns":
        raise InputError(
            "the features must be a matrix, as in the training data; got a node table. "
            "Pass an .npz file or arrays."
        )
    if actual.fit_digest not in (None, expected.fit_digest):
        raise InputError(
            "its reader encodes the features with statistics of the nodes, and those differ from "
            "the statistics of the training data."
        )


def _synthesize_features(
    encoding: FeatureEncoding, adjacency: Adjacency, directed: bool
) -> np.ndarray:
    """Return ones, or the column log(1 + out-degree) and, if `directed`, log(1 + in-degree)."""
    degrees = [np.diff(adjacency.indptr)]
    if encoding.origin == "constant":
        return np.ones((len(degrees[0]), 1), np.float32)
    if directed:
        degrees.append(np.bincount(adjacency.indices, minlength=len(degrees[0])))
    return np.log1p(np.column_stack(degrees))


def _validate_matrix(features: Any, node_count: int) -> None:
    if len(features.shape) != 2 or features.shape[0] != node_count:
        raise InputError(
            f"features must be a matrix with {node_count:,} rows, one per label; "
            f"got shape {features.shape}."
        )
    if not isinstance(features, RowBlocks) and features.dtype.kind not in "biuf":
        raise InputError(f"features must be numeric; got dtype {features.dtype}.")


def compute_precision_offset(column: np.ndarray) -> int | float:
    """Return the median if float32 would round away differences, as in timestamps, else 0."""
    median = np.quantile(column, 0.5, method="lower")
    has_large_offset = abs(float(median)) > min(2**24, 1000 * column.std())
    is_lossy = (column.astype(np.float32).astype(column.dtype) != column).any()
    if not (has_large_offset and is_lossy):
        return 0
    return float(median) if column.dtype.kind == "f" else int(median)


def _find_offsets(features: np.ndarray) -> dict[int, int | float]:
    """Return the nonzero precision offsets, by column."""
    if features.dtype.itemsize < 4 or features.dtype == np.float32:
        return {}
    # The sample has the size of one block, so BLOCK_BYTES affects the dataset digest.
    sample = features[:: len(list(iter_row_slices(features, BLOCK_BYTES)))]
    if sample.dtype.kind == "u":
        sample = sample.astype(np.float64)
    with np.errstate(all="ignore"):
        offsets = map(compute_precision_offset, sample.T)
        return {index: offset for index, offset in enumerate(offsets) if offset}


def _convert_to_csr(features: Any) -> sparse.csr_array:
    with np.errstate(over="ignore"):
        matrix = sparse.csr_array(features.astype(np.float32))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        index = np.isfinite(entries.data).argmin()
        raise _make_nonfinite_error(entries.row[index], entries.col[index], entries.data[index])
    index_dtype = np.int32 if matrix.nnz < 2**31 else np.int64
    matrix.indices = matrix.indices.astype(index_dtype)
    matrix.indptr = matrix.indptr.astype(index_dtype)
    return matrix


def _convert_to_blocks(features: Any, offsets: dict[int, int | float]) -> RowBlocks:
    offset_row = np.array([offsets.get(index, 0) for index in range(features.shape[1])])
    if sparse.issparse(features):
        features = sparse.csr_array(features)

    def iter_blocks() -> Iterator[np.ndarray]:
        for rows in iter_row_slices(features, BLOCK_BYTES):
            values = features[rows].toarray() if sparse.issparse(features) else features[rows]
            with np.errstate(over="ignore"):
                block = values - offset_row if offsets else values
                block = block.astype(np.float32, order="C", copy=False)
            if not np.isfinite(block).all():
                row, column = np.argwhere(~np.isfinite(block))[0]
                raise _make_nonfinite_error(rows.start + row, column, values[row, column])
            yield block

    return RowBlocks(features.shape, iter_blocks())


def _make_nonfinite_error(row: int, column: int, value: float) -> InputError:
    return InputError(
        f"features must be finite in float32; got {value} in row {row}, column {column}."
    )
