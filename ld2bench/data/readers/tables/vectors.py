"""Parsing of a column whose cells are vectors: lists, sparse vectors, or text such as "0,1,1"."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ld2bench.data.description import TableFormat
from ld2bench.data.readers.tables.files import TableColumn, to_mask
from ld2bench.data.readers.tables.parsing import get_number_pattern, normalize_cells
from ld2bench.data.readers.tables.typed import convert_index_lists

_ITEM = r"([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|-?inf)"
_VECTOR_PATTERN = rf"^(\[\s*{_ITEM}([,\s]+{_ITEM})*\s*\]|\({_ITEM}(,\s*{_ITEM})+\)"
_VECTOR_PATTERN += rf"|{_ITEM}(,\s*{_ITEM})+|{_ITEM}( {_ITEM}){{4,}})$"
_INDEX_LIST_NAME_PATTERN = re.compile(r"\(feature_amount:\s*\d+\)")  # in Geom-GCN's files
_SAMPLE_ROW_COUNT = 200  # the rows in which vector cells are detected
_MAX_FEATURE_INDEX = 10_000_000


def parse_vector_column(
    column: TableColumn, text_format: TableFormat, is_expected: bool = False
) -> np.ndarray | sparse.csr_array | None:
    """Return a float32 matrix with one row for each cell, or None if the cells are not vectors.

    With `is_expected`, text is parsed as vectors without detection.
    """
    values = column.values
    if pa.types.is_string(values.type):
        if _INDEX_LIST_NAME_PATTERN.search(column.name):
            lists = _split_cells(column, r"^\d{1,9}(,\s*\d{1,9})*$", "feature indices")
            return _build_sparse_matrix(column, convert_index_lists(lists))
        if not (is_expected or _has_vector_cells(column, text_format.decimal)):
            return None
        return _build_dense_matrix(column, _split_cells(column, _VECTOR_PATTERN, "numbers"))
    if pa.types.is_map(values.type):
        if pa.types.is_integer(values.type.key_type) and _is_numeric(values.type.item_type):
            return _build_sparse_matrix(column, pa.concat_arrays(values.chunks))
    elif pa.types.is_nested(values.type) and _is_numeric(getattr(values.type, "value_type", None)):
        return _build_dense_matrix(column, values)
    return None


def _is_numeric(dtype: pa.DataType | None) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    return dtype is not None and any(check(dtype) for check in checks)


def _has_vector_cells(column: TableColumn, decimal: str | None) -> bool:
    """Return whether most cells are lists, and are not single numbers such as 1,5 or 1,234,567."""
    row_count = len(column.values)
    indices = np.arange(0, row_count, max(1, row_count // _SAMPLE_ROW_COUNT))
    text = normalize_cells(column.take_rows(indices)).drop_null()
    is_vector = to_mask(pc.match_substring_regex(text, _VECTOR_PATTERN))
    if not is_vector.any():
        return False
    for point in decimal or ".,":
        is_vector = is_vector & ~to_mask(pc.match_substring_regex(text, get_number_pattern(point)))
    return bool(is_vector.mean() >= 0.5)


def _split_cells(column: TableColumn, pattern: str, item_noun: str) -> pa.ListArray:
    """Split cells that match `pattern` into lists of strings. A missing cell becomes null."""
    text = normalize_cells(column)
    is_invalid = to_mask(pc.invert(pc.match_substring_regex(text, pattern)))
    column.reject_cells(is_invalid, f"is not a list of {item_noun} like the others.")
    text = pc.replace_substring(pc.utf8_trim(text, "[]() \t\r\n"), ",", " ")
    return pc.ascii_split_whitespace(text).combine_chunks()


def _build_dense_matrix(column: TableColumn, lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    modal_length = np.bincount(lengths[lengths > 0], minlength=1).argmax()
    column.reject_cells(
        lengths != modal_length, f"is not a list of {modal_length} numbers like the others."
    )
    items = pc.list_flatten(lists).cast(pa.float32(), safe=False)
    vectors = items.to_numpy(zero_copy_only=False).reshape(len(lengths), modal_length)
    column.reject_cells(~np.isfinite(vectors).all(axis=1), "contains a missing or infinite value.")
    return vectors


def _build_sparse_matrix(column: TableColumn, maps: pa.MapArray) -> sparse.csr_array:
    """Convert maps from a feature index to a value. A repeated index counts once."""
    rows = np.repeat(np.arange(len(maps)), np.diff(maps.offsets.to_numpy()))
    indices = maps.keys.to_numpy().astype(np.int64)
    values = maps.items.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    is_invalid = (indices < 0) | (indices > _MAX_FEATURE_INDEX) | ~np.isfinite(values)
    column.reject_cells(
        np.bincount(rows[is_invalid], minlength=len(maps)) > 0,
        f"must have finite values at feature indices between 0 and {_MAX_FEATURE_INDEX:,}.",
    )
    width = indices.max(initial=-1) + 1
    unique_entries = np.unique(rows * width + indices, return_index=True)[1]
    coordinates = (rows[unique_entries], indices[unique_entries])
    return sparse.csr_array((values[unique_entries], coordinates), shape=(len(maps), width))
