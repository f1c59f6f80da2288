"""The table that opens a report: for each dataset, the model chosen on validation scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ld2bench.records.metric_labels import get_metric_label
from ld2bench.records.selection import select_best_cell
from ld2bench.reporting.aggregation import DatasetColumn, ModelRow, Section
from ld2bench.reporting.budgets import format_budget
from ld2bench.reporting.document import MISSING_TEXT, Cell, Column, Table
from ld2bench.reporting.intervals import (
    Interval,
    compute_difference_interval,
    compute_score_interval,
)
from ld2bench.reporting.labels import MODE_LABELS, MODEL_ORDER
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import build_number_cell, build_score_cell, mark_epoch_cap
from ld2bench.reporting.tables.scores import build_mark_notes, describe_positives

_BASELINE_MODEL = "gbdt"
_MODELS_WITHOUT_GRAPH = (_BASELINE_MODEL, "mlp")
_RUNS_ONLY_REMARK = "(runs only)"
_INTERVAL_NOTE = (
    "95% interval: a Wilson interval of the mean test score. Its variance is that of the test "
    "nodes, from a grouped jackknife, plus that of the mean over runs, so it is valid for a single "
    "split too. Differences are in percentage points, with the paired t interval of the same "
    "variance."
)
_RUNS_ONLY_NOTE = (
    f"{_RUNS_ONLY_REMARK}: the results have no jackknife scores, so the interval omits the error "
    "from the choice of test nodes, and is too narrow."
)


class _Candidate(NamedTuple):
    label: str
    group: RunGroup

    @property
    def base_model(self) -> str:
        return self.group.first_record.base_model or self.group.trial.model


def build_summary_table(sections: Sequence[Section]) -> Table | None:
    candidates_by_dataset = _collect_candidates(sections)
    has_one_protocol = len({section.protocol for section in sections}) == 1
    rows, notes, unequal_labels = [], [], []
    for dataset, candidates in candidates_by_dataset.items():
        if (chosen := _select_candidate(candidates)) is None:
            continue
        label = dataset.label if has_one_protocol else f"{dataset.label} ({dataset.info.protocol})"
        rows.append([Cell(label), *_build_cells(dataset, chosen, candidates)])
        if dataset.info.task == "binary":
            notes.append(_describe_binary_task(label, chosen))
        if len({format_budget(candidate.group) for candidate in candidates}) > 1:
            unequal_labels.append(label)
        notes += dataset.describe_leaks()
    if not rows:
        return None
    if unequal_labels:
        notes.append(f"The models' search budgets differ on {', '.join(unequal_labels)}.")
    columns = [Column(name, column_type="name") for name in ("Dataset", "Metric", "Chosen model")]
    columns += map(Column, ("Validation", "Test", "95% interval"))
    columns.append(Column("Did the graph help?", column_type="prose"))
    cells = [cell for row in rows for cell in row]
    notes += [
        "Chosen model: the best mean validation score. Test: mean ± sample SD over runs.",
        *build_mark_notes(cells),
        _INTERVAL_NOTE,
    ]
    if any(_RUNS_ONLY_REMARK in cell.plain_text for cell in cells):
        notes.append(_RUNS_ONLY_NOTE)
    return Table(
        "summary", "The model chosen on validation, and its scores (%)", columns, rows, notes
    )


def iter_summary_lines(table: Table) -> Iterator[str]:
    """Yield the rows of `build_summary_table` as sentences, which fit a terminal."""
    for row in table.rows:
        dataset, metric, model, _, score, interval, graph_effect = (cell.plain_text for cell in row)
        suffix = "" if interval == MISSING_TEXT else f"; 95% interval {interval}"
        yield f"{dataset}: {model}. Test {metric} (%): {score}{suffix}."
        yield f"Did the graph help? {graph_effect}"


def _collect_candidates(sections: Sequence[Section]) -> dict[DatasetColumn, list[_Candidate]]:
    """Return the cells of every dataset. Labels name the mode and precision if those vary."""
    cells: dict[DatasetColumn, list[tuple[Section, ModelRow, RunGroup]]] = defaultdict(list)
    for section in sections:
        for dataset in section.datasets:
            cells[dataset] += [(section, *item) for item in section.get_column(dataset).items()]
    return {
        dataset: [
            _Candidate(
                row.label
                if all(other is section for other, _, _ in items)
                else f"{row.label} ({MODE_LABELS[section.mode]}, {section.precision})",
                group,
            )
            for section, row, group in items
        ]
        for dataset, items in cells.items()
    }


def _select_candidate(candidates: Sequence[_Candidate]) -> _Candidate | None:
    records = select_best_cell([candidate.group.records for candidate in candidates])
    return next((item for item in candidates if item.group.records is records), None)


def _build_cells(
    dataset: DatasetColumn, chosen: _Candidate, candidates: Sequence[_Candidate]
) -> list[Cell]:
    group = chosen.group
    return [
        Cell(get_metric_label(dataset.info)),
        Cell(chosen.label),
        build_number_cell(100 * (group.compute_mean("val_score") or 0), ".2f"),
        mark_epoch_cap(build_score_cell(group, len(group.successful_records)), group),
        _build_interval_cell(compute_score_interval(group)),
        Cell(_describe_graph_effect(candidates)),
    ]


def _build_interval_cell(interval: Interval | None) -> Cell:
    if interval is None:
        return Cell()
    low, high = 100 * interval.low, 100 * interval.high
    remark = "" if interval.covers_test_nodes else _RUNS_ONLY_REMARK
    raw_values = {"low": round(low, 6), "high": round(high, 6)}
    return Cell(f"{low:.1f} to {high:.1f}", round(low, 1), raw_values, remark=remark)


def _describe_binary_task(label: str, chosen: _Candidate) -> str:
    note = describe_positives(label, chosen.group.records)
    precision = chosen.group.compute_mean("average_precision")
    if precision is None or chosen.group.trial.dataset.metric == "average_precision":
        return note
    return f"{note} The chosen model's average precision is {100 * precision:.2f}."


def _describe_graph_effect(candidates: Sequence[_Candidate]) -> str:
    """Compare the best model that has the graph with the baselines that do not.

    An MLP that validates better than the trees must be exceeded too: otherwise a network's
    advantage over trees would count as that of the graph.
    """
    baselines = [item for item in candidates if item.base_model in _MODELS_WITHOUT_GRAPH]
    trees = _select_candidate([item for item in baselines if item.base_model == _BASELINE_MODEL])
    if trees is None:
        return f"Unknown: add --model {_BASELINE_MODEL}, which uses only the features."
    challenger = _select_candidate([item for item in candidates if item not in baselines])
    if challenger is None:
        return "Unknown: add a model that uses the graph, such as --model gbdt_nfa."
    intervals = {}
    for baseline in (trees, _select_candidate(baselines) or trees):
        interval = compute_difference_interval(challenger.group, baseline.group)
        if interval is None:
            return f"Unknown: {challenger.label} and {baseline.label} share too few scored runs."
        intervals[baseline.label] = interval
    if all(interval.low > 0 for interval in intervals.values()):
        verdict = "Yes" if challenger.base_model in MODEL_ORDER else "Yes, if this model uses it"
    elif any(interval.high < 0 for interval in intervals.values()):
        verdict = "No"
    else:
        verdict = "Not measurably"
    comparisons = [
        f"{_format_difference(interval)} against {label}" for label, interval in intervals.items()
    ]
    return f"{verdict}: {challenger.label} scores {', and '.join(comparisons)}."


def _format_difference(interval: Interval) -> str:
    mean, low, high = (f"{100 * value:+z.1f}" for value in interval[:3])
    remark = "" if interval.covers_test_nodes else f" {_RUNS_ONLY_REMARK}"
    return f"{mean} ({low} to {high}){remark}"
