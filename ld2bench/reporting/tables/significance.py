"""The table of paired tests of every model against the best model or a reference."""

from dataclasses import dataclass
from statistics import fmean

from ld2bench.reporting.aggregation import DatasetColumn, ModelRow, Section, join_labels
from ld2bench.reporting.document import Cell, Column, Table
from ld2bench.reporting.runs import find_best
from ld2bench.reporting.statistics import (
    MIN_PAIR_COUNT,
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_paired_differences,
    compute_paired_p_value,
)
from ld2bench.reporting.tables.cells import build_mean_cell, build_number_cell

LOW_POWER_PAIR_COUNT = 10  # below this, the table warns that the test has little power


@dataclass(frozen=True)
class _Comparison:
    dataset: DatasetColumn
    row: ModelRow
    reference_row: ModelRow
    has_failures: bool
    differences: list[float]
    p_value: float | None
    corrected_p_value: float | None

    @property
    def verdict(self) -> str:
        if self.has_failures:
            return "failed runs"
        if not self.differences:
            return "different splits"
        if self.corrected_p_value is None:
            return "too few pairs" if len(self.differences) < MIN_PAIR_COUNT else "zero variance"
        if self.corrected_p_value >= SIGNIFICANCE_LEVEL:
            return "not significant"
        return "better" if fmean(self.differences) > 0 else "worse"


def _compare_models(
    section: Section, dataset: DatasetColumn, reference: str | None
) -> list[_Comparison]:
    """Compare every model on `dataset` with `reference`, or with the best model if it is None."""
    groups = {
        row: group
        for row, group in section.get_column(dataset).items()
        if group.compute_mean("score") is not None
    }
    if reference is None:
        reference_row = find_best(groups, "score")
    else:
        versions = [row for row in groups if row.model == reference]
        reference_row = max(versions, key=lambda row: groups[row].last_used, default=None)
    if reference_row is None:
        return []
    reference_group = groups.pop(reference_row)
    failed_rows = {
        row
        for row, group in groups.items()
        if group.failure_counts or reference_group.failure_counts
    }
    differences: dict[ModelRow, list[float]] = {row: [] for row in groups}
    for row in groups.keys() - failed_rows:
        differences[row] = compute_paired_differences(
            groups[row], reference_group, dataset.info.official_splits
        )
    p_values = list(map(compute_paired_p_value, differences.values()))
    corrected_p_values = apply_holm_correction(p_values)
    return [
        _Comparison(
            dataset, row, reference_row, row in failed_rows, differences[row], p_value, corrected
        )
        for row, p_value, corrected in zip(differences, p_values, corrected_p_values, strict=True)
    ]


def _build_p_value_cell(p_value: float | None) -> Cell:
    if p_value is not None and p_value < 0.001:
        return Cell("<0.001", p_value, {"value": p_value})
    return build_number_cell(p_value, ".3f")


def _build_row(comparison: _Comparison) -> list[Cell]:
    return [
        Cell(comparison.dataset.label),
        Cell(comparison.row.label),
        Cell(comparison.reference_row.label),
        build_mean_cell(comparison.differences),
        build_number_cell(len(comparison.differences)),
        _build_p_value_cell(comparison.p_value),
        _build_p_value_cell(comparison.corrected_p_value),
        Cell(comparison.verdict),
    ]


def build_significance_table(section: Section, reference: str | None = None) -> Table | None:
    comparisons = []
    for dataset in section.datasets:
        comparisons += _compare_models(section, dataset, reference)
    if not comparisons:
        return None
    heading = "Reference" if reference else "Best"
    columns = [Column(name, column_type="name") for name in ("Dataset", "Model", heading)]
    columns += map(Column, ("Difference", "Pairs", "p", "Corrected p"))
    columns.append(Column("Verdict", column_type="name"))
    target = "the reference model" if reference else "the model with the best mean"
    notes = [
        f"Two-sided paired t-tests against {target} at the 5% level, with Holm's correction "
        "within each dataset.",
        f"Difference: model minus {heading.lower()} in percentage points, as mean ± sample SD over "
        "the splits that both have. Runs that repeat a split are averaged. "
        f"A test requires {MIN_PAIR_COUNT} pairs and no failed run.",
        "The p-values are biased downward, because the splits overlap"
        + ("." if reference else " and the best model is selected on these scores."),
    ]
    if any(len(comparison.differences) < LOW_POWER_PAIR_COUNT for comparison in comparisons):
        notes.append(
            f"With fewer than {LOW_POWER_PAIR_COUNT} pairs the test has low power: "
            "not significant does not mean equal."
        )
    single_split = [dataset for dataset in section.datasets if dataset.info.official_splits == 1]
    if single_split:
        labels = join_labels(single_split)
        notes.append(f"Single split, so pairs differ only in the seed: {labels}.")
    notes += section.describe_conditions()
    rows = list(map(_build_row, comparisons))
    return Table(f"tests-{section.name}", f"Paired tests: {section.title}", columns, rows, notes)
