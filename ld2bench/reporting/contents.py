"""The tables and plots of a report, in order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ld2bench.records import Record
from ld2bench.reporting.aggregation import DatasetColumn, Section, get_dataset_sort_key
from ld2bench.reporting.document import Chapter, Table
from ld2bench.reporting.labels import format_count
from ld2bench.reporting.options import DEFAULT_OPTIONS, ReportOptions
from ld2bench.reporting.sections import build_sections
from ld2bench.reporting.tables.costs import (
    build_costs_table,
    build_directed_table,
    build_efficiency_table,
    build_inductive_table,
)
from ld2bench.reporting.tables.published import (
    build_best_published_table,
    build_published_costs_table,
    build_published_datasets_table,
    build_published_scores_table,
)
from ld2bench.reporting.tables.scores import (
    build_scores_table,
    build_two_class_table,
    build_validation_table,
)
from ld2bench.reporting.tables.setup import (
    build_dataset_notes_table,
    build_datasets_table,
    build_environments_table,
    build_failures_table,
    build_other_settings_table,
    build_settings_table,
    build_warnings_table,
)
from ld2bench.reporting.tables.significance import build_significance_table
from ld2bench.reporting.tables.summary import build_summary_table
from ld2bench.reporting.tables.sweeps import build_sweep_table
from ld2bench.reporting.writers.documents import Document
from ld2bench.utils.iterables import group_by


def build_document(
    records: Sequence[Record],
    corrupt_file_names: Sequence[str],
    plots: bool,
    options: ReportOptions = DEFAULT_OPTIONS,
) -> Document:
    """Build the report: a summary, a chapter per section, and one on the datasets and settings."""
    sections = build_sections(records, options)
    chapters = [
        Chapter(
            section.title.capitalize(),
            list(filter(None, _iter_result_tables(section, options.reference))),
        )
        for section in sections
    ]
    if plots:
        # Deferred: matplotlib is slow to import, and --no-plots does not need it.
        from ld2bench.reporting.plots.sections import plot_sections  # noqa: PLC0415

        chapters = [
            replace(chapter, plots=section_plots)
            for chapter, section_plots in zip(chapters, plot_sections(sections), strict=True)
        ]
    if summary := build_summary_table(sections):
        chapters.insert(0, Chapter("Summary", [summary]))
    if sections:
        chapters.append(
            Chapter("Experimental setup", list(filter(None, _iter_setup_tables(sections, options))))
        )
    paragraphs = [_format_overview(_collect_records(sections), len(records))]
    if corrupt_file_names:
        paragraphs.append(
            f"Corrupt files, excluded from every table: {'; '.join(corrupt_file_names)}."
        )
    return Document("ld2bench report", paragraphs, chapters)


def _collect_records(sections: Sequence[Section]) -> list[Record]:
    """Return the records that `sections` and their sweeps show."""
    sweep_sections = [sweep.section for section in sections for sweep in section.sweeps]
    by_id = {
        record.trial.id: record
        for section in [*sections, *sweep_sections]
        for record in section.get_records()
    }
    return list(by_id.values())


def _format_overview(records: Sequence[Record], stored_count: int) -> str:
    if not records:
        return "No results."
    by_status = group_by(records, lambda record: record.status)
    counts = ", ".join(f"{len(by_status[status]):,} {status}" for status in sorted(by_status))
    overview = f"From {format_count(len(records), 'trial')}: {counts}."
    if omitted_count := stored_count - len(records):
        overview += (
            f" Not shown: {format_count(omitted_count, 'trial')} of earlier versions "
            "or excluded by a filter."
        )
    return overview


def _iter_result_tables(section: Section, reference: str | None) -> Iterator[Table | None]:
    hardware_sections, timed_sections = section.hardware_sections, section.timed_sections
    yield build_scores_table(section)
    yield build_two_class_table(section)
    yield build_validation_table(section)
    yield from map(build_sweep_table, section.sweeps)
    yield from map(build_efficiency_table, timed_sections)
    yield build_failures_table(section)
    yield from (build_failures_table(sweep.section) for sweep in section.sweeps)
    yield build_warnings_table(section)
    yield from map(build_inductive_table, hardware_sections)
    yield from map(build_directed_table, hardware_sections)
    yield build_published_scores_table(section)
    yield build_best_published_table(section)
    yield build_significance_table(section, reference)
    yield from map(build_costs_table, timed_sections)
    yield from map(build_published_costs_table, timed_sections)


def _iter_setup_tables(
    sections: Sequence[Section], options: ReportOptions
) -> Iterator[Table | None]:
    for protocol, protocol_sections in group_by(sections, lambda section: section.protocol).items():
        records: dict[DatasetColumn, list[Record]] = defaultdict(list)
        for section in protocol_sections:
            for (_, dataset), group in section.cells.items():
                records[dataset] += group.records
        datasets = sorted(
            records, key=lambda dataset: get_dataset_sort_key(dataset.info, options.datasets)
        )
        sorted_records = {dataset: records[dataset] for dataset in datasets}
        yield build_datasets_table(protocol, sorted_records)
        yield build_dataset_notes_table(protocol, sorted_records)
        yield build_published_datasets_table(protocol, datasets)
    for section in sections:
        yield build_settings_table(section)
        yield build_other_settings_table(section)
    yield build_environments_table(_collect_records(sections))
