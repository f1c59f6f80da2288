"""Convergence, Pareto and phase plots. Every `section` here must be a hardware section."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ld2bench.records import History
from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.layout import (
    MAX_PANELS,
    Layout,
    create_panels,
    format_caption,
    get_score_labels,
    paginate_panels,
    render_plot,
    set_log_x_axis,
)
from ld2bench.reporting.plots.style import (
    MAX_BANDS,
    RowStyles,
    Style,
    build_legend_handles,
    count_max_lines,
    format_plot_text,
    measure_text_width,
)
from ld2bench.reporting.runs import RunGroup, find_comparable
from ld2bench.reporting.statistics import find_pareto_front
from ld2bench.reporting.tables.cells import format_quantity
from ld2bench.reporting.tables.costs import GIB, MEMORY_MEASURES, get_memory_types

CURVE_POINT_COUNT = 48
PARETO_FRONT_STYLE: Style = {"color": "#555555", "linewidth": 0.7, "linestyle": ":"}
# From the cividis colormap, so that no phase has the color of a model.
PHASE_COLORS = {
    "precompute": "#c8b866",
    "train": "#1a386f",
    "validate": "#8a8b8f",
    "infer": "#fee838",
}


def _get_timed_histories(group: RunGroup) -> list[History]:
    histories = (record.history for record in group.successful_records)
    return [
        history
        for history in histories
        if history.train_s
        and history.train_s[0] > 0
        and len(history.train_s) == len(history.val_score)
    ]


def interpolate_curves(group: RunGroup) -> tuple[np.ndarray, np.ndarray]:
    """Return log-spaced times, and the validation scores in percent, of shape (runs, times).

    A run that has stopped retains its last score.
    """
    histories = _get_timed_histories(group)
    start = max(history.train_s[0] for history in histories)
    end = max(history.train_s[-1] for history in histories)
    times = np.geomspace(start, end, CURVE_POINT_COUNT)
    scores = [np.interp(times, history.train_s, history.val_score) for history in histories]
    return times, 100 * np.array(scores)


def plot_convergence(section: Section, styles: RowStyles) -> Iterator[Plot]:
    for name, page in paginate_panels("convergence", section, _get_timed_histories):
        titles, ylabel = get_score_labels(page, "Validation")
        legend = build_legend_handles(page.rows, styles)
        show_bands = len(page.rows) <= MAX_BANDS
        layout = Layout() if show_bands else Layout(height=2.0)
        figure, panels = create_panels(titles, "Training time (s)", ylabel, legend, layout)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            for row, group in page.get_column(dataset).items():
                times, scores = interpolate_curves(group)
                style = {**styles[row], "linewidth": 1.1 if show_bands else 0.7}
                panel.plot(times, scores.mean(axis=0), markevery=[-1], **style)
                if show_bands and len(scores) > 1:
                    low, high = scores.min(axis=0), scores.max(axis=0)
                    panel.fill_between(times, low, high, color=style["color"], alpha=0.16, lw=0)
            set_log_x_axis(panel)
        text = "Validation score against training time (log scale): the mean over runs"
        if show_bands:
            text += ", with the range shaded"
        yield render_plot(name, format_caption(text, page), figure)


def _plot_pareto(
    cost_name: str,
    xlabel: str,
    get_cost: Callable[[RunGroup], float],
    section: Section,
    styles: RowStyles,
) -> Iterator[Plot]:
    def has_data(group: RunGroup) -> bool:
        return get_cost(group) > 0 and group.compute_mean("score") is not None

    comparable_keys = [
        (row, dataset)
        for dataset in section.datasets
        for row in find_comparable(section.get_column(dataset))
    ]
    section = section.filter_cells({key: section.cells[key] for key in comparable_keys})
    for name, page in paginate_panels(f"pareto-{cost_name}", section, has_data):
        titles, ylabel = get_score_labels(page, "Test")
        legend = build_legend_handles(page.rows, styles, linestyle="none")
        legend["Pareto front"] = Line2D([], [], **PARETO_FRONT_STYLE)
        figure, panels = create_panels(titles, xlabel, ylabel, legend)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            points = {
                row: (get_cost(group), 100 * (group.compute_mean("score") or 0))
                for row, group in page.get_column(dataset).items()
            }
            front_costs, front_scores = zip(*find_pareto_front(list(points.values())), strict=True)
            panel.plot(front_costs, front_scores, drawstyle="steps-post", **PARETO_FRONT_STYLE)
            for row, (cost, score) in points.items():
                panel.plot(cost, score, **{**styles[row], "linestyle": "none"})
            panel.margins(0.08)
            set_log_x_axis(panel)
        text = (
            f"Mean test score against {cost_name} (log scale), "
            "for models with equal splits and no failed run"
        )
        yield render_plot(name, format_caption(text, page), figure)


def plot_score_against_time(section: Section, styles: RowStyles) -> Iterator[Plot]:
    def get_seconds(group: RunGroup) -> float:
        return (group.compute_mean("precompute_s") or 0) + (group.compute_mean("train_s") or 0)

    return _plot_pareto("time", "Precompute + train (s)", get_seconds, section, styles)


def plot_score_against_memory(section: Section, styles: RowStyles) -> Iterator[Plot]:
    memory_type = get_memory_types(section)[-1]

    def get_gibibytes(group: RunGroup) -> float:
        return (group.compute_mean(MEMORY_MEASURES[memory_type]) or 0) / GIB

    xlabel = "Peak GPU memory (GiB)" if memory_type == "GPU" else "Peak RAM (GiB)"
    return _plot_pareto("memory", xlabel, get_gibibytes, section, styles)


def _format_total_time(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:.0f}"
    return f"{seconds:.1f}" if seconds >= 1 else format_quantity(seconds)


def _draw_phase_bars(panel: Axes, page: Section, dataset: DatasetColumn) -> None:
    rectangles, colors = [], []
    max_total = 0.0
    for row, group in page.get_column(dataset).items():
        y = page.rows.index(row)
        low, high = y - 0.36, y + 0.36
        end = 0.0
        for phase, color in PHASE_COLORS.items():
            start, end = end, end + (group.compute_mean(f"{phase}_s") or 0)
            rectangles.append([(start, low), (end, low), (end, high), (start, high)])
            colors.append(color)
        panel.text(end, y, f" {_format_total_time(end)}", va="center_baseline", size=6.5)
        max_total = max(max_total, end)
    panel.add_collection(PolyCollection(rectangles, facecolors=colors, linewidths=0))
    panel.set(xlim=(0, 1.25 * max_total), ylim=(len(page.rows) - 0.4, -0.6))


def plot_phase_times(section: Section) -> Iterator[Plot]:
    max_panels = MAX_PANELS if len(section.rows) < 14 else 6  # fewer tall panels fit on a page
    pages = paginate_panels(
        "phases", section, lambda group: group.compute_mean("train_s"), max_panels
    )
    for name, page in pages:
        labels = [format_plot_text(row.label, 24) for row in page.rows]
        height = max(0.6, len(labels) * (0.11 * count_max_lines(labels) + 0.015))
        layout = Layout(height, left=max(map(measure_text_width, labels)) + 0.15, gap=0.25)
        legend = {phase: Patch(color=color) for phase, color in PHASE_COLORS.items()}
        titles = [dataset.label for dataset in page.datasets]
        figure, panels = create_panels(titles, "Time (s)", "", legend, layout)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            _draw_phase_bars(panel, page, dataset)
            is_first_column = panel.get_position().x0 == panels[0].get_position().x0
            if is_first_column:
                panel.set_yticks(range(len(labels)), labels)
                panel.tick_params(axis="y", length=0)
            else:
                panel.set_yticks([])
        yield render_plot(
            name, format_caption("Mean time by phase, labeled with the total", page), figure
        )
