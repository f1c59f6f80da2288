"""The choice of one model for a dataset, on validation scores alone."""

from collections.abc import Sequence
from statistics import fmean

from ld2bench.records.schema import Record


def select_best_cell[Cell: Sequence[Record]](cells: Sequence[Cell]) -> Cell | None:
    """Return the first of `cells` with the highest mean validation score.

    Each cell holds the runs of one model with one set of settings, all on the same dataset. Cells
    are compared on the runs that they share, if they share any. A cell with a failed run is a
    candidate only if every cell has one.
    """
    scored = [(cell, scores) for cell in cells if (scores := _get_val_scores(cell))]
    candidates = [(cell, scores) for cell, scores in scored if len(scores) == len(cell)] or scored
    if not candidates:
        return None
    shared_runs = set.intersection(*(set(scores) for _, scores in candidates))
    means = [fmean(scores[run] for run in shared_runs or scores) for _, scores in candidates]
    return candidates[means.index(max(means))][0]


def _get_val_scores(records: Sequence[Record]) -> dict[tuple[int, int], float]:
    return {
        (record.trial.seed, record.trial.run): record.measures.val_score
        for record in records
        if record.status == "ok" and record.measures.val_score is not None
    }
