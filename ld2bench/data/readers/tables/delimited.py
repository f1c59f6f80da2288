"""Delimited text: detection of the separator, and parsing with Arrow."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ld2bench.data.description import TableFormat
from ld2bench.errors import InputError

HEAD_LINE_COUNT = 100  # the lines in which the header and the separator are detected
COMMENT_PATTERN = re.compile(r"[#%]+(\s+|$)")
_SEPARATORS = "\t;,|"  # in order of precedence for ties
_MAX_ROW_BYTES = 1 << 24
_QUOTED_HINT = "set `quoted` under [format] in a TOML description"


class _Head(NamedTuple):
    """The first rows of a text file, split in one candidate dialect."""

    separator: str
    is_aligned: bool  # whether a run of spaces and tabs is one separator
    rows: list[list[str]]
    end_lines: list[int]  # the number of the last line of each row
    modal_width: int
    score: int  # the number of lines in rows of `modal_width`
    is_uniform: bool  # whether only leading rows have another width


@dataclass
class DelimitedText:
    """A text file whose first rows are split into cells, and whose body is parsed on demand."""

    path: Path
    text_format: TableFormat
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The limit is process-wide, and defaults to 128 KiB.
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
        self.head_lines = self._read_head_lines()
        self._head = _detect_dialect(self.head_lines, self.text_format)
        self.separator: str | None = self._head.separator
        self.head_rows = self._head.rows
        self.modal_width = self._head.modal_width

    def read_body(self, skip_count: int, width: int) -> tuple[pa.Table, np.ndarray]:
        """Read `width` string columns below the first `skip_count` rows, with their row numbers."""
        if self.text_format.quoted is False:
            return self._parse_rows(skip_count, width, is_quoted=False)
        try:
            table, row_numbers = self._parse_rows(skip_count, width, is_quoted=True)
        except (InputError, pa.ArrowInvalid):
            if (row_number := self._find_unclosed_quote(skip_count, width)) is None:
                raise
        else:
            # Arrow accepts an unclosed quote, and puts the following rows into its cell.
            if not any(map(_has_line_break, table.columns)):
                return table, row_numbers
            if (row_number := self._find_unclosed_quote(skip_count, width)) is None:
                return table, row_numbers
        # Plain TSV has no quoting, so a quote in it may be an ordinary character.
        if self.separator != "\t" or self.text_format.quoted:
            raise InputError(
                f'{self.path}, row {row_number}: a quote (") is not closed. Close it or, to read '
                f"quotes as ordinary characters, {_QUOTED_HINT} to false."
            )
        self.notes.append(
            f"Row {row_number} of {self.path.name} has an unclosed quote, so quotes in that file "
            "are read as ordinary characters."
        )
        return self._parse_rows(skip_count, width, is_quoted=False)

    def _open_bytes(self) -> pa.NativeFile:
        is_compressed = self.path.suffix.lower() == ".gz"
        return pa.input_stream(self.path, compression="gzip" if is_compressed else None)

    def open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open_bytes(), self.text_format.encoding)

    def _read_head_lines(self) -> list[str]:
        with self.open_text() as file:
            lines = [file.readline(_MAX_ROW_BYTES) for _ in range(HEAD_LINE_COUNT)]
        if max(map(len, lines)) == _MAX_ROW_BYTES:
            raise InputError(f"{self.path} has a line over the limit of 16 MiB.")
        lines = [line.lstrip("\ufeff") for line in lines if line]
        if not "".join(lines).strip():
            raise InputError(f"{self.path} is empty.")
        return lines

    def _get_line_count(self, row_count: int) -> int:
        return self._head.end_lines[row_count - 1] if row_count else 0

    def _parse_rows(
        self, skip_count: int, width: int, is_quoted: bool
    ) -> tuple[pa.Table, np.ndarray]:
        separator, skip_line_count = self._head.separator, self._get_line_count(skip_count)
        skipped_indices, ragged_rows = [], []

        def handle_invalid_row(row: Any) -> str:
            if row.text.replace(separator, "").strip() and not COMMENT_PATTERN.match(row.text):
                ragged_rows.append(row)
                return "error"
            skipped_indices.append(row.number - skip_line_count - 1)
            return "skip"

        if self._head.is_aligned:
            with self.open_text() as file:
                stream = pa.BufferReader(_collapse_whitespace(file.read()).encode())
            encoding = "utf-8"
        else:
            stream, encoding = self._open_bytes(), self.text_format.encoding
        column_names = [str(index) for index in range(width)]
        try:
            table = arrow_csv.read_csv(
                stream,
                arrow_csv.ReadOptions(
                    use_threads=False,  # Arrow reports row numbers only when single-threaded
                    block_size=_MAX_ROW_BYTES,
                    skip_rows=skip_line_count,
                    column_names=column_names,
                    encoding=encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    quote_char='"' if is_quoted else False,
                    newlines_in_values=is_quoted,
                    ignore_empty_lines=False,
                    invalid_row_handler=handle_invalid_row,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
            )
        except pa.ArrowInvalid:
            if not ragged_rows:
                raise
            if separator == " " and not self._head.is_aligned:  # padding may start below the head
                self._head = self._head._replace(is_aligned=True)
                return self._parse_rows(skip_count, width, is_quoted)
            row = ragged_rows[0]
            raise InputError(
                f"{self.path}, row {row.number - skip_line_count + skip_count}: {row.text[:60]!r} "
                f"has {row.actual_columns} cells separated by {separator!r}; expected {width}."
            ) from None
        row_numbers = np.arange(skip_count + 1, skip_count + 1 + len(table) + len(skipped_indices))
        return table, np.delete(row_numbers, skipped_indices) if skipped_indices else row_numbers

    def _find_unclosed_quote(self, skip_count: int, width: int) -> int | None:
        """Return the number of the first row with a quote that is not closed in valid CSV."""
        separator = self._head.separator
        with self.open_text() as file:
            lines = islice(file, self._get_line_count(skip_count), None)
            if self._head.is_aligned:
                lines = map(_collapse_whitespace, lines)  # type: ignore[assignment]
            reader = csv.reader(lines, delimiter=separator, strict=True)
            row_number = skip_count
            while True:
                row_number, start_line = row_number + 1, reader.line_num + 1
                try:
                    row = next(reader)
                except StopIteration:
                    return None
                except csv.Error as error:
                    # Text after a closing quote loses no row if it is on the same line.
                    if reader.line_num > start_line or "end of data" in str(error):
                        return row_number
                    continue
                is_multiline = reader.line_num > start_line
                if is_multiline and not self.text_format.quoted:
                    self._reject_enclosed_rows(row, row_number, width)

    def _reject_enclosed_rows(self, row: list[str], row_number: int, width: int) -> None:
        """Raise if the lines of a cell in `row` may be rows between two stray quotes."""
        separator = self._head.separator
        for column_index, cell in enumerate(row):
            counts = [line.count(separator) for line in cell.split("\n")[1:]]
            # Prose contains commas, so one further line is evidence only with a tab.
            if len(counts) < (1 if separator == "\t" else 2):
                continue
            if width > 1 and counts == [width - 1] * (len(counts) - 1) + [column_index]:
                raise InputError(
                    f"{self.path}, row {row_number}: a quoted cell encloses lines that look like "
                    f"rows. To read them as rows, {_QUOTED_HINT} to false; as one cell, to true."
                )


def _has_line_break(values: pa.ChunkedArray) -> bool:
    # A search of the character buffers is much faster than one search for each cell.
    buffers = (chunk.buffers()[2].to_pybytes() for chunk in values.chunks if len(chunk))
    return any(b"\n" in buffer or b"\r" in buffer for buffer in buffers)


def _collapse_whitespace(text: str) -> str:
    """Replace each run of spaces and tabs with one space, and trim each line."""
    text = text.replace("\t", " ")
    while "  " in text:  # several times faster than a regular expression
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _detect_dialect(lines: list[str], text_format: TableFormat) -> _Head:
    """Split `lines` in the dialect that puts the most lines in rows of equal width."""

    def select_head(dialects: list[tuple[str, bool]]) -> _Head:
        heads = (_split_lines(lines, *dialect, text_format.quoted) for dialect in dialects)
        return max(heads, key=lambda head: head.score)

    if text_format.separator not in (None, " "):
        return select_head([(text_format.separator, False)])
    # Collapsing whitespace copies the file, so it is a candidate only if it changes the head.
    has_padding = any(_collapse_whitespace(line) != line for line in lines)
    spaced = select_head([(" ", has_padding), (" ", False)])
    if text_format.separator:
        return spaced
    delimited = select_head([(separator, False) for separator in _SEPARATORS])
    # At equal widths, the extra lines of `spaced` are titles that have as many words.
    if delimited.is_uniform and delimited.modal_width == spaced.modal_width:
        return delimited
    return spaced if spaced.score > delimited.score else delimited


def _split_lines(lines: list[str], separator: str, is_aligned: bool, quoted: bool | None) -> _Head:
    if is_aligned:
        lines = [_collapse_whitespace(line) for line in lines]
    quoting: Any = csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting)
    rows: list[list[str]] = []
    end_lines, widths, line_counts = [0], [], []
    for row in reader:
        rows.append([cell.strip().strip('"') for cell in row])
        if any(rows[-1]) and not COMMENT_PATTERN.match(lines[end_lines[-1]]):
            widths.append(len(row))
            line_counts.append(reader.line_num - end_lines[-1])
        end_lines.append(reader.line_num)
    if len(lines) == HEAD_LINE_COUNT and len(widths) > 1 and line_counts[-1] > 1:
        widths[-1] = widths[-2]  # the head may end inside this row
    width_counts = Counter(widths or [1])
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width))
    is_modal = [width == modal_width > 1 for width in widths]
    score = sum(
        count for count, is_counted in zip(line_counts, is_modal, strict=True) if is_counted
    )
    is_uniform = is_modal == sorted(is_modal)
    _uncomment_header(rows, modal_width)
    return _Head(separator, is_aligned, rows, end_lines[1:], modal_width, score, is_uniform)


def _uncomment_header(rows: list[list[str]], width: int) -> None:
    """Remove the comment marker from a header above numbers, as `numpy.savetxt` writes it."""
    is_comment = [bool(row and COMMENT_PATTERN.match(row[0])) for row in rows]
    index = is_comment.index(False) if False in is_comment else 0
    if index == 0 or not _has_number(rows[index]):
        return
    first_cell, *names = rows[index - 1]
    if first_name := COMMENT_PATTERN.sub("", first_cell, count=1):
        names.insert(0, first_name)
    if len(names) == width and not _has_number(names):
        rows[index - 1] = names


def _has_number(cells: list[str]) -> bool:
    is_number = pc.match_substring_regex(pa.array(cells, pa.string()), r"^-?\d[\d.e+-]*$")
    return bool(pc.any(is_number).as_py())
