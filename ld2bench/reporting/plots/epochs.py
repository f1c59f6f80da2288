"""Plots of the training loss and the validation score by epoch."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.labels import MODEL_ORDER
from ld2bench.reporting.plots.layout import (
    Layout,
    create_panels,
    format_caption,
    get_score_labels,
    paginate_panels,
    render_plot,
)
from ld2bench.reporting.plots.style import MAX_BANDS, RowStyles, build_legend_handles
from ld2bench.reporting.runs import RunGroup

MAX_POINT_COUNT = 48  # of a curve


def _get_curves(field: str, group: RunGroup) -> list[list[float | None]]:
    if not group.has_epochs:
        return []
    curves = (getattr(record.history, field) for record in group.successful_records)
    return [curve for curve in curves if any(value is not None for value in curve)]


def sample_epochs(group: RunGroup, field: str) -> tuple[np.ndarray, np.ndarray]:
    """Return epoch numbers, and the history `field` at those epochs, of shape (runs, epochs).

    A run that has stopped retains its last value, and a missing value is NaN.
    """
    curves = _get_curves(field, group)
    last_index = max(map(len, curves)) - 1
    # Quadratic spacing keeps the early epochs, where the curves are steepest.
    indices = sorted(set(np.rint(last_index * np.linspace(0, 1, MAX_POINT_COUNT) ** 2).astype(int)))
    if last_index < MAX_POINT_COUNT:
        indices = list(range(last_index + 1))
    values = [np.array(curve, dtype=float).take(indices, mode="clip") for curve in curves]
    return np.array(indices) + 1, np.array(values)


def plot_loss_by_epoch(section: Section, styles: RowStyles) -> Iterator[Plot]:
    return _plot_history("loss", "loss", "Training loss", section, styles)


def plot_score_by_epoch(section: Section, styles: RowStyles) -> Iterator[Plot]:
    return _plot_history("validation", "val_score", "Validation score", section, styles)


def _plot_history(
    prefix: str, field: str, quantity: str, section: Section, styles: RowStyles
) -> Iterator[Plot]:
    is_filtered = len(section.rows) > MAX_BANDS
    if is_filtered:  # the built-in models' curves would obscure the user's
        section = section.filter_cells(
            {key: group for key, group in section.cells.items() if key[0].model not in MODEL_ORDER}
        )
    for name, page in paginate_panels(f"epochs-{prefix}", section, partial(_get_curves, field)):
        if field == "val_score":
            (titles, ylabel), scale = get_score_labels(page, "Validation"), 100
        else:
            titles, ylabel, scale = [dataset.label for dataset in page.datasets], quantity, 1
        show_bands = len(page.rows) <= MAX_BANDS
        legend = build_legend_handles(page.rows, styles)
        layout = Layout() if show_bands else Layout(height=2.0)
        figure, panels = create_panels(titles, "Epoch", ylabel, legend, layout)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            for row, group in page.get_column(dataset).items():
                epochs, values = sample_epochs(group, field)
                values *= scale
                style = {**styles[row], "linewidth": 1.1 if show_bands else 0.7}
                panel.plot(epochs, values.mean(axis=0), markevery=[-1], **style)
                if show_bands and len(values) > 1:
                    low, high = values.min(axis=0), values.max(axis=0)
                    panel.fill_between(epochs, low, high, color=style["color"], alpha=0.16, lw=0)
            panel.locator_params("x", integer=True, min_n_ticks=1)
        text = f"{quantity} by epoch: the mean over runs, with stopped runs at their last value"
        if show_bands:
            text += ", and the range shaded"
        if is_filtered:
            text += "; built-in models are omitted"
        yield render_plot(name, format_caption(text, page), figure)
