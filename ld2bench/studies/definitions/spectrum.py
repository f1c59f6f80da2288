"""Figure 4: the leading eigenvalues of the adjacency, as computed by LD²'s spectral channel."""

from collections.abc import Iterator

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import Cell, Column, Plot
from ld2bench.reporting.plots import style
from ld2bench.reporting.plots.layout import (
    create_panels,
    format_caption,
    paginate_panels,
    render_plot,
    set_log_x_axis,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import build_failure_cell, build_number_cell
from ld2bench.studies.artifacts import DATASET_COLUMN, build_study_table
from ld2bench.studies.base import Study, StudyArtifacts, Sweep

_TABULATED_RANKS = (2, 10, 100)
_COLUMNS = (
    DATASET_COLUMN,
    Column("H1"),
    Column("Rank"),
    Column("|μ(1)|"),
    *(Column(f"k = {k}", "|μ(k) / μ(1)|") for k in (*_TABULATED_RANKS, "rank")),
    Column("Kept (%)"),
)
_LINE_STYLE: style.Style = {"color": "#0072B2"}
_BAND_STYLE: style.Style = {"color": "#E69F00", "alpha": 0.4, "linewidth": 0}
_EIGENVALUE_NOTE = (
    "μ(k) is the eigenvalue of the unnormalised adjacency with the kth largest magnitude, or in a "
    "directed graph the kth singular value. It is the norm of the spectral channel's kth column."
)


def _compute_column_means(runs: RunGroup, statistic: str) -> np.ndarray:
    """Average the diagnostic `<statistic>_<k>` over the runs, for every spectral column k."""
    trial = runs.first_record.trial
    column_count = min(trial.settings["rank"], trial.dataset.nodes)
    values = [
        [record.measures.diagnostics[f"{statistic}_{k}"] for k in range(column_count)]
        for record in runs.successful_records
    ]
    return np.mean(values, axis=0)


def _build_row(dataset: DatasetColumn, runs: RunGroup) -> list[Cell]:
    row = [Cell(dataset.label), build_number_cell(dataset.info.homophily_1hop, ".3f")]
    if not runs.successful_records:
        row.append(build_failure_cell(runs))
        return row + [Cell()] * (len(_COLUMNS) - len(row))
    norms = _compute_column_means(runs, "norm")
    ratios = norms / (norms[0] or 1)
    row += [build_number_cell(len(norms)), build_number_cell(norms[0], ".2f")]
    for rank in (*_TABULATED_RANKS, len(norms)):
        row.append(build_number_cell(ratios[rank - 1], ".3f") if rank <= len(norms) else Cell())
    # The squares of all eigenvalues sum to the arc count.
    row.append(build_number_cell(100 * np.square(norms).sum() / (dataset.info.arcs or 1), ".1f"))
    return row


def _plot_spectra(section: Section) -> Iterator[Plot]:
    legend = {
        "Eigenvalue": Line2D([], [], **_LINE_STYLE),
        "Entries of its column": Patch(**_BAND_STYLE),
    }
    caption = (
        f"Leading eigenvalues (log scale for k). {_EIGENVALUE_NOTE} The band spans the quartiles "
        "of that column's magnitudes, times the square root of the node count. It lies far under "
        "the line where the eigenvector rests on few nodes"
    )
    for name, page in paginate_panels("spectrum", section, lambda runs: runs.successful_records):
        titles = [dataset.label for dataset in page.datasets]
        figure, panels = create_panels(titles, "Rank k", "Magnitude relative to |μ(1)|", legend)
        for panel, dataset in zip(panels, page.datasets, strict=True):
            runs = page.cells[page.rows[0], dataset]
            norms = _compute_column_means(runs, "norm")
            max_norm = norms[0] or 1
            ranks = np.arange(1, len(norms) + 1)
            lower_quartiles = _compute_column_means(runs, "low") / max_norm
            upper_quartiles = _compute_column_means(runs, "high") / max_norm
            panel.fill_between(ranks, lower_quartiles, upper_quartiles, **_BAND_STYLE)
            panel.plot(ranks, norms / max_norm, **_LINE_STYLE)
            panel.set_ylim(0, max(1.05, panel.dataLim.ymax))
            set_log_x_axis(panel)
        yield render_plot(name, format_caption(caption, page), figure)


def _build_artifacts(section: Section, _: Sweep) -> StudyArtifacts:
    rows = [
        _build_row(dataset, section.cells[section.rows[0], dataset]) for dataset in section.datasets
    ]
    notes = [
        _EIGENVALUE_NOTE,
        "H1: node homophily. Kept: the leading eigenvalues' share of the sum of all squares.",
    ]
    yield build_study_table("spectrum", "Leading eigenvalues", section, _COLUMNS, rows, notes)
    yield from _plot_spectra(section)


STUDY = Study(
    suite={
        "datasets": [
            "squirrel",
            "penn94",
            "arxiv-year",
            "genius",
            "twitch-gamers",
            "pokec",
            "snap-patents",
            "protein",
            "reddit",
        ],
        "runs": 1,
    },
    build_artifacts=_build_artifacts,
    settings={"rank": 256, "epochs": 1},
    model_files=("spectrum.py",),
)
