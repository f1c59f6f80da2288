"""The plots of every section of a report, in order."""

from collections.abc import Iterator, Sequence, Set

from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.costs import (
    plot_convergence,
    plot_phase_times,
    plot_score_against_memory,
    plot_score_against_time,
)
from ld2bench.reporting.plots.epochs import plot_loss_by_epoch, plot_score_by_epoch
from ld2bench.reporting.plots.precision_recall import plot_precision_recall
from ld2bench.reporting.plots.ranks import plot_ranks
from ld2bench.reporting.plots.style import assign_model_styles, use_plot_style
from ld2bench.reporting.plots.sweeps import plot_sweep


def plot_sections(sections: Sequence[Section]) -> list[list[Plot]]:
    """Return one list of plots per section. A model has the same color in all of them."""
    models = {row.model for section in sections for row in section.rows}
    with use_plot_style():
        return [list(filter(None, _iter_plots(section, models))) for section in sections]


def _iter_plots(section: Section, report_models: Set[str]) -> Iterator[Plot | None]:
    styles = assign_model_styles(section.rows, report_models)
    yield plot_ranks(section, styles)
    yield from plot_precision_recall(section, styles)
    for sweep in section.sweeps:
        yield from plot_sweep(sweep)
    yield from plot_loss_by_epoch(section, styles)
    yield from plot_score_by_epoch(section, styles)
    for hardware_section in section.hardware_sections:
        yield from plot_convergence(hardware_section, styles)
        yield from plot_score_against_time(hardware_section, styles)
        yield from plot_score_against_memory(hardware_section, styles)
        yield from plot_phase_times(hardware_section)
