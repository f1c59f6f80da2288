"""The tables and plots that several studies use."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ld2bench.reporting import published
from ld2bench.reporting.aggregation import DatasetColumn, ModelRow, Section
from ld2bench.reporting.document import Cell, Column, Plot, Table
from ld2bench.reporting.plots import style
from ld2bench.reporting.plots.layout import (
    Layout,
    create_panels,
    format_caption,
    get_score_labels,
    paginate_panels,
    render_plot,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import (
    build_mean_cell,
    build_score_cell,
    format_run_count_note,
    get_modal_run_count,
)
from ld2bench.reporting.tables.costs import build_cost_cells
from ld2bench.reporting.tables.scores import build_majority_notes
from ld2bench.studies.base import StudyArtifacts, SweepPoint
from ld2bench.utils.iterables import group_by, split_evenly

DATASET_COLUMN = Column("Dataset", column_type="name")

ValueGetter = Callable[[RunGroup], Sequence[float]]  # returns one value per successful run


def find_published_values(
    section: Section, source: str
) -> tuple[dict[tuple[DatasetColumn, str, str], str], list[str]]:
    """Return the paper's table `source` by (dataset, variant, quantity), and its citations."""
    if section.mode != "minibatch":  # the only mode of the paper's studies
        return {}, []
    values = {}
    citations = published.Citations()
    for dataset in section.datasets:
        for entry in published.find_comparable_entries("other", dataset.info):
            if entry["source"] == source:
                citations.cite(entry, dataset)
                values[dataset, entry["variant"], entry["quantity"]] = entry["value"]
    return values, citations.format_notes() if values else []


def _get_points(section: Section) -> Sequence[SweepPoint]:
    return cast(Sequence[SweepPoint], section.rows)


def group_by_series(section: Section, dataset: DatasetColumn) -> dict[str, dict[float, RunGroup]]:
    """Return the results on `dataset` by series, then by ascending x. A missing x becomes 0."""
    points = [point for point in _get_points(section) if (point, dataset) in section.cells]
    return {
        series: dict(sorted((point.x or 0, section.cells[point, dataset]) for point in group))
        for series, group in group_by(points, lambda point: point.series).items()
    }


def get_added_ram_bytes(runs: RunGroup) -> list[float]:
    """Return the peak RAM of precomputation minus the baseline RAM, for each successful run."""
    return [
        record.measures.phase_ram_bytes["precompute"] - (record.measures.baseline_ram_bytes or 0)
        for record in runs.successful_records
    ]


def build_validation_cell(runs: RunGroup) -> Cell:
    return build_mean_cell(runs.get_values_by_run("val_score").values())


def build_study_table(
    name: str,
    title: str,
    section: Section,
    columns: Sequence[Column],
    rows: Sequence[Sequence[Cell]],
    notes: Sequence[str],
) -> Table:
    """Build a table whose name, title and notes state the conditions of `section`."""
    majority_notes = build_majority_notes(cell for row in rows for cell in row)
    notes = [*notes, *majority_notes, *section.describe_conditions()]
    return Table(f"{name}-{section.name}", f"{title}: {section.title}", columns, rows, notes)


def build_sweep_table(
    name: str,
    title: str,
    section: Section,
    series_heading: str,
    x_heading: str,
    build_cell: Callable[[RunGroup], Cell],
    notes: Sequence[str],
) -> Table:
    """Build a table with one row per dataset and series, and one column per x value."""
    x_values = sorted({point.x or 0 for point in _get_points(section)})
    rows = []
    for dataset in section.datasets:
        for series, runs_by_x in group_by_series(section, dataset).items():
            cells = [build_cell(runs_by_x[x]) if x in runs_by_x else Cell() for x in x_values]
            rows.append([Cell(dataset.label), Cell(series), *cells])
    columns = [DATASET_COLUMN, Column(series_heading, column_type="name")]
    columns += [Column(f"{x:g}", x_heading) for x in x_values]
    return build_study_table(name, title, section, columns, rows, notes)


def _assign_series_styles(section: Section) -> Mapping[str, style.Style]:
    """Use the models' styles if every model has one series, and cycle the palette otherwise."""
    model_by_series = {point.series: point.model for point in _get_points(section)}
    if len(set(model_by_series.values())) == len(model_by_series):
        rows = [ModelRow(model, series) for series, model in model_by_series.items()]
        return {row.label: row_style for row, row_style in style.assign_model_styles(rows).items()}
    color_count = len(style.COLORS)
    return {
        series: {
            "color": style.COLORS[index % color_count],
            "marker": style.MARKERS[index % color_count],
        }
        for index, series in enumerate(model_by_series)
    }


