"""Tables of any file format as columns that keep their path and row numbers for errors."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data.description import TableFormat
from ld2bench.data.discovery import WORKBOOK_SUFFIXES, get_format_suffix
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables import typed
from ld2bench.data.readers.tables.delimited import HEAD_LINE_COUNT, DelimitedText
from ld2bench.data.readers.tables.spreadsheets import read_worksheet
from ld2bench.errors import InputError, make_unknown_name_error

_TYPED_READERS = {
    ".parquet": typed.read_parquet,
    ".json": typed.read_json,
    ".npy": typed.read_npy,
    ".mtx": typed.read_matrix_market,
}
# The default notation of numpy.savetxt, for integers too.
_SCIENTIFIC_PATTERN = re.compile(r"-?\d(\.\d+)?e[+-]\d+|nan", re.IGNORECASE)
# The column names that pandas and R give to a saved row index.
_INDEX_NAME_PATTERN = re.compile(r"|unnamed: \d+|__index_level_\d+__", re.IGNORECASE)


def to_mask(condition: Any) -> np.ndarray:
    """Convert an Arrow boolean array to NumPy, with False for null."""
    return np.asarray(condition.fill_null(False))


@dataclass(frozen=True, eq=False)  # compared by identity, since names may repeat
class TableColumn:
    path: Path
    name: str
    values: pa.ChunkedArray  # strings from a text file; any type from a typed source
    row_numbers: np.ndarray  # 1-based, as in a spreadsheet

    def take_rows(self, indices: np.ndarray) -> "TableColumn":
        return replace(
            self, values=self.values.take(indices), row_numbers=self.row_numbers[indices]
        )

    def to_text(self) -> pa.ChunkedArray:
        """Return the cells as trimmed strings in Unicode NFC, with "" for null."""
        if pa.types.is_nested(self.values.type):
            return pa.chunked_array([[str(cell) for cell in self.values.to_pylist()]], pa.string())
        text = _narrow_floats(self.values).cast(pa.string())
        text = pc.utf8_trim_whitespace(text.fill_null(""))
        if pc.any(pc.starts_with(text, '"')).as_py():  # Arrow keeps quotes after a space: 1, "a"
            text = pc.replace_substring_regex(text, r'^"([^"]*)"$', r"\1")
        if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            return text
        return pa.chunked_array([[unicodedata.normalize("NFC", cell) for cell in text.to_pylist()]])

    def reject_cells(self, is_invalid: np.ndarray, reason: str) -> None:
        """Raise InputError for the first cell, in file order, where `is_invalid` is True."""
        if not is_invalid.any():
            return
        indices = np.flatnonzero(is_invalid)
        index = int(indices[self.row_numbers[indices].argmin()])
        cell = self.values[index].as_py()
        cell_text = "the empty cell" if cell in (None, "") else repr(str(cell)[:60])
        location = f"{self.path}, row {self.row_numbers[index]}, column {self.name!r}"
        raise InputError(f"{location}: {cell_text} {reason}")


class TableFile(NamedTuple):
    path: Path
    columns: list[TableColumn]
    separator: str | None  # None unless the source is delimited text
    has_header: bool
    notes: list[str]
    index_column: TableColumn | None = None  # a saved row index, which is not in `columns`

    def find_column(self, name: str) -> TableColumn | None:
        """Return the column called `name`. An exact match precedes a case-insensitive one."""
        matches = [column for column in self.columns if column.name == name] or [
            column for column in self.columns if fold_text(column.name) == fold_text(name)
        ]
        if len(matches) > 1:
            raise InputError(f"{self.path} has {len(matches)} columns named {name!r}.")
        return matches[0] if matches else None

    def get_column(self, name: str, toml_key: str) -> TableColumn:
        """Return the column called `name`, or raise an InputError that suggests `toml_key`."""
        if column := self.find_column(name):
            return column
        choices = [column.name for column in self.columns[:30]]
        raise InputError(
            f"{self.path}: {make_unknown_name_error('column', name, choices)} "
            f"To use another, set `{toml_key}` under [columns] in a TOML description."
        )


class TableStart(NamedTuple):
    """The first row of a text file below any titles and comments."""

    row_index: int
    has_header: bool  # whether that row is the header


# Called with the cells of the first rows of a text file.
StartFinder = Callable[[list[list[str]]], TableStart]


class TextRows(NamedTuple):
    """Rows of equal width that are already in memory, with the interface of `DelimitedText`."""

    path: Path
    rows: list[list[str]]
    separator: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def head_rows(self) -> list[list[str]]:
        return self.rows[:HEAD_LINE_COUNT]

    @property
    def modal_width(self) -> int:
        return len(self.rows[0])

    def read_body(self, skip_count: int, width: int) -> tuple[pa.Table, np.ndarray]:
        columns = [pa.array(cells) for cells in zip(*self.rows[skip_count:], strict=True)]
        table = pa.table(columns, names=[str(index) for index in range(width)])
        return table, np.arange(skip_count, len(self.rows)) + 1


# A table whose header is not yet located.
type TextSource = DelimitedText | TextRows


def read_table(
    path: Path, text_format: TableFormat, find_start: StartFinder, keep_empty_rows: bool = False
) -> TableFile:
    """Read a table of any format, without its unnamed and row-index columns."""
    return parse_table(open_table(path, text_format), text_format, find_start, keep_empty_rows)


def open_table(path: Path, text_format: TableFormat) -> TextSource | TableFile:
    """Read a typed file, or the first rows of a text file or worksheet."""
    with _translate_errors(path, text_format):
        if path.parent.suffix.lower() in WORKBOOK_SUFFIXES and path.parent.is_file():
            return TextRows(path, read_worksheet(path))
        if read_columns := _TYPED_READERS.get(get_format_suffix(path)):
            return _build_typed_table(path, read_columns(path))
        return DelimitedText(path, text_format)


def parse_table(
    source: TextSource | TableFile,
    text_format: TableFormat,
    find_start: StartFinder,
    keep_empty_rows: bool = False,
) -> TableFile:
    """Complete `read_table` for a result of `open_table`."""
    if not isinstance(source, TableFile):
        with _translate_errors(source.path, text_format):
            source = _parse_text(source, find_start(source.head_rows))
    return _remove_padding(source, keep_empty_rows)


def convert_frame(frame: pd.DataFrame, name: str) -> TableFile:
    """Convert `frame`, which messages call `name`. A named index becomes a column."""
    table = _build_typed_table(Path(name), typed.convert_series(frame))
    return _remove_padding(table, keep_empty_rows=True)


@contextmanager
def _translate_errors(path: Path, text_format: TableFormat) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is also an ArrowException, but the file is not at fault
        raise
    except (UnicodeError, pa.ArrowException, csv.Error, OSError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise InputError(
                f"{path} is not {text_format.encoding} text. Save it as UTF-8, or set `encoding` "
                'under [format] in a TOML description, such as "cp1252" or "utf-16".'
            ) from None
        raise InputError(f"Cannot read {path}: {error}") from None


def _remove_padding(table: TableFile, keep_empty_rows: bool) -> TableFile:
    """Remove the columns without a name and, unless `keep_empty_rows`, the empty rows."""
    columns, index_column, notes = [], None, list(table.notes)
    for column_number, column in enumerate(table.columns, 1):
        is_unnamed = _INDEX_NAME_PATTERN.fullmatch(column.name)
        if (is_unnamed or not table.has_header) and _is_empty(column):
            continue
        if not is_unnamed:
            columns.append(column)
            continue
        notes.append(f"Column {column_number} of {table.path.name} has no name and is ignored.")
        if index_column is None and (column.name or not columns):
            index_column = column
    is_empty = find_empty_rows(columns) if columns else np.ones(0, bool)
    if is_empty.all():
        raise InputError(f"{table.path} has no rows of data.")
    if index_column and is_empty.any():  # a node may have an id and no values
        is_empty &= find_empty_rows([index_column])
    if is_empty.any() and not keep_empty_rows:
        indices = np.flatnonzero(~is_empty)
        row_numbers = columns[0].row_numbers[indices]
        columns = [
            replace(column, values=column.values.filter(~is_empty), row_numbers=row_numbers)
            for column in columns
        ]
        index_column = index_column and index_column.take_rows(indices)
    return table._replace(columns=columns, notes=notes, index_column=index_column)


def _is_empty(column: TableColumn) -> bool:
    first_row = replace(column, values=column.values[:1], row_numbers=column.row_numbers[:1])
    return bool(find_empty_rows([first_row]).all() and find_empty_rows([column]).all())


def find_empty_rows(columns: Sequence[TableColumn]) -> np.ndarray:
    """Return a mask of the rows that are blank or null in all `columns`."""
    is_empty = np.ones(len(columns[0].row_numbers), bool)
    for column in columns:
        if pa.types.is_string(column.values.type):
            has_length = pc.greater(pc.binary_length(column.values), 0)
            is_empty &= ~to_mask(pc.and_not(has_length, pc.utf8_is_space(column.values)))
        else:
            is_empty &= to_mask(column.values.is_null())
        if not is_empty.any():
            break
    return is_empty


def find_first_full_row(head: list[list[str]]) -> int:
    """Return the index of the first row of `head` that is not a title or a comment.

    That row has at least two non-empty cells, and at most one cell fewer than the modal width.
    """
    row_indices = [index for index, row in enumerate(head) if sum(map(bool, row)) > 1]
    widths = [len(head[index]) for index in row_indices]
    modal_width = max(set(widths), key=widths.count, default=0)
    return next((index for index in row_indices if len(head[index]) >= modal_width - 1), 0)


def _build_typed_table(path: Path, source: typed.TypedColumns) -> TableFile:
    names = source.names or [str(index + 1) for index in range(len(source.values))]
    row_numbers = np.arange(1, len(source.values[0]) + 1) if source.values else np.arange(0)
    columns = []
    for name, values in zip(names, source.values, strict=True):
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if pa.types.is_large_string(values.type) or pa.types.is_null(values.type):
            values = values.cast(pa.string())
        if isinstance(values, pa.Array):
            values = pa.chunked_array([values])
        columns.append(TableColumn(path, name.strip(), values, row_numbers))
    return TableFile(path, columns, None, source.names is not None, list(source.notes))


def _parse_text(source: TextSource, start: TableStart) -> TableFile:
    path, width = source.path, source.modal_width
    if start.has_header:
        names, skip_count = source.head_rows[start.row_index], start.row_index + 1
    else:
        names, skip_count = [str(index + 1) for index in range(width)], start.row_index
    if skip_count == len(source.head_rows):
        raise InputError(f"{path} has no rows of data.")
    header_width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    width = max(width, header_width)

    table, row_numbers = source.read_body(skip_count, width)
    for index in range(len(names), width):
        extra_column = TableColumn(path, str(index + 1), table.column(index), row_numbers)
        extra_column.reject_cells(
            ~find_empty_rows([extra_column]), f"is beyond the header's {len(names)} columns."
        )
    columns = [
        TableColumn(path, name, _parse_scientific(values), row_numbers)
        for name, values in zip(names, table.columns, strict=False)
    ]
    return TableFile(path, columns, source.separator, start.has_header, list(source.notes))


def _parse_scientific(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse a column in scientific notation, so that its ids and classes become integers."""
    cells = text[:HEAD_LINE_COUNT].to_pylist()
    if set(cells) <= {"nan", ""} or not all(
        map(_SCIENTIFIC_PATTERN.fullmatch, filter(None, cells))
    ):
        return text
    try:
        is_missing = pc.is_in(text, pa.array(["nan", ""]))
        return _narrow_floats(pc.if_else(is_missing, None, text).cast(pa.float64()))
    except pa.ArrowInvalid:
        return text


def _narrow_floats(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast floats to int64 if all are integers. Arrow would format a large one as 1e+11."""
    if pa.types.is_floating(values.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(pa.int64())
    return values
