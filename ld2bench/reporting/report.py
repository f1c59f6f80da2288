"""The report of a set of records, and its summary for the terminal."""

import hashlib
import marshal
import shutil
from collections.abc import Sequence
from pathlib import Path

from ld2bench.records import Record
from ld2bench.reporting.document import PAGE_WIDTH, Table
from ld2bench.reporting.options import DEFAULT_OPTIONS, ReportOptions, resolve_options
from ld2bench.reporting.output_directory import update_output_directory
from ld2bench.reporting.results import deduplicate_records
from ld2bench.reporting.sections import build_sections
from ld2bench.reporting.tables.costs import build_efficiency_table
from ld2bench.reporting.tables.scores import build_scores_table, build_two_class_table
from ld2bench.reporting.tables.summary import build_summary_table, iter_summary_lines
from ld2bench.reporting.tables.sweeps import build_sweep_table
from ld2bench.reporting.writers.markdown import render_markdown
from ld2bench.utils.escaping import escape_markdown_line
from ld2bench.utils.hashing import compute_package_digest


def render_for_terminal(tables: Sequence[Table]) -> str:
    """Render `tables` as markdown, split to fit the terminal's width."""
    width = shutil.get_terminal_size((PAGE_WIDTH, 0)).columns
    return "\n".join(render_markdown(table, width) for table in tables)


def render_summary(records: Sequence[Record], options: ReportOptions = DEFAULT_OPTIONS) -> str:
    """Render the main tables for the terminal, then the model chosen for each dataset."""
    tables = []
    sections = build_sections(records, resolve_options(options, records))
    for section in sections:
        tables.append(build_scores_table(section))
        tables += filter(None, [build_two_class_table(section)])
        tables += map(build_sweep_table, section.sweeps)
        tables += map(build_efficiency_table, section.timed_sections)
    text = render_for_terminal(tables) or "No results.\n"
    if summary := build_summary_table(sections):
        lines = map(escape_markdown_line, iter_summary_lines(summary))
        text += "\n### The model chosen on validation\n\n" + "\n".join(lines) + "\n"
    return text


def write_report(
    records: Sequence[Record],
    out: Path,
    *,
    damaged: Sequence[str | Path] = (),
    plots: bool = True,
    options: ReportOptions = DEFAULT_OPTIONS,
) -> None:
    """Write the report of `records` as markdown, LaTeX and HTML, with its tables and plots.

    Nothing is written if the report in `out` is up to date. A generated file that has been
    edited is kept, and its new content is written beside it as `NAME.new.EXT`.

    Args:
        records: The records to report, in any order. A duplicate trial counts once.
        out: The output directory, which is created if necessary.
        damaged: The result files that could not be read, as returned by `read_results`.
            The report lists their names.
        plots: Whether to draw plots in addition to the tables. If not, existing plots are kept.
        options: The models, datasets and versions to show, row labels, and the reference model.

    Raises:
        InputError: `out` is a file, `options` names an unknown model or dataset, or the report
            would replace a file that ld2bench did not write.
    """
    records = deduplicate_records(records)
    options = resolve_options(options, records)
    corrupt_file_names = sorted(Path(source).name for source in damaged)

    def render_files() -> dict[str, bytes]:
        # Deferred: an up-to-date report needs none of the remaining tables and writers.
        from ld2bench.reporting.contents import build_document  # noqa: PLC0415

        return build_document(records, corrupt_file_names, plots, options).render_files()

    digest = hashlib.sha256(
        repr((compute_package_digest(), corrupt_file_names, plots, options)).encode()
    )
    for record in records:
        digest.update(_serialize_for_digest(record))
    retained_prefixes = () if plots else ("plots/",)
    update_output_directory(Path(out), digest.hexdigest(), render_files, retained_prefixes)


def _serialize_for_digest(record: Record) -> bytes:
    # Formatting the history's floats as JSON would take longer than building the tables.
    history = marshal.dumps(vars(record.history), 2)  # version 2 is independent of object identity
    return record.model_dump_json(exclude={"history"}).encode() + history
