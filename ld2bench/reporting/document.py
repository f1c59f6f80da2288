"""The tables, plots and chapters of a document. Their text is plain; the writers escape it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import Literal

from ld2bench.utils.iterables import split_evenly

MISSING_TEXT = "–"
# Characters: approximately the widest table that is legible when scaled to a page.
PAGE_WIDTH = 170
PROSE_WIDTH = 76  # characters per line of a prose column

RankMark = Literal["best", "second"]


@dataclass(frozen=True)
class Cell:
    text: str = MISSING_TEXT
    value: float | None = None  # determines `rank_mark`, and the sort order of the HTML table
    raw_values: Mapping[str, float | None] = field(default_factory=dict)  # unrounded, for CSV
    mark: str = ""  # a superscript that refers to a note
    remark: str = ""  # follows the text, without emphasis
    rank_mark: RankMark | None = None
    is_comparable: bool = True  # if not, the cell gets no `rank_mark`

    @property
    def plain_text(self) -> str:
        return f"{self.text}{self.mark} {self.remark}".rstrip()


@dataclass(frozen=True)
class Column:
    name: str
    group: str = ""  # a heading that spans adjacent columns
    # Numbers are right-aligned, names are left-aligned, and prose also wraps.
    column_type: Literal["number", "name", "prose"] = "number"

    @property
    def full_name(self) -> str:
        return f"{self.group} {self.name}".strip()


@dataclass(frozen=True)
class Table:
    """A table whose leading "name" columns identify a row."""

    name: str  # the file name stem
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    @property
    def has_groups(self) -> bool:
        return any(column.group for column in self.columns)

    def get_group_spans(self) -> list[tuple[str, int]]:
        """Return the heading and column count of every group of adjacent columns."""
        groups = groupby(column.group for column in self.columns)
        return [(heading, len(list(members))) for heading, members in groups]

    def split_columns(self, max_width: int) -> list["Table"]:
        """Split into tables of about `max_width` characters that repeat the name columns.

        A column group is never split, nor is a table with prose, which is read row by row.
        """
        column_types = [column.column_type for column in self.columns]
        if "prose" in column_types or "number" not in column_types:
            return [self]
        widths = [
            3 + max([len(column.name), *(len(row[index].plain_text) for row in self.rows)])
            for index, column in enumerate(self.columns)
        ]
        name_indices = range(column_types.index("number"))
        value_indices = range(len(name_indices), len(self.columns))
        groups = groupby(value_indices, lambda index: self.columns[index].group or index)
        blocks = [list(indices) for _, indices in groups]
        for table_count in range(1, len(blocks) + 1):
            selections = [
                list(chain(name_indices, *chunk)) for chunk in split_evenly(blocks, table_count)
            ]
            if all(sum(widths[index] for index in indices) <= max_width for indices in selections):
                break
        return [self._select_columns(indices) for indices in selections]

    def _select_columns(self, indices: Sequence[int]) -> "Table":
        return replace(
            self,
            columns=[self.columns[index] for index in indices],
            rows=[[row[index] for index in indices] for row in self.rows],
        )


FilledColumn = tuple[Column, Sequence[Cell]]


def build_table_from_columns(
    name: str, title: str, columns: Sequence[FilledColumn], notes: Sequence[str]
) -> Table:
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    return Table(name, title, [column for column, _ in columns], rows, notes)


@dataclass(frozen=True)
class Plot:
    name: str  # the file name stem
    caption: str
    width_inches: float
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class Chapter:
    title: str
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
