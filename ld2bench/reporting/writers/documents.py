"""A document, and the set of files that it is written as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ld2bench.reporting.document import Chapter, Table
from ld2bench.reporting.writers.csv import render_csv
from ld2bench.reporting.writers.html import render_html_document
from ld2bench.reporting.writers.latex import render_latex, render_latex_document
from ld2bench.reporting.writers.markdown import render_markdown, render_markdown_document

_DOCUMENT_RENDERERS = {
    "md": render_markdown_document,
    "tex": render_latex_document,
    "html": render_html_document,
}
_TABLE_RENDERERS: dict[str, Callable[[Table], str]] = {
    "md": render_markdown,
    "tex": render_latex,
    "csv": render_csv,
}


@dataclass(frozen=True)
class Document:
    title: str
    paragraphs: Sequence[str]
    chapters: Sequence[Chapter]

    def render_files(self) -> dict[str, bytes]:
        """Render the document, and every table and plot separately, keyed by relative path."""
        files = {
            f"report.{suffix}": render(self.title, self.paragraphs, self.chapters).encode()
            for suffix, render in _DOCUMENT_RENDERERS.items()
        }
        for chapter in self.chapters:
            for table in chapter.tables:
                for suffix, render_table in _TABLE_RENDERERS.items():
                    files[f"tables/{table.name}.{suffix}"] = render_table(table).encode()
            for plot in chapter.plots:
                files[f"plots/{plot.name}.png"] = plot.png
                files[f"plots/{plot.name}.pdf"] = plot.pdf
        return files
