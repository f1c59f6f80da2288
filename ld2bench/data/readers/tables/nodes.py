"""Node tables, joined on their ids, and the mapping from node ids to node indices."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data.description import ColumnNames, DatasetDescription
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables.files import (
    TableColumn,
    TableFile,
    find_empty_rows,
    to_mask,
)
from ld2bench.data.readers.tables.parsing import cast_to_numbers
from ld2bench.errors import InputError

DEFAULT_LABEL_NAMES = ("label", "class", "labels", "target", "ml_target", "y")
_DEFAULT_ID_NAMES = ("id", "node_id", "nodeid", "node id", "node", "vertex")
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|ids|idx|index|key|uid|uuid|nid|no|nr|number)[\W_]*\d*$|^id[\W_])"
    r"|[a-z](Id|ID)$|(?i:(user|node|account|customer|item|paper|row)id$)"
)
_TOTALS_ROW_IDS = {"total", "totals", "grand total", "sum"}
_INTEGER_PATTERN = r"^(0|-?[1-9]\d*)(\.0+)?$"


class NodeTable(NamedTuple):
    """The tables of node data, each with one row for every id, sorted by id."""

    tables: dict[str, TableFile]  # by file role, without their id columns
    ids: pa.Array  # int64 or string
    id_columns: list[TableColumn]  # empty if row i is node i
    duplicate_row_count: int
    notes: list[str]

    @property
    def path(self) -> Path:
        return next(iter(self.tables.values())).path

    @property
    def columns(self) -> list[TableColumn]:
        return [column for table in self.tables.values() for column in table.columns]

    def find_column(self, name: str) -> TableColumn | None:
        """Return the column `name` of the first table that has one."""
        return next(filter(None, (table.find_column(name) for table in self.tables.values())), None)

    def get_column(self, name: str, toml_key: str) -> TableColumn:
        """Return the first table's column `name`, or raise an error that suggests `toml_key`."""
        if column := self.find_column(name):
            return column
        table = next(iter(self.tables.values()))
        return table._replace(columns=self.id_columns[:1] + self.columns).get_column(name, toml_key)

    def get_separator(self, column: TableColumn) -> str | None:
        """Return the field separator of the file that contains `column`."""
        return next(table.separator for table in self.tables.values() if table.path == column.path)


class _SortedTable(NamedTuple):
    table: TableFile  # without `id_column`
    id_column: TableColumn | None
    ids: pa.Array
    row_indices: np.ndarray  # of each id's first row


def has_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_NAME_PATTERN.search(name))


def join_node_tables(tables: dict[str, TableFile], description: DatasetDescription) -> NodeTable:
    """Join `tables` on their id columns. In a table without one, row i has the id i."""
    names = description.columns
    fitted_names = description.get_fitted_names("id") if names.id == "id" else []
    id_columns = {
        file_role: next(filter(None, map(table.find_column, fitted_names)), None)
        or _find_id_column(table, file_role, names)
        for file_role, table in tables.items()
    }
    if names.id not in ("id", False) and not any(id_columns.values()):
        next(iter(tables.values())).get_column(str(names.id), "id")  # raises
    if names.id is not False and not any(id_columns.values()):
        id_columns = {file_role: table.index_column for file_role, table in tables.items()}
    if fitted_names and not any(id_columns.values()):
        next(iter(tables.values())).get_column(fitted_names[0] or "id", "id")  # raises
    sorted_tables = {
        file_role: _sort_table(table, id_columns[file_role], names)
        for file_role, table in tables.items()
    }
    ids = _merge_ids(list(sorted_tables.values()))
    joined_tables, joined_id_columns, duplicate_row_count = {}, [], 0
    notes = [
        note
        for file_role, table in tables.items()
        for note in table.notes
        if not (table.index_column is id_columns[file_role] and note.startswith("Column 1 "))
    ]
    for file_role, (table, id_column, table_ids, row_indices) in sorted_tables.items():
        if id_column is None:
            row_indices = _align_by_row(table, ids, id_columns)
        else:
            duplicate_row_count += int((~find_empty_rows([id_column])).sum()) - len(row_indices)
            if not table_ids.equals(ids):
                indices = pc.index_in(ids, table_ids.cast(ids.type)).fill_null(-1).to_numpy()
                row_indices = np.where(indices < 0, -1, row_indices[indices])
            if missing_count := len(ids) - len(table_ids):
                notes.append(f"{missing_count:,} nodes have no row in {table.path.name}.")
            joined_id_columns.append(_take_rows(id_column, row_indices))
        columns = [_take_rows(column, row_indices) for column in table.columns]
        joined_tables[file_role] = table._replace(columns=columns)
    return NodeTable(joined_tables, ids, joined_id_columns, duplicate_row_count, notes)


