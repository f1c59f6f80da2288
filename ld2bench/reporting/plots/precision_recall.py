"""Precision-recall curves of binary tasks."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.lines import Line2D

from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.layout import (
    Layout,
    create_panels,
    format_caption,
    paginate_panels,
    render_plot,
)
from ld2bench.reporting.plots.style import MAX_BANDS, RowStyles, Style, build_legend_handles
from ld2bench.reporting.runs import RunGroup, RunKey
from ld2bench.reporting.tables.cells import get_majority_scores
from ld2bench.reporting.tables.scores import describe_section_positives

_CHANCE_STYLE: Style = {"color": "#555555", "linewidth": 0.7, "linestyle": ":"}
_MARKER_STEP = 17  # in points of a curve


def _get_curves(group: RunGroup) -> list[list[float]]:
    curves = (record.measures.precision_curve for record in group.successful_records)
    return [curve for curve in curves if curve]


def plot_precision_recall(section: Section, styles: RowStyles) -> Iterator[Plot]:
    for name, page in paginate_panels("precision-recall", section, _get_curves):
        legend = build_legend_handles(page.rows, styles)
        legend["Chance"] = Line2D([], [], **_CHANCE_STYLE)
        titles = [dataset.label for dataset in page.datasets]
        figure, panels = create_panels(titles, "Recall (%)", "Precision (%)", legend, Layout(2.0))
        line_width = 1.1 if len(page.rows) <= MAX_BANDS else 0.7
        for panel, dataset in zip(panels, page.datasets, strict=True):
            positive_fractions: dict[RunKey, float] = {}
            for index, (row, group) in enumerate(page.get_column(dataset).items()):
                precisions = 100 * np.mean(_get_curves(group), axis=0)
                recalls = np.linspace(0, 100, len(precisions) + 1)[1:]
                # Staggered, so that the markers of similar curves do not hide one another.
                markers = (3 * index % _MARKER_STEP, _MARKER_STEP)
                style = {**styles[row], "linewidth": line_width}
                panel.plot(recalls, precisions, markevery=markers, **style)
                positive_fractions |= get_majority_scores(group, "average_precision")
            panel.axhline(100 * fmean(positive_fractions.values()), **_CHANCE_STYLE)
            panel.set(xlim=(0, 102), xticks=range(0, 101, 20), ylim=(0, None))
        caption = format_caption("Test precision against recall, as the mean over runs", page)
        yield render_plot(name, " ".join([caption, *describe_section_positives(page)]), figure)
