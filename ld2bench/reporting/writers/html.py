"""Tables and documents as HTML."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path

from jinja2 import Template

from ld2bench.reporting.document import Cell, Chapter, Table

_TEMPLATE_PATH = Path(__file__).parent / "report.html.jinja"


def render_html_document(title: str, paragraphs: Sequence[str], chapters: Sequence[Chapter]) -> str:
    """Render a self-contained page with embedded plots and sortable tables."""
    source = _TEMPLATE_PATH.read_text("utf-8")
    template = Template(source, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return template.render(
        title=title,
        paragraphs=paragraphs,
        chapters=chapters,
        render_html=render_html,
        encode_base64=lambda png: base64.b64encode(png).decode(),
    )


def render_html(table: Table) -> str:
    """Render `table` as a fragment. The page's script makes its heading buttons sort the rows."""
    lines = [
        f'<h3 id="{table.name}">{escape(table.title)}</h3>',
        '<div class="wide"><table><thead>',
    ]
    if table.has_groups:
        group_headings = (
            f'<th colspan="{span}">{escape(heading)}' for heading, span in table.get_group_spans()
        )
        lines.append('<tr class="groups">' + "".join(group_headings))
    class_attributes = [
        "" if column.column_type == "number" else f' class="{column.column_type}"'
        for column in table.columns
    ]
    headings = (
        f"<th{attributes}><button>{escape(column.name)}</button>"
        for column, attributes in zip(table.columns, class_attributes, strict=True)
    )
    lines += ["<tr>" + "".join(headings), "<tbody>"]
    lines += ["<tr>" + "".join(map(_render_cell, row, class_attributes)) for row in table.rows]
    lines.append("</table></div>")
    if table.notes:
        lines.append(f'<p class="notes">{escape(" ".join(table.notes))}</p>')
    return "\n".join(lines) + "\n"


def _render_cell(cell: Cell, attributes: str) -> str:
    text = escape(cell.text)
    if cell.rank_mark:
        text = f"<b>{text}</b>" if cell.rank_mark == "best" else f"<u>{text}</u>"
    if cell.mark:
        text += f"<sup>{escape(cell.mark)}</sup>"
    if cell.value is not None:
        attributes += f' data-v="{cell.value:.10g}"'
    return f"<td{attributes}>{text} {escape(cell.remark)}".rstrip()
