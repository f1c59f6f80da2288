"""Properties of the text table reader, with Python's CSV writer as the oracle."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ld2bench.data.description import TableFormat
from ld2bench.data.readers.tables.files import TableStart, read_table
from ld2bench.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
WORDS = st.text("abz019é.-", min_size=1, max_size=6)
FREE_TEXT = st.text("ab1é ,;|\t\n\"'", max_size=8)


@st.composite
def draw_rows(draw, cells):
    """Draw rows of equal width, each of which starts with its index."""
    width = draw(st.integers(1, 4))
    rows = draw(st.lists(st.lists(cells, min_size=width, max_size=width), min_size=2, max_size=12))
    return [[str(index), *row] for index, row in enumerate(rows)]


def add_header(rows):
    return [[f"column{index}" for index in range(len(rows[0]))], *rows]


@pytest.fixture(scope="module")
def read_rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("delimited") / "table.txt"

    def read_rows(text, **format_keys):
        path.write_bytes(text.encode())
        table = read_table(path, TableFormat(**format_keys), lambda _: TableStart(0, True))
        columns = [column.values.to_pylist() for column in table.columns]
        return [list(row) for row in zip(*columns, strict=True)]

    return read_rows


@seeded
@given(
    rows=draw_rows(FREE_TEXT),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
)
def test_reader_inverts_csv_writer(read_rows, rows, delimiter, quoting, line_ending):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=line_ending)
    writer.writerows(add_header(rows))
    assert read_rows(buffer.getvalue(), quoted=True) == rows


@seeded
@given(
    rows=draw_rows(WORDS),
    widths=st.lists(st.integers(7, 12), min_size=5),
    align=st.sampled_from("<>^"),
)
def test_aligned_columns_give_their_cells(read_rows, rows, widths, align):
    lines = [
        " ".join(f"{cell:{align}{width}}" for cell, width in zip(row, widths, strict=False))
        for row in add_header(rows)
    ]
    assert read_rows("\n".join(lines)) == rows


@seeded
@given(rows=draw_rows(WORDS), delimiter=st.sampled_from(",;\t "), data=st.data())
def test_stray_quote_never_drops_a_row(read_rows, rows, delimiter, data):
    row = data.draw(st.sampled_from(rows[:-1]))
    column_index = data.draw(st.integers(0, len(row) - 1))
    row[column_index] = '"' + row[column_index]
    text = "".join(delimiter.join(cells) + "\n" for cells in add_header(rows))
    if delimiter == "\t":
        assert read_rows(text) == rows
    else:
        with pytest.raises(InputError, match=f"row {rows.index(row) + 2}: a quote"):
            read_rows(text)
