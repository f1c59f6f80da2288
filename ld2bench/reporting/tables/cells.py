"""The score, cost and failure cells that reports and studies have in common."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import Cell, RankMark
from ld2bench.reporting.runs import RunGroup, RunKey, find_comparable

MAJORITY_MARK = "†"  # on a score that does not exceed the majority-class predictor's
SPLITS_MARK = "‡"  # on a score from other splits than the rest of its column
EPOCH_CAP_MARK = "+"  # on a score from a run that the setting `epochs` ended
_MAJORITY_MEASURES = {"score": "majority_score", "accuracy": "majority_accuracy"}
_FLOAT32_TOLERANCE = 1e-7  # scores may have been computed in single precision


def get_modal_run_count(section: Section) -> int:
    """Return the mode of the cells' numbers of successful runs, or 0 if no run succeeded."""
    frequencies = Counter(
        len(group.successful_records)
        for group in section.cells.values()
        if group.successful_records
    )
    return max(frequencies, key=lambda run_count: (frequencies[run_count], run_count), default=0)


def format_run_count_note(modal_run_count: int, spread: bool = True) -> str:
    if not modal_run_count:
        return "No run succeeded."
    statistic = "Mean ± sample SD" if spread else "Mean"
    return f"{statistic} over runs; n={modal_run_count} unless stated in the cell."


def format_run_count_remark(group: RunGroup, run_count: int, modal_run_count: int) -> str:
    """Format a remark such as "(n=4, 1 OOM)", or return "" if the table's note covers the cell."""
    if run_count == modal_run_count and not group.failure_counts:
        return ""
    failures = "".join(f", {count} {label}" for label, count in group.failure_counts.items())
    return f"(n={run_count}{failures})"


def format_quantity(value: float) -> str:
    """Format a time or size with two decimals, or two significant digits if that is more."""
    if not 0 < value < 0.0995:
        return f"{value:.2f}"
    exponent = int(f"{value:.1e}".partition("e")[2])
    return f"{value:.{1 - exponent}f}"


def get_majority_scores(group: RunGroup, measure: str) -> dict[RunKey, float]:
    """Return the majority-class predictor's value of `measure` for every run."""
    if measure == "roc_auc":
        return dict.fromkeys(group.get_values_by_run(measure), 0.5)
    if measure == "average_precision":
        test_counts = group.get_values_by_run("test_count")
        positive_counts = group.get_values_by_run("test_positive_count")
        return {key: count / test_counts[key] for key, count in positive_counts.items() if count}
    if measure not in _MAJORITY_MEASURES:
        return {}
    return group.get_values_by_run(_MAJORITY_MEASURES[measure])


def build_mean_cell(scores: Collection[float]) -> Cell:
    """Build a "mean ± SD" cell in percent from fractions. A single score has no SD."""
    if not scores:
        return Cell()
    percents = [100 * score for score in scores]
    mean = fmean(percents)
    if len(percents) == 1:
        return Cell(f"{mean:.2f}", round(mean, 2), {"mean": mean, "sd": None, "n": 1})
    sd = math.sqrt(math.fsum((percent - mean) ** 2 for percent in percents) / (len(percents) - 1))
    raw_values = {"mean": mean, "sd": round(sd, 10), "n": len(percents)}
    return Cell(f"{mean:.2f} ± {sd:.2f}", round(mean, 2), raw_values)


def build_failure_cell(group: RunGroup) -> Cell:
    return Cell(f"({', '.join(group.failure_counts)})")


def build_score_cell(group: RunGroup | None, modal_run_count: int, measure: str = "score") -> Cell:
    if group is None:
        return Cell()
    if not group.successful_records:
        return build_failure_cell(group)
    scores = group.get_values_by_run(measure)
    if not scores:
        is_stored = group.compute_mean("test_positive_count") is not None  # since format 3
        return Cell("(undefined)") if is_stored or measure != "average_precision" else Cell()
    majority_scores = get_majority_scores(group, measure)
    margins = [
        score - majority_scores[key] for key, score in scores.items() if key in majority_scores
    ]
    mark = MAJORITY_MARK if margins and fmean(margins) <= _FLOAT32_TOLERANCE else ""
    remark = format_run_count_remark(group, len(scores), modal_run_count)
    cell = build_mean_cell(scores.values())
    return replace(cell, mark=mark, remark=remark, is_comparable=not group.failure_counts)


def mark_epoch_cap(cell: Cell, group: RunGroup | None) -> Cell:
    """Return `cell` with `EPOCH_CAP_MARK` if it has a value and `group` reached the cap."""
    if cell.value is None or group is None or not group.has_reached_epoch_cap:
        return cell
    return replace(cell, mark=cell.mark + EPOCH_CAP_MARK)


def build_score_cells(
    section: Section, dataset: DatasetColumn, modal_run_count: int, measure: str = "score"
) -> list[Cell]:
    """Build the cell of every row on `dataset`, and mark those with different splits."""
    groups = section.get_column(dataset)
    comparable_rows = set(find_comparable(groups))
    cells = []
    for row in section.rows:
        cell = build_score_cell(groups.get(row), modal_run_count, measure)
        if cell.value is not None and cell.is_comparable and row not in comparable_rows:
            cell = replace(cell, mark=cell.mark + SPLITS_MARK, is_comparable=False)
        cells.append(mark_epoch_cap(cell, groups.get(row)))
    return cells


def build_number_cell(value: float | None, format_spec: str = ",.0f") -> Cell:
    if value is None:
        return Cell()
    return Cell(format(value, format_spec), value, {"value": value})


def build_quantity_cell(value: float | None) -> Cell:
    if value is None:
        return Cell()
    text = format_quantity(value)
    return Cell(text, float(text), {"value": value})


def mark_best_cells(cells: Sequence[Cell], *, lowest: bool = False) -> list[Cell]:
    """Return `cells` with the best and second-best comparable values marked. Ties are equal."""
    values = [cell.value for cell in cells if cell.value is not None and cell.is_comparable]
    ranked_values = sorted(set(values), reverse=not lowest)
    if len(ranked_values) < 2:
        return list(cells)
    best, second = ranked_values[:2]
    marks: dict[float | None, RankMark] = {best: "best"}
    if len(values) > 2 and values.count(best) == 1:
        marks[second] = "second"
    return [
        replace(cell, rank_mark=marks[cell.value])
        if cell.is_comparable and cell.value in marks
        else cell
        for cell in cells
    ]
