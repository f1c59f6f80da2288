"""The plot of a sweep."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ld2bench.reporting.aggregation import Sweep, SweepRow
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.layout import (
    create_panels,
    format_caption,
    get_score_labels,
    paginate_panels,
    render_plot,
)
from ld2bench.reporting.plots.style import COLORS, Style, format_plot_text, get_distinct_color
from ld2bench.reporting.runs import RunGroup
from ld2bench.utils.iterables import group_by

_MEASURE_STYLES: dict[str, Style] = {
    "val_score": {"label": "Validation", "linestyle": "--", "marker": "o", "fillstyle": "none"},
    "score": {"label": "Test", "linestyle": "-", "marker": "s"},
}
_MAX_TICK_CHARACTERS = 24  # per panel, above which the tick labels are thinned out


def _has_complete_scores(group: RunGroup) -> bool:
    return not group.failure_counts and group.compute_mean("val_score") is not None


def plot_sweep(sweep: Sweep) -> Iterator[Plot]:
    """Plot scores against the setting with the most values, with one color per other point."""
    rows = cast(Sequence[SweepRow], sweep.section.rows)
    value_lists = [
        list(dict.fromkeys(values)) for values in zip(*(row.values for row in rows), strict=True)
    ]
    x_index = max(range(len(sweep.keys)), key=lambda index: len(value_lists[index]))
    x_values = _sort_numbers(value_lists[x_index])

    def format_series(row: SweepRow) -> str:
        assignments = [f"{key}={value}" for key, value in zip(sweep.keys, row.values, strict=True)]
        return ", ".join(assignments[:x_index] + assignments[x_index + 1 :])

    rows_by_series = group_by(rows, format_series)
    colors = {name: get_distinct_color(index, COLORS) for index, name in enumerate(rows_by_series)}
    legend: dict[str, Artist] = {
        style["label"]: Line2D([], [], color=colors.get("", "black"), **style)
        for style in _MEASURE_STYLES.values()
    }
    legend |= {name: Line2D([], [], color=color) for name, color in colors.items() if name}
    for name, page in paginate_panels("sweep", sweep.section, _has_complete_scores):
        titles, ylabel = get_score_labels(page, "Mean")
        xlabel = format_plot_text(sweep.keys[x_index], 40)
        figure, panels = create_panels(titles, xlabel, ylabel, legend)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            for series, series_rows in rows_by_series.items():
                groups = {
                    row.values[x_index]: page.cells.get((row, dataset)) for row in series_rows
                }
                _draw_series(panel, [groups.get(value) for value in x_values], colors[series])
            _set_value_ticks(panel, x_values)
        text = (
            f"Mean validation and test score of {sweep.model_label} by {', '.join(sweep.keys)}, "
            "with the range of the test scores shaded and points with failed runs omitted"
        )
        yield render_plot(name, format_caption(text, page), figure)


def _sort_numbers(values: list[str]) -> list[str]:
    try:
        return sorted(values, key=float)
    except ValueError:
        return values


def _draw_series(panel: Axes, groups: Sequence[RunGroup | None], color: str) -> None:
    for measure, style in _MEASURE_STYLES.items():
        samples = [
            100 * np.array((group and list(group.get_values_by_run(measure).values())) or [np.nan])
            for group in groups
        ]
        panel.plot([sample.mean() for sample in samples], color=color, markersize=3.5, **style)
        if measure == "score":
            low, high = [sample.min() for sample in samples], [sample.max() for sample in samples]
            panel.fill_between(range(len(samples)), low, high, color=color, alpha=0.14, lw=0)


def _set_value_ticks(panel: Axes, values: Sequence[str]) -> None:
    """Label evenly spaced positions, since values may be log-spaced or not numbers."""
    step = 1 + (len(values) - 1) * max(map(len, values)) // _MAX_TICK_CHARACTERS
    labels = [format_plot_text(value, _MAX_TICK_CHARACTERS) for value in values[::step]]
    panel.set_xticks(range(0, len(values), step), labels)
    panel.set_xlim(-0.4, len(values) - 0.6)
