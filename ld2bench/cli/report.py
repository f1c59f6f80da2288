"""`report` and `export`, which read stored records."""

import gc
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ld2bench.errors import InputError

if TYPE_CHECKING:
    from ld2bench.records import Record

logger = logging.getLogger(__name__)

ResultPaths = Annotated[
    list[Path],
    typer.Argument(help="Results directories, or .jsonl, .jsonl.gz or .jsonl.xz bundles."),
]


class ExportFormat(StrEnum):
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


def generate_report(
    results: ResultPaths,
    report_directory: Annotated[
        Path | None,
        typer.Option(
            "--out", help="The report directory. [default: report/ in the first directory]"
        ),
    ] = None,
    plots: Annotated[
        bool, typer.Option("--plots/--no-plots", help="Draw the plots as well as the tables.")
    ] = True,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="Show only this model. Repeatable; rows follow this order."),
    ] = None,
    datasets: Annotated[
        list[str] | None,
        typer.Option(
            "--dataset", help="Show only this dataset. Repeatable; columns follow this order."
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            "--reference",
            metavar="MODEL",
            help="Test every model against this one. [default: the best]",
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option("--rename", metavar="OLD=NEW", help="Change the name of a row. Repeatable."),
    ] = None,
    all_versions: Annotated[
        bool,
        typer.Option("--all-versions", help="Also show the results of earlier code and settings."),
    ] = False,
) -> None:
    """Write tables and plots from stored results."""
    # These imports are too slow for --help.
    from ld2bench.reporting.options import ReportOptions  # noqa: PLC0415
    from ld2bench.reporting.report import render_summary, write_report  # noqa: PLC0415
    from ld2bench.reporting.results import get_default_report_directory  # noqa: PLC0415

    new_labels = dict(map(_parse_rename, rename or ()))
    options = ReportOptions(models or (), datasets or (), reference, new_labels, all_versions)
    records, corrupt_paths = _read_records(results)
    report_directory = report_directory or get_default_report_directory(results[0])
    write_report(records, report_directory, damaged=corrupt_paths, plots=plots, options=options)
    print(render_summary(records, options), end="")
    logger.info(
        "Report: %s and %s", report_directory / "report.md", report_directory / "report.html"
    )


def _parse_rename(text: str) -> tuple[str, str]:
    old_name, separator, new_name = text.partition("=")
    if not separator:
        raise InputError(f"--rename must have the form OLD=NEW; got {text!r}.")
    return old_name.strip(), new_name


def export_records(
    results: ResultPaths,
    export_format: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="jsonl is a bundle of complete records, which `report` reads.",
        ),
    ] = ExportFormat.csv,
) -> None:
    """Print one row per trial."""
    from ld2bench.reporting.export import WRITERS  # noqa: PLC0415  # too slow for --help

    records, _ = _read_records(results)
    # Write bytes, so that the output is UTF-8 under any locale.
    sys.stdout.buffer.writelines(text.encode() for text in WRITERS[export_format](records))


def _read_records(paths: list[Path]) -> tuple[list["Record"], list[str]]:
    from ld2bench.reporting.results import read_results  # noqa: PLC0415  # too slow for --help

    # Records have no reference cycles, and every full collection would traverse their histories.
    gc.disable()
    try:
        records, corrupt_paths = read_results(paths)
        gc.freeze()
    finally:
        gc.enable()
    for path in corrupt_paths:
        logger.warning("Warning: %s is corrupt and was skipped.", path)
    if not records:
        raise InputError("No result could be read.")
    return records, corrupt_paths
