"""Tables and documents as LaTeX. The output requires the packages booktabs and graphicx."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched

from ld2bench.reporting.document import PAGE_WIDTH, PROSE_WIDTH, Cell, Chapter, Column, Plot, Table
from ld2bench.utils.escaping import escape_latex

MAX_PAGE_LINES = 40
MAX_PENDING_FLOATS = 12
_ALIGNMENTS = {"number": "r", "name": "l", "prose": "l"}
_EMPHASIS_COMMANDS = {"best": r"\textbf", "second": r"\underline"}


def render_latex_document(
    title: str, paragraphs: Sequence[str], chapters: Sequence[Chapter]
) -> str:
    """Render a document that includes the files in `tables/` and `plots/`."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\usepackage[margin=0.8in]{geometry}",
        r"\begin{document}",
        rf"\section*{{{escape_latex(title)}}}",
    ]
    lines += [f"{escape_latex(paragraph)}\n" for paragraph in paragraphs]
    for chapter in chapters:
        floats = [rf"\input{{tables/{table.name}.tex}}" for table in chapter.tables]
        floats += map(_render_figure, chapter.plots)
        lines.append(rf"\subsection*{{{escape_latex(chapter.title)}}}")
        lines += [_join_floats(floats), r"\clearpage"]
    lines.append(r"\end{document}")
    return "\n".join(lines) + "\n"


def render_latex(table: Table) -> str:
    """Render `table` as one or more floats that fit on a page."""
    title = escape_latex(table.title)
    pages = [page for chunk in table.split_columns(PAGE_WIDTH) for page in _split_rows(chunk)]
    floats = []
    for index, page in enumerate(pages):
        if index == 0:
            caption = rf"\caption{{{title}.}}\label{{tab:{table.name}}}"
        else:
            caption = rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued).}}"
        lines = [
            r"\begin{table}[!htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.1}",
            caption,
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            "\n".join(_iter_tabular_lines(page)) + "}",
        ]
        if table.notes and index == len(pages) - 1:
            notes = escape_latex(" ".join(table.notes))
            lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}")
        lines.append(r"\end{table}")
        floats.append("\n".join(lines))
    return _join_floats(floats) + "\n"


def _join_floats(floats: Sequence[str]) -> str:
    """Join `floats` with periodic page breaks, since LaTeX limits the number of pending floats."""
    batches = batched(floats, MAX_PENDING_FLOATS)
    return "\n\\clearpage\n".join("\n".join(batch) for batch in batches)


def _split_rows(table: Table) -> list[Table]:
    pages: list[list[Sequence[Cell]]] = [[]]
    page_line_count = 0
    for row in table.rows:
        row_line_count = 1 + max(len(cell.text) for cell in row) // PROSE_WIDTH
        if page_line_count and page_line_count + row_line_count > MAX_PAGE_LINES:
            pages.append([])
            page_line_count = 0
        pages[-1].append(row)
        page_line_count += row_line_count
    return [replace(table, rows=rows) for rows in pages]


def _iter_tabular_lines(table: Table) -> Iterator[str]:
    alignments = "".join(_ALIGNMENTS[column.column_type] for column in table.columns)
    yield rf"\begin{{tabular}}{{{alignments}}}"
    yield r"\toprule"
    if table.has_groups:
        spans = table.get_group_spans()
        yield _join_row(
            rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(heading)}}}" for heading, span in spans
        )
        start = 1
        for heading, span in spans:
            if heading:
                yield rf"\cmidrule(lr){{{start}-{start + span - 1}}}"
            start += span
    yield _join_row(escape_latex(column.name) for column in table.columns)
    yield r"\midrule"
    for row in table.rows:
        yield _join_row(
            _render_cell(cell, column) for cell, column in zip(row, table.columns, strict=True)
        )
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _join_row(texts: Iterable[str]) -> str:
    return " & ".join(texts) + r" \\"


def _render_cell(cell: Cell, column: Column) -> str:
    is_negative = cell.value is not None and cell.text.startswith("-")
    text = escape_latex("−" + cell.text[1:] if is_negative else cell.text)
    if cell.rank_mark:
        text = f"{_EMPHASIS_COMMANDS[cell.rank_mark]}{{{text}}}"
    if cell.mark:
        text += rf"\textsuperscript{{{escape_latex(cell.mark)}}}"
    if column.column_type == "prose" and len(cell.text) > PROSE_WIDTH:
        text = rf"\parbox[t]{{{PROSE_WIDTH // 2}em}}{{\raggedright {text}\strut}}"
    return f"{text} {escape_latex(cell.remark)}".rstrip()


def _render_figure(plot: Plot) -> str:
    size = rf"width={plot.width_inches:.2f}in,height=0.8\textheight,keepaspectratio"
    lines = [
        r"\begin{figure}[!htbp]\centering",
        rf"\includegraphics[{size}]{{plots/{plot.name}.pdf}}",
        rf"\caption[]{{{escape_latex(plot.caption)}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines)
