"""Panel grids, pagination, and PNG and PDF output."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ld2bench.records.metric_labels import get_metric_label
from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.style import (
    COLUMN_WIDTH,
    DPI,
    TEXT_WIDTH,
    count_max_lines,
    format_plot_text,
    measure_text_width,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.utils.iterables import split_evenly

MAX_PANELS = 9


def paginate_panels(
    prefix: str,
    section: Section,
    has_data: Callable[[RunGroup], object],
    max_panels: int = MAX_PANELS,
) -> Iterator[tuple[str, Section]]:
    """Split the cells that satisfy `has_data` into pages of at most `max_panels` datasets.

    Yields:
        The file name stem, which starts with `prefix`, and the section of every page.
    """
    plottable = section.filter_cells(
        {key: group for key, group in section.cells.items() if has_data(group)}
    )
    page_count = math.ceil(len(plottable.datasets) / max_panels)
    for number, datasets in enumerate(split_evenly(plottable.datasets, page_count), start=1):
        suffix = f"-{number}" if page_count > 1 else ""
        yield f"{prefix}-{section.name}{suffix}", plottable.filter_datasets(datasets)


def get_score_labels(page: Section, split: str) -> tuple[list[str], str]:
    """Return the panel titles and the score axis label. With mixed metrics, titles name them."""
    metrics = [get_metric_label(dataset.info) for dataset in page.datasets]
    if len(set(metrics)) == 1:
        return [dataset.label for dataset in page.datasets], f"{split} {metrics[0]} (%)"
    titles = [
        f"{dataset.label}: {metric}" for dataset, metric in zip(page.datasets, metrics, strict=True)
    ]
    return titles, f"{split} score (%)"


def format_caption(text: str, page: Section) -> str:
    return " ".join([f"{text}: {page.title}.", *page.describe_conditions()])


@dataclass(frozen=True)
class Layout:
    """The dimensions of a panel grid, in inches."""

    height: float = 1.55  # of a panel
    left: float = 0.55  # the left margin
    gap: float = 0.42  # between columns of panels


_DEFAULT_LAYOUT = Layout()


def create_panels(
    titles: Sequence[str],
    xlabel: str,
    ylabel: str,
    legend: Mapping[str, Artist],
    layout: Layout = _DEFAULT_LAYOUT,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel per title, above a common legend.

    A single panel has the width of a paper's column, and several have the text width. Positions
    are computed here because matplotlib's layout engines take longer than the drawing.
    """
    column_count = 2 if len(titles) == 4 else min(len(titles), 3)
    row_count = math.ceil(len(titles) / column_count)
    width = max(COLUMN_WIDTH, layout.left + 2) if column_count == 1 else TEXT_WIDTH
    panel_width = (width - layout.left - 0.15 - layout.gap * (column_count - 1)) / column_count
    titles = [format_plot_text(title, int(panel_width / 0.075)) for title in titles]
    title_height = 0.24 + 0.13 * (count_max_lines(titles) - 1)
    row_height = title_height + layout.height + 0.4

    labels = [format_plot_text(label, 34) for label in legend]
    legend_entry_width = max(map(measure_text_width, labels), default=0) + 0.46
    legend_row_count = math.ceil(len(labels) / max(1, int(width / legend_entry_width)))
    legend_height = legend_row_count * (0.125 * count_max_lines(labels) + 0.045)
    height = row_count * row_height + legend_height + 0.12

    figure = Figure((width, height))
    panels = []
    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        left = layout.left + column * (panel_width + layout.gap)
        bottom = height - row * row_height - title_height - layout.height
        box = (left / width, bottom / height, panel_width / width, layout.height / height)
        panel = figure.add_axes(
            box, title=title, xlabel=xlabel, ylabel=ylabel if column == 0 else ""
        )
        panel.xaxis.set_label_coords(0.5, -0.22 / layout.height)
        panel.yaxis.set_label_coords((0.17 - layout.left) / panel_width, 0.5)
        panel.locator_params(nbins=5, steps=[1, 2, 5, 10], min_n_ticks=3)
        panels.append(panel)
    if labels:
        figure.legend(
            list(legend.values()),
            labels,
            loc="lower center",
            ncols=math.ceil(len(labels) / legend_row_count),
            columnspacing=1.0,
            handlelength=2.6,
            handletextpad=0.5,
            labelspacing=0.4,
        )
    return figure, panels


def set_log_x_axis(panel: Axes) -> None:
    """Set a logarithmic x axis with a few decimal labels. Call this after plotting the data."""
    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(_select_log_locator(math.log10(high / low)))
    panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    panel.xaxis.set_minor_locator(ticker.NullLocator())


def _select_log_locator(decades: float) -> ticker.Locator:
    if decades < 0.9:
        return ticker.MaxNLocator(4)
    if decades < 1.7:
        return ticker.LogLocator(subs=(1.0, 2.0, 5.0), numticks=7)
    return ticker.LogLocator(subs=(1.0, 3.0) if decades < 2.4 else (1.0,), numticks=7)


def render_plot(name: str, caption: str, figure: Figure) -> Plot:
    """Render `figure` as PNG and PDF. The same figure always gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    # A palette makes the file much smaller. Quantization darkens white slightly, so restore it.
    indexed = pixels.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    indexed.putpalette([255 if level > 252 else level for level in indexed.getpalette() or ()])
    indexed.save(png, "PNG", dpi=(DPI, DPI))
    omitted_metadata = dict.fromkeys(("CreationDate", "Creator", "Producer"))
    figure.savefig(pdf, format="pdf", metadata=omitted_metadata)
    return Plot(name, caption, figure.get_figwidth(), png.getvalue(), pdf.getvalue())
