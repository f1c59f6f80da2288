"""Figure 5: the validation score against training time."""

from statistics import fmean

from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Cell, Column
from ld2bench.reporting.plots.costs import plot_convergence
from ld2bench.reporting.plots.style import assign_model_styles
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import (
    build_number_cell,
    build_quantity_cell,
    format_run_count_note,
    get_modal_run_count,
)
from ld2bench.reporting.tables.costs import build_cost_cells, make_mean_quantity
from ld2bench.runner.suite import PAPER_MODELS, load_suite
from ld2bench.studies.artifacts import DATASET_COLUMN, build_study_table, build_validation_cell
from ld2bench.studies.base import Study, StudyArtifacts, Sweep


def _build_time_to_best_cell(runs: RunGroup) -> Cell:
    times = [
        record.history.train_s[(record.measures.best_epoch or 1) - 1]
        for record in runs.successful_records
    ]
    return build_quantity_cell(fmean(times))


_CELL_BUILDERS = {
    "Validation (%)": build_validation_cell,
    "Best epoch": lambda runs: build_number_cell(runs.compute_mean("best_epoch")),
    "To best (s)": _build_time_to_best_cell,
    "Epochs": lambda runs: build_number_cell(runs.compute_mean("epochs")),
    "Train (s)": make_mean_quantity("train_s"),
    "Precompute (s)": make_mean_quantity("precompute_s"),
}


def _build_artifacts(section: Section, _: Sweep) -> StudyArtifacts:
    columns = [DATASET_COLUMN, Column("Model", column_type="name"), *map(Column, _CELL_BUILDERS)]
    for hardware_section in section.hardware_sections:
        run_count = get_modal_run_count(hardware_section)
        rows = []
        for dataset in hardware_section.datasets:
            for model_row, runs in hardware_section.get_column(dataset).items():
                cells = build_cost_cells(runs, _CELL_BUILDERS, run_count)
                rows.append([Cell(dataset.label), Cell(model_row.label), *cells])
        notes = [
            format_run_count_note(run_count),
            "Training times leave out precomputation and validation.",
        ]
        yield build_study_table(
            "convergence", "Best validation score", hardware_section, columns, rows, notes
        )
        yield from plot_convergence(hardware_section, assign_model_styles(section.rows))


STUDY = Study(
    suite={"datasets": load_suite("large-hetero").datasets, "models": PAPER_MODELS},
    build_artifacts=_build_artifacts,
)
