"""`data stats` and `data fetch`."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ld2bench.cli import options
from ld2bench.cli.output import print_json
from ld2bench.errors import DatasetUnavailable, InputError

if TYPE_CHECKING:
    from ld2bench.data.dataset import Dataset

logger = logging.getLogger(__name__)

app = typer.Typer(help="Inspect and fetch datasets.", no_args_is_help=True, rich_markup_mode=None)

_CLEANING_LABELS = {
    "self_loops": "self-loops",
    "repeated_edges": "repeated or reversed edges",
    "repeated_rows": "repeated node rows",
    "zero_weight_edges": "edges of weight 0",
    "unlisted_edges": "edges to unlisted nodes",
    "nodes": "nodes that the protocol leaves out",
    "edges_of_dropped_nodes": "edges among them",
}
_MAX_LISTED_COLUMNS = 20  # of one role; --json lists all


class ProtocolName(StrEnum):
    standard = "standard"
    paper = "paper"


@app.command("stats")
def print_statistics(
    datasets: Annotated[list[str], typer.Argument(help="Names or paths.")],
    as_json: options.AsJson = False,
    protocol: Annotated[
        ProtocolName, typer.Option("--protocol", case_sensitive=False)
    ] = ProtocolName.standard,
    scale: options.Scale = None,
    offline: options.Offline = False,
) -> None:
    """Print sizes, homophily, what cleaning dropped, and the role of each column."""
    from ld2bench.data.statistics import compute_statistics  # noqa: PLC0415  # too slow for --help

    options.apply_offline_flag(offline)
    summaries, exit_statuses = [], [0]
    for dataset in _iter_available_datasets(datasets, protocol, scale, exit_statuses):
        summary = compute_statistics(dataset)
        summaries.append(summary)
        for warning in summary["warnings"]:
            logger.warning("Warning: %s: %s", dataset.info.name, warning)
    if as_json:
        print_json(summaries)
    elif summaries:
        # Write bytes, so that the output is UTF-8 under any locale.
        sys.stdout.buffer.write(_render_statistics(summaries).encode())
    raise typer.Exit(max(exit_statuses))


@app.command("fetch")
def fetch_datasets(
    datasets: Annotated[list[str] | None, typer.Argument(help="Names or paths.")] = None,
    suite_name: Annotated[
        str | None, typer.Option("--suite", help="Also fetch every dataset of this suite.")
    ] = None,
    protocol: Annotated[
        ProtocolName | None,
        typer.Option(
            "--protocol", case_sensitive=False, help="[default: the suite's, else standard]"
        ),
    ] = None,
    scale: options.Scale = None,
    offline: options.Offline = False,
) -> None:
    """Download, verify and prepare datasets, so that later runs need no network."""
    options.apply_offline_flag(offline)
    sources = list(datasets or [])
    if suite_name:
        from ld2bench.runner.suite import load_suite  # noqa: PLC0415  # too slow for --help

        suite = load_suite(suite_name)
        sources += suite.datasets
        protocol = protocol or ProtocolName(suite.protocol)
        scale = suite.scale if scale is None else scale
    if not sources:
        raise InputError("Name a dataset, or a suite with --suite.")
    exit_statuses = [0]
    protocol = protocol or ProtocolName.standard
    for dataset in _iter_available_datasets(sources, protocol, scale, exit_statuses):
        print(f"{dataset.info.name}\t{dataset.directory}", flush=True)
    raise typer.Exit(max(exit_statuses))


def _iter_available_datasets(
    sources: Sequence[str], protocol: ProtocolName, scale: float | None, exit_statuses: list[int]
) -> Iterator["Dataset"]:
    """Yield the datasets that load. For any other, log the error and append to `exit_statuses`."""
    from ld2bench.data.catalog import check_source  # noqa: PLC0415  # too slow for --help
    from ld2bench.data.loading import load  # noqa: PLC0415

    for source in sources:  # reject a misspelled name before the first download
        check_source(source)
    for source in sources:
        try:
            yield load(source, protocol=protocol.value, scale=1.0 if scale is None else scale)
        except DatasetUnavailable as error:
            logger.error("Error: %s", error)
            exit_statuses.append(1)
        except InputError as error:
            logger.error("Error: %s", error)
            exit_statuses.append(2)
        except (MemoryError, OSError) as error:
            logger.error("Error: cannot load %s: %r", source, error)
            exit_statuses.append(1)


def _render_statistics(summaries: Sequence[Mapping[str, Any]]) -> str:
    """Render a markdown table like the paper's Table 4, then cleaning counts and column roles."""
    from ld2bench.reporting.document import Cell, Column, Table  # noqa: PLC0415  # slow for --help
    from ld2bench.reporting.writers.markdown import render_markdown_grid  # noqa: PLC0415
    from ld2bench.utils.escaping import escape_markdown  # noqa: PLC0415

    rows = [_format_summary(summary) for summary in summaries]
    columns = [
        Column(name, "", "name") if name in ("dataset", "notes") else Column(name)
        for name in rows[0]
    ]
    table = Table("stats", "", columns, [[Cell(text) for text in row.values()] for row in rows])
    lines = [render_markdown_grid(table), ""]
    for summary in summaries:
        lines.append(f"- {escape_markdown(summary['name'])}: {_format_cleaning_counts(summary)}")
        lines += [f"  - {escape_markdown(line)}" for line in _format_column_roles(summary)]
        lines.append(f"  - {escape_markdown(_format_split(summary))}")
    return "\n".join(lines) + "\n"


