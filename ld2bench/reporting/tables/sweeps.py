"""The table of a sweep."""

from dataclasses import replace
from typing import cast

from ld2bench.reporting.aggregation import Sweep, SweepRow
from ld2bench.reporting.document import Cell, Column, FilledColumn, Table, build_table_from_columns
from ld2bench.reporting.tables.cells import (
    build_score_cells,
    format_run_count_note,
    get_modal_run_count,
    mark_best_cells,
)
from ld2bench.reporting.tables.scores import build_mark_notes


def build_sweep_table(sweep: Sweep) -> Table:
    """Build one row per point. Only validation scores are marked as best."""
    section = sweep.section
    modal_run_count = get_modal_run_count(section)
    columns: list[FilledColumn] = [
        (
            Column(key, column_type="name"),
            [Cell(cast(SweepRow, row).values[index]) for row in section.rows],
        )
        for index, key in enumerate(sweep.keys)
    ]
    for dataset in section.datasets:
        validation = build_score_cells(section, dataset, modal_run_count, "val_score")
        validation = [
            cell if cell.rank_mark == "best" else replace(cell, rank_mark=None)
            for cell in mark_best_cells(validation)
        ]
        test = build_score_cells(section, dataset, modal_run_count)
        columns.append((Column("Validation", dataset.label), validation))
        columns.append((Column("Test", dataset.label), test))
    notes = [
        f"{format_run_count_note(modal_run_count)} Bold: best validation score.",
        *build_mark_notes(cell for _, cells in columns for cell in cells),
        *section.describe_conditions(),
    ]
    title = f"Score (%) of {sweep.model_label} by {', '.join(sweep.keys)}: {section.title}"
    return build_table_from_columns(f"sweep-{section.name}", title, columns, notes)
