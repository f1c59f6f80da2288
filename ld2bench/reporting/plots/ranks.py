"""The critical-difference diagram of Demšar (2006)."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from ld2bench.reporting.aggregation import ModelRow, Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.layout import render_plot
from ld2bench.reporting.plots.style import (
    COLUMN_WIDTH,
    TEXT_WIDTH,
    RowStyles,
    count_max_lines,
    format_plot_text,
    measure_text_width,
)
from ld2bench.reporting.statistics import (
    SIGNIFICANCE_LEVEL,
    compute_critical_difference,
    compute_friedman_p_value,
    find_cliques,
    rank_models,
)


def plot_ranks(section: Section, styles: RowStyles) -> Plot | None:
    """Plot the diagram, or return None for fewer than three ranked models or two datasets."""
    ranking = rank_models(section)
    if ranking is None or len(ranking.datasets) < 2 or len(ranking.ranks) < 3:
        return None
    dataset_count = len(ranking.datasets)
    average_ranks = dict(sorted(ranking.average_ranks.items(), key=lambda item: item[1]))
    critical_difference = compute_critical_difference(len(average_ranks), dataset_count)
    p_value = compute_friedman_p_value(ranking)
    # Nemenyi's post-hoc test applies only if Friedman's test rejects the null hypothesis.
    threshold = critical_difference if p_value < SIGNIFICANCE_LEVEL else math.inf
    cliques = find_cliques(list(average_ranks.values()), threshold)

    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    title = (
        f"{dataset_count} datasets, Friedman {p_text}, "
        f"critical difference {critical_difference:.2f}"
    )
    sentences = [
        f"Average rank of the test score: {section.title}.",
        "A bar joins models with no significant difference (Friedman and Nemenyi tests, 5% level).",
    ]
    if dataset_count < 10:
        sentences.append("With fewer than 10 datasets the tests have low power.")
    sentences += section.filter_datasets(ranking.datasets).describe_conditions()
    figure = _draw_diagram(average_ranks, cliques, title, styles)
    return render_plot(f"ranks-{section.name}", " ".join(sentences), figure)


def _draw_diagram(
    average_ranks: Mapping[ModelRow, float],
    cliques: Sequence[tuple[float, float]],
    title: str,
    styles: RowStyles,
) -> Figure:
    """Draw the better half of the models on the left. y is in inches below the rank axis."""
    model_count = len(average_ranks)
    left_count = math.ceil(model_count / 2)
    labels = {
        row: format_plot_text(f"{row.label}  {rank:.2f}", 32) for row, rank in average_ranks.items()
    }
    margin = max(map(measure_text_width, labels.values())) + 0.2
    width = max(COLUMN_WIDTH, 2 * margin + 1.3) if model_count <= 10 else TEXT_WIDTH
    label_spacing = 0.03 + 0.125 * count_max_lines(labels.values())
    first_label_y = 0.16 + 0.06 * len(cliques)
    panel_height = first_label_y + label_spacing * (left_count - 0.5)
    header_height = 0.62
    height = header_height + panel_height + 0.05

    figure = Figure((width, height))
    figure.text(0.5, 1 - 0.06 / height, title, ha="center", va="top", size=7)
    box = (margin / width, 0.05 / height, 1 - 2 * margin / width, panel_height / height)
    panel = figure.add_axes(box)
    panel.set(
        xlim=(1, model_count), ylim=(panel_height, 0), yticks=[], xlabel="Average rank (1 is best)"
    )
    panel.set_xticks(range(1, model_count + 1, math.ceil(model_count / 14)))
    panel.xaxis.set(ticks_position="top", label_position="top")
    panel.spines[:].set_visible(False)
    panel.spines["top"].set_visible(True)
    overhang = 0.06 * (model_count - 1) / (width - 2 * margin)  # 0.06 inches, in ranks
    for index, (row, rank) in enumerate(average_ranks.items()):
        if index < left_count:
            y = first_label_y + label_spacing * index
            line_end = 1 - overhang
            label_x, alignment = line_end - 1.2 * overhang, "right"
        else:
            y = first_label_y + label_spacing * (model_count - 1 - index)
            line_end = model_count + overhang
            label_x, alignment = line_end + 1.2 * overhang, "left"
        style = {**styles[row], "linestyle": "-", "linewidth": 0.8}
        panel.plot([rank, rank, line_end], [0, y, y], markevery=[-1], clip_on=False, **style)
        panel.text(label_x, y, labels[row], ha=alignment, va="center_baseline")
    for index, (start, end) in enumerate(cliques):
        y = 0.08 + 0.06 * index
        bar = [start - overhang / 3, end + overhang / 3]
        panel.plot(bar, [y, y], color="black", linewidth=2, clip_on=False)
    return figure