def _format_column_roles(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield one line for each source file and role."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in summary["columns"]:
        text = f"{column['name']} ({column['detail']})" if column["detail"] else column["name"]
        groups.setdefault((column["source"], column["role"]), []).append(text)
    for (source, column_role), names in groups.items():
        omitted_count = len(names) - _MAX_LISTED_COLUMNS
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        yield f"{source}, {column_role}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}"


def _format_split(summary: Mapping[str, Any]) -> str:
    """Describe the sizes of the first run's split and, in a binary task, its positives."""
    positives = summary["split_positives"]
    sizes = [
        f"{size:,} {name}" + (f" ({positives[name]:,} positive)" if positives else "")
        for name, size in summary["split_sizes"].items()
    ]
    title = {0: "random split", 1: "split"}.get(summary["official_splits"], "first split")
    suffix = f"; the positive class is {summary['positive_class']!r}" if positives else ""
    return f"{title}: {', '.join(sizes)}{suffix}"


def _format_cleaning_counts(summary: Mapping[str, Any]) -> str:
    counts = [
        f"{count:,} {_CLEANING_LABELS[key]}" for key, count in summary["dropped"].items() if count
    ]
    return f"dropped {', '.join(counts) or 'nothing'}."


def _format_summary(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return the cells of one table row, by column name."""

    def format_value(key: str, format_spec: str = ".3f") -> str:
        return "–" if summary[key] is None else format(summary[key], format_spec)

    two_hop_homophily = format_value("homophily_2hop")
    if summary["homophily_2hop_error"]:
        two_hop_homophily += f" ± {format_value('homophily_2hop_error')}"
    properties = {
        "generated": summary["origin"] == "generated",
        "directed": summary["directed"],
        "weighted": summary["weighted"],
        "typed edges": summary["edge_types"],
        "inductive": summary["inductive"],
        "multilabel": summary["task"] == "multilabel",
    }
    return {
        "dataset": summary["name"],
        "nodes": format_value("nodes", ","),
        "edges": format_value("edges", ","),
        "degree": format_value("mean_degree", ".2f"),
        "features": format_value("features", ","),
        "classes": format_value("classes", ","),
        "unlabelled": format_value("unlabelled", ","),
        "H1": format_value("homophily_1hop"),
        "H2": two_hop_homophily,
        "adjusted": format_value("homophily_adjusted"),
        "majority": format_value("majority_accuracy", ".2%"),
        "notes": ", ".join(name for name, applies in properties.items() if applies),
    }
