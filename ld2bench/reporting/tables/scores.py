"""Tables of test and validation scores."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ld2bench.records import Record
from ld2bench.reporting.aggregation import DatasetColumn, Section, join_labels
from ld2bench.reporting.budgets import describe_budgets
from ld2bench.reporting.document import Cell, Column, FilledColumn, Table, build_table_from_columns
from ld2bench.reporting.labels import format_count, format_count_range
from ld2bench.reporting.runs import RunKey
from ld2bench.reporting.statistics import rank_models
from ld2bench.reporting.tables.cells import (
    EPOCH_CAP_MARK,
    MAJORITY_MARK,
    SPLITS_MARK,
    build_mean_cell,
    build_number_cell,
    build_score_cells,
    format_run_count_note,
    get_majority_scores,
    get_modal_run_count,
    mark_best_cells,
)

MAJORITY_LABEL = "Majority class"
MAJORITY_NOTE = f"{MAJORITY_MARK}: not above the majority-class baseline."
SPLITS_NOTE = f"{SPLITS_MARK}: not ranked, because its splits differ from the rest of the column."
EPOCH_CAP_NOTE = f"{EPOCH_CAP_MARK}: a run reached the epoch cap, and may not have converged."
FAILED_RUNS_NOTE = "A cell with failed runs shows the mean of the other runs and is never bold."
RANK_MARKS_NOTE = "Bold: best. Italic or underlined: second best."
_TWO_CLASS_MEASURES = {
    "Accuracy": "accuracy",
    "ROC-AUC": "roc_auc",
    "Avg. precision": "average_precision",
}


def build_model_column(section: Section, *extra_labels: str) -> FilledColumn:
    labels = [row.label for row in section.rows] + list(extra_labels)
    return Column("Model", column_type="name"), [Cell(label) for label in labels]


def build_majority_notes(cells: Iterable[Cell]) -> list[str]:
    """Return the note on the majority mark if one of `cells` has that mark."""
    return [MAJORITY_NOTE] if any(MAJORITY_MARK in cell.mark for cell in cells) else []


def build_mark_notes(cells: Iterable[Cell]) -> list[str]:
    """Return the notes that explain the marks of `cells`, and why some are not ranked."""
    cells = list(cells)
    notes = build_majority_notes(cells)
    if any(SPLITS_MARK in cell.mark for cell in cells):
        notes.append(SPLITS_NOTE)
    if any(EPOCH_CAP_MARK in cell.mark for cell in cells):
        notes.append(EPOCH_CAP_NOTE)
    if any(not cell.is_comparable and SPLITS_MARK not in cell.mark for cell in cells):
        notes.append(FAILED_RUNS_NOTE)
    return notes


def build_score_notes(section: Section, columns: Sequence[FilledColumn]) -> list[str]:
    return [
        f"{format_run_count_note(get_modal_run_count(section))} {RANK_MARKS_NOTE}",
        *build_mark_notes(cell for _, cells in columns for cell in cells),
        describe_budgets(section),
    ]


def describe_positives(dataset_label: str, records: Sequence[Record]) -> str:
    """Return a note on the positive class of a binary task, and its size in the test nodes."""
    scored = [record for record in records if record.measures.test_positive_count is not None]
    if not scored:
        return f"{dataset_label}: no result has a count of test positives or an average precision."
    info = max(scored, key=lambda record: record.finished).trial.dataset
    positives = format_count_range(record.measures.test_positive_count for record in scored)
    total = format_count_range(record.measures.test_count for record in scored)
    return (
        f"{dataset_label}: the positive class is {info.positive_class!r}, "
        f"with {positives} of {total} test nodes."
    )


def describe_section_positives(section: Section) -> list[str]:
    """Return `describe_positives` for every binary task of `section`."""
    return [
        describe_positives(dataset.label, section.filter_datasets([dataset]).get_records())
        for dataset in section.datasets
        if dataset.info.task == "binary"
    ]


def _build_cells_with_baseline(
    section: Section, dataset: DatasetColumn, modal_run_count: int, measure: str
) -> list[Cell]:
    """Build one cell per model, then one for the majority-class predictor."""
    cells = build_score_cells(section, dataset, modal_run_count, measure)
    majority_scores: dict[RunKey, float] = {}
    for group in section.get_column(dataset).values():
        majority_scores |= get_majority_scores(group, measure)
    run_count = len(majority_scores)
    remark = f"(n={run_count})" if run_count and run_count != modal_run_count else ""
    majority_cell = replace(build_mean_cell(majority_scores.values()), remark=remark)
    return [*mark_best_cells(cells), majority_cell]


def build_scores_table(section: Section) -> Table:
    modal_run_count = get_modal_run_count(section)
    columns = [build_model_column(section, MAJORITY_LABEL)]
    for dataset in section.datasets:
        cells = _build_cells_with_baseline(section, dataset, modal_run_count, "score")
        columns.append((Column(dataset.label), cells))
    notes = build_score_notes(section, columns)
    if ranking := rank_models(section):
        average_ranks = ranking.average_ranks
        cells = [build_number_cell(average_ranks.get(row), ".2f") for row in section.rows]
        columns.append((Column("Rank"), [*mark_best_cells(cells, lowest=True), Cell()]))
        scope = format_count(len(ranking.datasets), "dataset")
        if len(ranking.datasets) < len(section.datasets):
            scope = (
                f"{join_labels(ranking.datasets)}, on which all ranked models have the same splits"
            )
        notes.append(f"Rank: mean over {scope}; a cell with a failed run ranks last.")
    if f1_datasets := [dataset for dataset in section.datasets if dataset.info.metric == "f1"]:
        notes.append(
            f"On {join_labels(f1_datasets)}, F1 is that of the positive class, at a threshold "
            "chosen on the validation nodes, and the baseline predicts every node positive."
        )
    notes += section.describe_conditions()
    title = f"Test score (%): {section.title}"
    return build_table_from_columns(f"scores-{section.name}", title, columns, notes)


def build_validation_table(section: Section) -> Table | None:
    modal_run_count = get_modal_run_count(section)
    if not modal_run_count:
        return None
    columns = [build_model_column(section)]
    for dataset in section.datasets:
        cells = build_score_cells(section, dataset, modal_run_count, "val_score")
        columns.append((Column(dataset.label), mark_best_cells(cells)))
    notes = build_score_notes(section, columns)
    notes.append("Each score is the maximum over epochs, so it is biased upward.")
    notes += section.describe_conditions()
    title = f"Validation score (%): {section.title}"
    return build_table_from_columns(f"validation-{section.name}", title, columns, notes)


def build_two_class_table(full_section: Section) -> Table | None:
    section = full_section.filter_datasets(
        dataset for dataset in full_section.datasets if dataset.info.task == "binary"
    )
    modal_run_count = get_modal_run_count(section)
    if not modal_run_count:
        return None
    columns = [build_model_column(section, MAJORITY_LABEL)]
    for dataset in section.datasets:
        for name, measure in _TWO_CLASS_MEASURES.items():
            cells = _build_cells_with_baseline(section, dataset, modal_run_count, measure)
            columns.append((Column(name, dataset.label), cells))
    notes = [*describe_section_positives(section), *build_score_notes(section, columns)]
    notes.append("All are measured at the epoch with the best validation score.")
    notes += section.describe_conditions()
    title = f"Test scores (%) on binary tasks: {section.title}"
    return build_table_from_columns(f"two-class-{section.name}", title, columns, notes)
