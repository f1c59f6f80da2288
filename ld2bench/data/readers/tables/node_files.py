"""The files of node tables, and the detection of their headers."""

from functools import partial
from pathlib import Path

import pyarrow as pa

from ld2bench.data.description import DatasetDescription
from ld2bench.data.discovery import get_format_suffix
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables.files import (
    TableFile,
    TableStart,
    find_first_full_row,
    read_table,
)
from ld2bench.data.readers.tables.nodes import NodeTable, join_node_tables
from ld2bench.data.readers.tables.parsing import are_numbers
from ld2bench.errors import InputError

_FILE_ROLES: list[str] = ["nodes", "features", "labels"]


def read_node_tables(paths: dict[str, Path], description: DatasetDescription) -> NodeTable:
    """Read and join the `nodes`, `features` and `labels` files that `paths` contains."""
    required_file_roles = _FILE_ROLES if description.fitted_encoding else ["nodes", "labels"]
    if paths.keys().isdisjoint(required_file_roles):
        raise InputError(f"{description.name}: [files] must have nodes or labels.")
    tables = {
        file_role: _read_node_table(paths[file_role], file_role, description)
        for file_role in _FILE_ROLES
        if file_role in paths
    }
    return join_node_tables(tables, description)


def _read_node_table(path: Path, file_role: str, description: DatasetDescription) -> TableFile:
    # pandas writes its default header, 0,1,2..., mostly to .csv and .tsv files.
    may_be_pandas = get_format_suffix(path) in (".csv", ".tsv")
    find_start = partial(
        _find_start, file_role=file_role, description=description, may_be_pandas=may_be_pandas
    )
    table = read_table(path, description.format, find_start, keep_empty_rows=True)
    is_text = all(pa.types.is_string(column.values.type) for column in table.columns)
    if description.format.header is not None or not is_text:
        return table
    if not table.has_header:
        table.notes.append(f"{path.name} has no header, so its first row is read as a node.")
    elif are_numbers([column.name for column in table.columns]) and not table.index_column:
        raise InputError(
            f"{path} starts with numbers, which may be a header or a node. "
            "Set `header` under [format] to true or false."
        )
    return table


def _find_start(
    head: list[list[str]], file_role: str, description: DatasetDescription, may_be_pandas: bool
) -> TableStart:
    """Find the header by its id and label names, or else the first row below any titles."""
    names, has_header = description.columns, description.format.header
    label_names = [names.label] if isinstance(names.label, str) else names.label
    listed_names = set(map(fold_text, [names.id or "id", *label_names, "node_id", "class"]))
    if encoding := description.fitted_encoding:
        fitted_names = [*description.get_fitted_names("id"), *encoding.source.node_column_names]
        # A table without a header has numbers as names.
        listed_names |= {fold_text(name) for name in fitted_names if name and not name.isdigit()}
    match_counts = [len(listed_names.intersection(map(fold_text, row))) for row in head]
    if has_header is not False and max(match_counts) > 1:
        return TableStart(match_counts.index(max(match_counts)), has_header=True)
    # A table of one column has no title, and its empty rows are nodes.
    row_index = find_first_full_row(head) if file_role == "nodes" else 0
    if has_header is not None:
        return TableStart(row_index, has_header)
    row = head[row_index]
    if match_counts[row_index] or not row:
        return TableStart(row_index, has_header=bool(row))
    if are_numbers(row):
        is_default_header = row == list(map(str, range(len(row))))
        return TableStart(row_index, has_header=may_be_pandas and is_default_header)
    # A class recurs in its column, and a column name does not.
    is_class = any(other_row[-1:] == row[-1:] for other_row in head[row_index + 1 :])
    is_label_row = file_role != "features" and len(row) <= 2 and all(row) and is_class
    return TableStart(row_index, has_header=not is_label_row)
