"""Tables and documents as markdown."""

from collections.abc import Sequence

from ld2bench.reporting.document import PAGE_WIDTH, PROSE_WIDTH, Cell, Chapter, Column, Table
from ld2bench.utils.escaping import escape_markdown, escape_markdown_line

_EMPHASIS = {"best": "**", "second": "_", None: ""}


def render_markdown_document(
    title: str, paragraphs: Sequence[str], chapters: Sequence[Chapter]
) -> str:
    blocks = [f"# {escape_markdown(title)}\n"]
    blocks += [f"{escape_markdown_line(paragraph)}\n" for paragraph in paragraphs]
    for chapter in chapters:
        blocks.append(f"## {escape_markdown(chapter.title)}\n")
        blocks += map(render_markdown, chapter.tables)
        for plot in chapter.plots:
            blocks.append(f"![{plot.name}](plots/{plot.name}.png)\n")
            blocks.append(f"{escape_markdown_line(plot.caption)}\n")
    return "\n".join(blocks)


def render_markdown(table: Table, max_width: int = PAGE_WIDTH) -> str:
    """Render `table` with its title and notes, split into grids of about `max_width` characters."""
    blocks = [f"### {escape_markdown(table.title)}"]
    blocks += map(render_markdown_grid, table.split_columns(max_width))
    if table.notes:
        blocks.append("\n".join(map(escape_markdown_line, table.notes)))
    return "\n\n".join(blocks) + "\n"


def render_markdown_grid(table: Table) -> str:
    """Render the headings and rows of `table`, padded so that they align in plain text."""
    lines = []
    if table.has_groups:
        headings = []
        for heading, span in table.get_group_spans():
            headings += [escape_markdown(heading)] + [""] * (span - 1)
        lines.append(headings)
    lines.append([escape_markdown(column.name) for column in table.columns])
    lines += [list(map(_render_cell, row)) for row in table.rows]
    padded_columns = map(_pad_column, table.columns, zip(*lines, strict=True))
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded_columns, strict=True))


def _pad_column(column: Column, texts: Sequence[str]) -> list[str]:
    """Pad `texts` to equal width, and insert the delimiter row after the first."""
    width = max(3, *map(len, texts))
    if column.column_type == "number":
        padded = [text.rjust(width) for text in texts]
        delimiter = "-" * (width - 1) + ":"
    else:
        width = min(width, PROSE_WIDTH)
        padded = [text.ljust(width) for text in texts]
        delimiter = "-" * width
    padded.insert(1, delimiter)
    return padded


def _render_cell(cell: Cell) -> str:
    emphasis = _EMPHASIS[cell.rank_mark]
    suffix = escape_markdown(f"{cell.mark} {cell.remark}".rstrip())
    return f"{emphasis}{escape_markdown(cell.text)}{emphasis}{suffix}"
