"""The layout of an edge file: a list with or without a header, two rows, or an adjacency matrix."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.discovery import get_format_suffix
from ld2bench.data.readers.tables.delimited import COMMENT_PATTERN, DelimitedText
from ld2bench.data.readers.tables.endpoints import (
    MAX_EDGE_LIST_WIDTH,
    EdgeTable,
    find_endpoint_pairs,
    select_endpoints,
)
from ld2bench.data.readers.tables.files import (
    TableColumn,
    TableFile,
    TableStart,
    TextRows,
    TextSource,
    convert_frame,
    find_first_full_row,
    open_table,
    parse_table,
    to_mask,
)
from ld2bench.data.readers.tables.nodes import find_node_indices
from ld2bench.data.readers.tables.parsing import are_numbers, parse_numeric_column
from ld2bench.data.readers.tables.typed import load_matrix_market
from ld2bench.errors import InputError

__all__ = ["EdgeTable", "read_edge_table", "select_endpoints"]

_NUMPY_SCALAR_PATTERN = re.compile(r"np\.\w+\(([^()]*)\)")


def read_edge_table(path: Path, ids: pa.Array, description: DatasetDescription) -> EdgeTable:
    """Read the edges at `path` as one row for each edge. `ids` are the sorted node ids."""
    if get_format_suffix(path) == ".mtx":
        matrix = load_matrix_market(path)
        if matrix.shape != (len(ids), len(ids)):
            raise InputError(
                f"{path} must have shape {(len(ids), len(ids))}, one row and one column for each "
                f"node; got {matrix.shape}."
            )
        _require_consecutive_ids(path, ids)
        return _convert_adjacency(path, matrix, ids, ids)

    source = open_table(path, description.format)
    if isinstance(source, DelimitedText) and _has_attribute_dictionaries(source):
        return select_endpoints(_read_networkx_edge_list(source), description, ids)
    if not isinstance(source, TableFile) and _has_two_row_layout(source, ids, description):
        source = _transpose_rows(source)
    table = parse_table(
        source, description.format, lambda head: _find_start(head, ids, description)
    )
    if not description.columns.source and (edges := _read_adjacency(table, ids, description)):
        return edges
    edges = select_endpoints(table, description, ids)
    if not isinstance(source, TableFile) and not table.has_header:
        _check_first_row(edges, description)
    return edges


def _find_ids(cells: list[str], ids: pa.Array) -> np.ndarray:
    """Return the index in `ids` of each of `cells`, or -1."""
    column = TableColumn(Path(), "", pa.chunked_array([cells], pa.string()), np.arange(len(cells)))
    return find_node_indices(column, ids)


def _lists_all_nodes(cells: list[str], ids: pa.Array) -> bool:
    if len(cells) != len(ids):
        return False
    return np.array_equal(np.sort(_find_ids(cells, ids)), np.arange(len(ids)))


def _is_pandas_header(row: list[str]) -> bool:
    return row == [str(index) for index in range(len(row))]


def _find_start(
    head: list[list[str]], ids: pa.Array, description: DatasetDescription
) -> TableStart:
    """Find the header or the first edge in `head`, below any titles and comments."""

    def is_edge(row: list[str]) -> bool:
        cells = [cell for cell in row if cell][:2]
        return len(cells) == 2 and (are_numbers(cells) or bool((_find_ids(cells, ids) >= 0).any()))

    def is_comment(row: list[str]) -> bool:
        return bool(row and COMMENT_PATTERN.match(row[0]) and _find_ids(row[:1], ids)[0] < 0)

    def is_header(row: list[str]) -> bool:
        if len(ids) > MAX_EDGE_LIST_WIDTH and _lists_all_nodes(row[-len(ids) :], ids):
            return True  # of an adjacency matrix
        if len(row) > 2 and not row[0] and _is_pandas_header(row[1:]):
            return not all(other_row[:1] == [""] for other_row in head)
        # Node ids such as "user1" and "user2" have the form of column names.
        return any(
            (_find_ids([row[source], row[target]], ids) < 0).any() or not row[source][-1].isdigit()
            for source, target in find_endpoint_pairs(row, description.columns)
        )

    has_header = description.format.header
    # The first cell of a header may be "#", for a column of row numbers.
    head = [[] if is_comment(row) and not _has_row_numbers(row, head) else row for row in head]
    for row_index, row in enumerate(head):
        if has_header is not False and is_header(row):
            return TableStart(row_index, has_header=True)
        if is_edge(row):
            break
    row_index = find_first_full_row(head)
    if has_header is None:
        has_header = not is_edge(head[row_index])
    return TableStart(row_index, has_header)


def _has_row_numbers(row: list[str], head: list[list[str]]) -> bool:
    return row[0] == "#" and len(row) == len(head[-1]) > 2 and not are_numbers(row[1:2])


def _check_first_row(edges: EdgeTable, description: DatasetDescription) -> None:
    """Note that the first row is an edge, or raise if it may be the default header of pandas."""
    table = edges.table
    if description.format.header is not None:
        return
    first_row = [str(column.values[0].as_py()).strip() for column in table.columns]
    # pandas writes its header on the first line, and rarely with spaces as the separator.
    may_be_header = table.separator != " " and edges.source_column.row_numbers[0] == 1
    if may_be_header and _is_pandas_header(first_row) and not _repeats_first_edge(edges):
        raise InputError(
            f"{table.path}, row 1: {','.join(first_row)!r} may be an edge or the default "
            "header of pandas. Set `header` under [format] in a TOML description "
            "(format.header) to false or true, or add the header source,target."
        )
    edges.notes.append(
        f"{table.path.name} has no header, so its first row is read as an edge. "
        "To change that, set `format.header`."
    )


def _repeats_first_edge(edges: EdgeTable) -> bool:
    """Return whether the first row recurs, so that the graph is the same without it."""
    sources, targets = edges.source_column.values, edges.target_column.values
    is_equal = pc.and_(pc.equal(sources, sources[0]), pc.equal(targets, targets[0]))
    return len(edges.table.columns) == 2 and to_mask(is_equal).sum() > 1


def _has_attribute_dictionaries(source: DelimitedText) -> bool:
    """Return whether the rows are `0 1 {'weight': 2}`, as `networkx.write_edgelist` writes them."""
    lines = (line for line in source.head_lines if line.strip() and not COMMENT_PATTERN.match(line))
    return bool(re.fullmatch(r"\S*[^\s,;] \S+ \{.*\}", next(lines, "").strip()))


def _read_networkx_edge_list(source: DelimitedText) -> TableFile:
    # `networkx.read_edgelist` would lose the row numbers, and truncate a line at any "#".
    rows, row_numbers = [], []
    with source.open_text() as file:
        for row_number, line in enumerate(file, 1):
            if not line.strip() or COMMENT_PATTERN.match(line):
                continue
            try:
                source_id, target_id, text = line.split(maxsplit=2)
                # The repr of a NumPy scalar is not a literal.
                attributes = ast.literal_eval(_NUMPY_SCALAR_PATTERN.sub(r"\1", text))
                rows.append(attributes | {"source": source_id, "target": target_id})
            except (ValueError, SyntaxError, TypeError):
                raise InputError(
                    f"{source.path}, row {row_number}: {line.strip()[:60]!r} is not two node ids "
                    "and a dictionary."
                ) from None
            row_numbers.append(row_number)
    table = convert_frame(pd.DataFrame(rows), str(source.path))
    line_numbers = np.array(row_numbers)
    return table._replace(
        columns=[replace(column, row_numbers=line_numbers) for column in table.columns]
    )


def _has_two_row_layout(source: TextSource, ids: pa.Array, description: DatasetDescription) -> bool:
    """Return whether `source` is a row of sources above a row of targets, as in `edge_index`."""
    rows = list(filter(any, source.head_rows))
    if len(rows) == 3 and _is_pandas_header(rows[0][0 if rows[0][0] else 1 :]):
        rows = rows[1:]
    if len(rows) != 2 or not len(rows[0]) == len(rows[1]) > MAX_EDGE_LIST_WIDTH:
        return False
    samples = [row[1 : MAX_EDGE_LIST_WIDTH + 1] for row in rows]
    return not description.columns.source and all(
        are_numbers(cells) or (_find_ids(cells, ids) >= 0).all() for cells in samples
    )


def _transpose_rows(source: TextSource) -> TextRows:
    *headers, sources, targets = filter(any, source.head_rows)
    if headers and not headers[0][0]:  # the row index of pandas
        sources, targets = sources[1:], targets[1:]
    rows = [list(pair) for pair in zip(sources, targets, strict=True)]
    if are_numbers(rows[0]):
        rows.insert(0, ["source", "target"])
    note = f"{source.path.name} is read as a row of sources and a row of targets."
    return TextRows(source.path, rows, source.separator, (note,))


def _read_adjacency(
    table: TableFile, ids: pa.Array, description: DatasetDescription
) -> EdgeTable | None:
    """Convert `table` if it has one row and one column for each node, or else return None."""
    node_count, columns = len(ids), table.columns[-len(ids) :]
    if len(columns[0].row_numbers) != node_count or not 0 <= len(table.columns) - node_count <= 1:
        return None
    row_labels = table.columns[0] if len(table.columns) > node_count else table.index_column
    if table.has_header:
        names = [column.name for column in columns]
        if not _lists_all_nodes(names, ids):
            return None
        row_ids = column_ids = ids.take(_find_ids(names, ids))
        if row_labels:
            row_indices = find_node_indices(row_labels, ids)
            row_labels.reject_cells(row_indices < 0, "is not a node id, as the column names are.")
            row_ids = ids.take(row_indices)
    elif row_labels or not _may_be_adjacency(columns):
        return None
    else:
        _require_consecutive_ids(table.path, ids)
        row_ids = column_ids = ids
    weights = np.empty((node_count, node_count), np.float32, order="F")
    for index, column in enumerate(columns):
        numbers = parse_numeric_column(column, description.format, table.separator)
        if numbers is None:
            column.reject_cells(to_mask(pc.not_equal(column.to_text(), "")), "is not a number.")
        assert numbers is not None
        weights[:, index] = np.nan_to_num(numbers.values.cast(pa.float64(), safe=False).to_numpy())
    return _convert_adjacency(table.path, sparse.coo_array(weights), row_ids, column_ids)


def _may_be_adjacency(columns: list[TableColumn]) -> bool:
    """Return False for a square table that is as likely a short edge list."""
    if len(columns) > MAX_EDGE_LIST_WIDTH:
        return True
    cells = {cell for column in columns for cell in column.to_text().to_pylist()}
    return len(columns) > 2 and cells <= {"0", "1"}


def _require_consecutive_ids(path: Path, ids: pa.Array) -> None:
    """Raise unless the ids determine the order of the rows of a matrix."""
    if not pa.types.is_integer(ids.type) or ids[-1].as_py() - ids[0].as_py() != len(ids) - 1:
        raise InputError(
            f"{path} is an adjacency matrix without node ids, so the ids of the nodes must be "
            f"consecutive integers in its row order; got {ids[0]} to {ids[-1]} for {len(ids):,} "
            "nodes. Renumber the nodes, or save an edge list."
        )


def _convert_adjacency(
    path: Path, matrix: sparse.coo_array, row_ids: pa.Array, column_ids: pa.Array
) -> EdgeTable:
    values = {"source": row_ids.take(matrix.row), "target": column_ids.take(matrix.col)}
    if (matrix.data != 1).any():
        values["weight"] = pa.array(matrix.data)
    row_numbers = matrix.row + 1
    columns = [
        TableColumn(path, name, pa.chunked_array([cells]), row_numbers)
        for name, cells in values.items()
    ]
    table = TableFile(path, columns, separator=None, has_header=True, notes=[])
    note = f"{path.name} is read as an adjacency matrix."
    return EdgeTable(table, columns[0], columns[1], [note])