def _find_id_column(table: TableFile, file_role: str, names: ColumnNames) -> TableColumn | None:
    """Select by name, then a first column such as `user_id`, or that of headerless pairs."""
    if names.id is False:
        return None
    for name in (names.id, *_DEFAULT_ID_NAMES):
        if column := table.find_column(name):
            return column if name == names.id or names.id == "id" else None
    if names.id != "id":
        return None
    first_column = table.columns[0]
    is_id_label_pair = file_role != "features" and not table.has_header and len(table.columns) == 2
    if is_id_label_pair or (len(table.columns) > 1 and has_identifier_name(first_column.name)):
        cells = first_column.to_text()
        cells = cells.filter(pc.not_equal(cells, ""))
        if pc.count_distinct(cells).as_py() >= 0.9 * len(cells):
            return first_column
    return None


def _sort_table(
    table: TableFile, id_column: TableColumn | None, names: ColumnNames
) -> _SortedTable:
    """Order the rows by id. Without ids, an empty row is a node unless it is trailing."""
    used_rows = np.flatnonzero(~find_empty_rows([*filter(None, [id_column]), *table.columns]))
    if id_column is None:
        row_indices = np.arange(used_rows[-1] + 1)
        return _SortedTable(table, None, pa.array(row_indices), row_indices)
    columns = [column for column in table.columns if column is not id_column]
    ignored_names = set(map(fold_text, names.ignore))
    value_columns = [column for column in columns if fold_text(column.name) not in ignored_names]
    ids, row_indices = _sort_ids(id_column, value_columns, used_rows)
    return _SortedTable(table._replace(columns=columns), id_column, ids, row_indices)


def _merge_ids(tables: list[_SortedTable]) -> pa.Array:
    """Return the sorted union of the ids of `tables`."""
    keyed_ids = [table.ids for table in tables if table.id_column]
    if not keyed_ids:
        return max((table.ids for table in tables), key=len)
    if len(keyed_ids) == 1:
        ids = keyed_ids[0]
        # A keyed table may cover only some rows of a table without ids.
        row_ids = max((table.ids for table in tables), key=len)
        is_subset = ids.type == row_ids.type and pc.all(pc.is_in(ids, row_ids)).as_py()
        return row_ids if is_subset else ids
    if len({ids.type for ids in keyed_ids}) > 1:
        keyed_ids = [ids.cast(pa.string()) for ids in keyed_ids]
    if not all(pc.any(pc.is_in(ids, keyed_ids[0])).as_py() for ids in keyed_ids[1:]):
        paths = " and ".join(str(table.table.path) for table in tables)
        raise InputError(f"{paths} have no id in common. Set `id` under [columns].")
    return pa.concat_arrays(keyed_ids).unique().sort()


def _align_by_row(
    table: TableFile, ids: pa.Array, id_columns: dict[str, TableColumn | None]
) -> np.ndarray:
    """Return the row of every id in a `table` without an id column."""
    row_indices = np.arange(len(ids))
    if not ids.equals(pa.array(row_indices)):
        id_column = next(filter(None, id_columns.values()))
        raise InputError(
            f"{table.path} has no id column, so its row i is node i, but {id_column.name!r} in "
            f"{id_column.path.name} holds other ids. Add the column or, to match all files by "
            "row, set `id = false` under [columns]."
        )
    is_empty = find_empty_rows(table.columns)
    if len(is_empty) < len(ids):
        raise InputError(f"{table.path} has {len(is_empty):,} data rows for {len(ids):,} nodes.")
    if not is_empty[len(ids) :].all():
        raise InputError(f"{table.path} has more data rows than the {len(ids):,} nodes.")
    return row_indices


def _take_rows(column: TableColumn, row_indices: np.ndarray) -> TableColumn:
    """Like `take_rows`, but the index -1 gives a missing value in row 0."""
    is_missing = row_indices < 0
    return replace(
        column,
        values=column.values.take(pa.array(row_indices, mask=is_missing)),
        row_numbers=np.where(is_missing, 0, column.row_numbers[row_indices]),
    )


