"""Output that several commands share: tables and JSON on stdout."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import typer

logger = logging.getLogger(__name__)


def print_json(rows: Sequence[Mapping[str, Any]]) -> None:
    typer.echo(json.dumps(rows, indent=2))


def print_rows(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool = False
) -> None:
    """Print `columns` of `rows` as an aligned table, or all their keys as JSON.

    Rows are never wrapped or truncated to the terminal width, so the output can be parsed by line.
    """
    if as_json:
        print_json(rows)
        return
    lines = [list(columns)]
    lines += [[_format_cell(row.get(column)) for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return f"{value:,}" if type(value) is int else str(value)


def log_unavailable_count(dataset_count: int) -> None:
    if dataset_count:
        logger.warning("Unavailable datasets: %d. See above for their sources.", dataset_count)