def plot_sweep(
    name: str,
    title: str,
    section: Section,
    xlabel: str,
    ylabel: str | None,
    get_values: ValueGetter,
) -> Iterator[Plot]:
    """Plot one panel per dataset and one line per series. `ylabel` is None for test scores."""
    styles = _assign_series_styles(section)
    caption = f"{title}, as the mean of the runs with their range shaded"
    chunks = split_evenly(list(styles), math.ceil(len(styles) / style.MAX_BANDS))
    for number, chunk in enumerate(chunks, start=1):
        points = {point for point in _get_points(section) if point.series in chunk}
        cells = {key: runs for key, runs in section.cells.items() if key[0] in points}
        chunk_name = f"{name}-{number}" if len(chunks) > 1 else name
        for page_name, page in paginate_panels(chunk_name, section.filter_cells(cells), get_values):
            figure, panels = _create_sweep_panels(page, xlabel, ylabel, styles)
            for panel, dataset in zip(panels, page.datasets, strict=True):
                for series, runs_by_x in group_by_series(page, dataset).items():
                    _draw_series(panel, runs_by_x, get_values, styles[series])
                # All plots of one dataset use the same y range.
                values = [
                    value
                    for runs in section.get_column(dataset).values()
                    for value in get_values(runs)
                ]
                panel.update_datalim([(0, min(values)), (0, max(values))], updatex=False)
                if ylabel:
                    panel.set_ylim(0, 1.08 * panel.dataLim.ymax or None)
                if all(float(point.x or 0).is_integer() for point in _get_points(page)):
                    panel.locator_params("x", integer=True, min_n_ticks=1)
            yield render_plot(page_name, format_caption(caption, page), figure)


def _create_sweep_panels(
    page: Section, xlabel: str, ylabel: str | None, styles: Mapping[str, style.Style]
) -> tuple[Figure, list[Axes]]:
    if ylabel:
        titles = [dataset.label for dataset in page.datasets]
        layout = Layout(1.8, left=0.68, gap=0.52)  # times and sizes have longer tick labels
    else:
        titles, ylabel = get_score_labels(page, "Test")
        layout = Layout(1.8)
    legend = {point.series: Line2D([], [], **styles[point.series]) for point in _get_points(page)}
    return create_panels(titles, xlabel, ylabel, legend, layout)


def _draw_series(
    panel: Axes,
    runs_by_x: Mapping[float, RunGroup],
    get_values: ValueGetter,
    series_style: style.Style,
) -> None:
    """Draw the mean of the runs as a line, and their range as a band."""
    x_values = list(runs_by_x)
    samples = [get_values(runs) for runs in runs_by_x.values()]
    panel.plot(x_values, list(map(fmean, samples)), **{**series_style, "markersize": 3.5})
    minima, maxima = list(map(min, samples)), list(map(max, samples))
    panel.fill_between(x_values, minima, maxima, color=series_style["color"], alpha=0.14, lw=0)


def _get_test_percentages(runs: RunGroup) -> list[float]:
    return [100 * score for score in runs.get_values_by_run("score").values()]


def build_score_artifacts(
    name: str, section: Section, series_heading: str, x_heading: str, notes: Sequence[str]
) -> StudyArtifacts:
    """Yield tables of the test and validation scores, and plots of the test scores."""
    run_count = get_modal_run_count(section)
    notes = [format_run_count_note(run_count), *notes]
    x_name = x_heading.lower()
    cell_builders: dict[str, Callable[[RunGroup], Cell]] = {
        "Test": lambda runs: build_score_cell(runs, run_count),
        "Validation": lambda runs: build_measure_cell(runs, build_validation_cell, run_count),
    }
    for split, build_cell in cell_builders.items():
        title = f"{split} score (%) against {x_name}"
        yield build_sweep_table(
            f"{name}-{split.lower()}", title, section, series_heading, x_heading, build_cell, notes
        )
    yield from plot_sweep(
        name, f"Test score against {x_name}", section, x_heading, None, _get_test_percentages
    )


def build_measure_cell(
    runs: RunGroup, build_cell: Callable[[RunGroup], Cell], modal_run_count: int
) -> Cell:
    """Return `build_cell(runs)`, or the failure cell if no run succeeded."""
    return build_cost_cells(runs, {"measure": build_cell}, modal_run_count)[0]