def check_node_ids(
    nodes: NodeTable, sources: np.ndarray, targets: np.ndarray, description: DatasetDescription
) -> None:
    """Reject a row of totals, and row indices as ids if the edges may mean a column instead."""
    for id_column in nodes.id_columns:
        row_numbers = id_column.row_numbers
        last_node = int(row_numbers.argmax())
        last_id = fold_text(str(id_column.values[last_node])).rstrip(":")
        if last_id in _TOTALS_ROW_IDS and last_node not in sources and last_node not in targets:
            id_column.reject_cells(
                row_numbers == row_numbers[last_node], "looks like a row of totals. Remove it."
            )
    if nodes.id_columns or description.columns.id is False:
        return
    is_endpoint = np.zeros(len(nodes.ids), bool)
    is_endpoint[sources] = is_endpoint[targets] = True
    endpoints = np.flatnonzero(is_endpoint)
    for column in nodes.columns:
        is_nested = pa.types.is_nested(column.values.type)
        numbers = None if is_nested else cast_to_numbers(column.values)
        if numbers is None or not pa.types.is_integer(numbers.type):
            continue
        values = numbers.to_numpy()
        is_distinct = len(numbers.unique()) == len(values)
        if (
            is_distinct
            and np.isin(endpoints, values).all()
            and (values[endpoints] != endpoints).any()
        ):
            raise InputError(
                f"{column.path} has no id column, and the edges may hold row indices or values of "
                f"{column.name!r}. Set `id` under [columns] to that name, or to false for rows."
            )


def _sort_ids(
    id_column: TableColumn, value_columns: list[TableColumn], row_indices: np.ndarray
) -> tuple[pa.Array, np.ndarray]:
    """Return the sorted unique ids in `row_indices`, and the index of the first row of each.

    Rows with the same id must be equal in all `value_columns`.
    """
    id_column = id_column.take_rows(row_indices)
    text = id_column.to_text()
    id_column.reject_cells(to_mask(pc.equal(text, "")), "is not an id. Every data row needs one.")
    ids = _parse_ids(text).combine_chunks()
    order = pc.sort_indices(ids).to_numpy().astype(np.int64)  # a stable sort
    ids, order = ids.take(order), row_indices[order]
    is_duplicate = np.concatenate([[False], to_mask(pc.equal(ids[1:], ids[:-1]))])
    if is_duplicate.any():
        earlier_rows, later_rows = order[np.flatnonzero(is_duplicate) - 1], order[is_duplicate]
        duplicate_ids = ids.filter(is_duplicate)
        for column in value_columns:
            _reject_conflicts(
                column.take_rows(earlier_rows), column.take_rows(later_rows), duplicate_ids
            )
    return ids.filter(~is_duplicate), order[~is_duplicate]


def _reject_conflicts(earlier: TableColumn, later: TableColumn, ids: pa.Array) -> None:
    differs = to_mask(pc.not_equal(earlier.to_text(), later.to_text()))
    index = int(differs.argmax())
    later.reject_cells(
        differs & (later.row_numbers == later.row_numbers[index]),
        f"conflicts with row {earlier.row_numbers[index]}, which has the same id, "
        f"{ids[index].as_py()}.",
    )


def _parse_ids(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert `text` to int64 if that is lossless: no leading zeros and no overflow."""
    if not pc.all(pc.match_substring_regex(text, _INTEGER_PATTERN)).as_py():
        return text
    text = _strip_zero_fraction(text)
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        return text


def _strip_zero_fraction(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace "12.0" with "12", for ids that were saved from a float column."""
    return pc.replace_substring_regex(text, _INTEGER_PATTERN, r"\1")


def find_node_indices(column: TableColumn, ids: pa.Array) -> np.ndarray:
    """Return the index in the sorted `ids` of each cell of `column`, or -1 if absent."""
    if pa.types.is_integer(ids.type):
        numbers = cast_to_numbers(column.values)
        if numbers is not None and pa.types.is_integer(numbers.type):
            return _find_integer_ids(numbers, ids)
        ids = ids.cast(pa.string())
    text = column.to_text()
    indices = pc.index_in(text, ids)
    if indices.null_count:
        indices = pc.coalesce(indices, pc.index_in(_strip_zero_fraction(text), ids))
    return indices.fill_null(-1).to_numpy()


def _find_integer_ids(numbers: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    first_id, last_id = ids[0].as_py(), ids[-1].as_py()
    if last_id - first_id != len(ids) - 1 or numbers.null_count:
        return pc.index_in(numbers, ids).fill_null(-1).to_numpy()
    # Consecutive ids need no hash table, whose random accesses dominate the loading time.
    values = numbers.to_numpy()
    indices = (values - first_id).astype(np.int32)
    indices[(values < first_id) | (values > last_id)] = -1
    return indices
