"""Sources that have typed values and no text dialect, as named Arrow columns."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from scipy import io as scipy_io
from scipy import sparse

from ld2bench.errors import InputError

# Integer lists are vectors, not index lists, if this fraction of them has one length.
_MIN_EQUAL_LENGTH_FRACTION = 0.9


class TypedColumns(NamedTuple):
    names: list[str] | None  # None if the source has no header
    values: list[Any]  # Arrow arrays
    notes: tuple[str, ...] = ()


def convert_series(frame: pd.DataFrame) -> TypedColumns:
    """Convert the index and the columns of `frame`. An unnamed index gets the name ""."""
    names, values = [], []
    if frame.index.names != [None] or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(frame.index.names):
            if name is None or name not in frame.columns:  # `set_index(drop=False)` keeps a copy
                names.append("" if name is None else str(name))
                values.append(_convert_values(frame.index.get_level_values(level).to_series()))
    for name, series in frame.items():
        names.append(str(name))
        values.append(_convert_values(series))
    return TypedColumns(names, values)


def _convert_values(series: pd.Series) -> Any:
    if series.dtype == object:  # a cell may be a tensor
        series = series.map(lambda cell: cell.tolist() if hasattr(cell, "detach") else cell)
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed or unsupported types
        return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def read_parquet(path: Path) -> TypedColumns:
    table = parquet.read_table(path)
    return TypedColumns(table.column_names, table.columns)


def read_npy(path: Path) -> TypedColumns:
    """Read a vector or a matrix. A matrix with two rows is an edge index, and is transposed."""
    array = np.load(path)
    if array.ndim not in (1, 2):
        raise InputError(f"{path} must contain a vector or a matrix; got shape {array.shape}.")
    matrix = array.reshape(len(array), -1)
    if not (len(matrix) == 2 and matrix.shape[1] > 2):
        matrix = matrix.T
    return TypedColumns(None, [pa.array(values) for values in matrix])


def load_matrix_market(path: Path) -> sparse.coo_array:
    """Read a Matrix Market file, with both triangles of a symmetric matrix."""
    try:
        matrix = sparse.coo_array(scipy_io.mmread(path, spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if matrix.dtype.kind == "c":
        raise InputError(f"{path} must contain real numbers; got complex numbers.")
    return matrix


def read_matrix_market(path: Path) -> TypedColumns:
    """Read a vector as one column, and a matrix as one column of sparse vectors."""
    matrix = load_matrix_market(path).tocsr()
    if matrix.shape[1] == 1:
        return TypedColumns(None, [pa.array(matrix.toarray()[:, 0])])
    return TypedColumns(None, [pa.MapArray.from_arrays(matrix.indptr, matrix.indices, matrix.data)])


def read_json(path: Path) -> TypedColumns:
    """Read an object that maps each node id to a vector, a list of feature indices or a scalar."""
    try:
        # Pairs, unlike a dict, retain duplicate ids.
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
        if not isinstance(pairs, tuple) or any(isinstance(value, tuple) for _, value in pairs):
            raise ValueError('expected an object of lists by node id, such as {"0": [4, 17]}')
        ids, values = pa.array([key for key, _ in pairs]), pa.array([value for _, value in pairs])
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not pa.types.is_list(values.type):
        return TypedColumns(["id", "label"], [ids, values])
    if not _are_index_lists(values):
        return TypedColumns(["id", "features"], [ids, values])
    note = f"The lists in {path.name} differ in length, and are read as indices of 0/1 features."
    return TypedColumns(["id", "features"], [ids, convert_index_lists(values)], (note,))


def _are_index_lists(lists: pa.ListArray) -> bool:
    items = lists.flatten()
    if not pa.types.is_integer(items.type) or items.null_count:
        return False
    length_counts = np.bincount(lists.value_lengths().fill_null(0).to_numpy())
    is_ragged = int(length_counts.max()) < _MIN_EQUAL_LENGTH_FRACTION * len(lists)
    return is_ragged and pc.min(items).as_py() >= 0 and pc.max(items).as_py() > 1


def convert_index_lists(lists: pa.ListArray) -> pa.MapArray:
    """Convert lists of feature indices to sparse vectors, as maps from an index to 1."""
    offsets = np.concatenate([[0], lists.value_lengths().fill_null(0).to_numpy().cumsum()])
    indices = lists.flatten().cast(pa.int64())
    return pa.MapArray.from_arrays(offsets, indices, np.ones(len(indices), np.float32))
