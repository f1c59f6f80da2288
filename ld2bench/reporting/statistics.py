"""Average ranks, paired t-tests, Holm's correction, Friedman and Nemenyi tests, Pareto fronts.

SciPy is imported inside functions: every command's summary ranks its models, and scipy.stats takes
longer to import than a cached run takes in total. For the same reason, ranks do not use
`scipy.stats.rankdata`, and the t-test of `report --no-plots` uses only scipy.special.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ld2bench.reporting.aggregation import CellKey, DatasetColumn, ModelRow, Section
from ld2bench.reporting.runs import (
    TIE_DIGITS,
    RunGroup,
    RunKey,
    find_comparable,
    get_run_key,
    identify_splits,
)
from ld2bench.utils.iterables import group_by

SIGNIFICANCE_LEVEL = 0.05
MIN_PAIR_COUNT = 3
_FAILURE_SCORE = -1.0  # below every valid score


@dataclass(frozen=True)
class Ranking:
    datasets: Sequence[DatasetColumn]
    ranks: Mapping[ModelRow, Sequence[float]]  # one rank per dataset

    @property
    def average_ranks(self) -> dict[ModelRow, float]:
        return {row: fmean(ranks) for row, ranks in self.ranks.items()}


def rank_models(section: Section) -> Ranking | None:
    """Rank the largest block of models that were all run on the same datasets.

    A cell with a failed run ranks last, and tied models get their mean rank. A cell that is
    missing, or whose splits differ from those of the other models, is not ranked.
    """
    scores: dict[CellKey, float] = {}
    for dataset in section.datasets:
        groups = section.get_column(dataset)
        run_keys: set[RunKey] = set()
        for row in find_comparable(groups):
            run_keys.update(groups[row].split_digests)
            if (mean := groups[row].compute_mean("score")) is not None:
                scores[row, dataset] = round(mean, TIE_DIGITS)
        for row, group in groups.items():
            # A failed run has no split digest, so it is matched by seed and run number.
            is_on_same_splits = not run_keys or run_keys & set(map(get_run_key, group.records))
            if group.failure_counts and is_on_same_splits:
                scores[row, dataset] = _FAILURE_SCORE
    block = _find_largest_block(section, scores)
    if block is None:
        return None
    rows, datasets = block
    columns = [[scores[row, dataset] for row in rows] for dataset in datasets]
    if max(map(max, columns)) == _FAILURE_SCORE:
        return None
    ranks_by_row = zip(*map(_compute_ranks, columns), strict=True)
    return Ranking(datasets, dict(zip(rows, ranks_by_row, strict=True)))


def _find_largest_block(
    section: Section, scores: Mapping[CellKey, float]
) -> tuple[list[ModelRow], list[DatasetColumn]] | None:
    """Return two or more rows and the datasets on which all of them have `scores`.

    The search is heuristic. It tries the datasets of every row, and the datasets common to the
    rows of every column.
    """
    datasets_by_row = {
        row: frozenset(dataset for dataset in section.datasets if (row, dataset) in scores)
        for row in section.rows
    }
    candidates = list(datasets_by_row.values())
    for dataset in section.datasets:
        if supersets := [datasets for datasets in datasets_by_row.values() if dataset in datasets]:
            candidates.append(frozenset.intersection(*supersets))
    blocks = []
    for candidate in dict.fromkeys(candidates):
        rows = [row for row in section.rows if candidate <= datasets_by_row[row]]
        if len(rows) > 1 and candidate:
            blocks.append((rows, [dataset for dataset in section.datasets if dataset in candidate]))
    return max(blocks, key=lambda block: len(block[0]) * len(block[1]), default=None)


def _compute_ranks(scores: Sequence[float]) -> list[float]:
    descending = sorted(scores, reverse=True)
    return [descending.index(score) + (descending.count(score) + 1) / 2 for score in scores]


def compute_paired_differences(
    group: RunGroup, reference: RunGroup, official_split_count: int
) -> list[float]:
    """Return the score of `group` minus that of `reference`, for every split of both.

    Runs on the same split are not independent, so they are averaged. If the dataset has only one
    split, runs are paired by seed and run number.
    """
    splits, reference_splits = identify_splits([group, reference])

    def average_by_split(
        runs: RunGroup, splits: Mapping[RunKey, Hashable]
    ) -> dict[Hashable, float]:
        scores = runs.get_values_by_run("score")
        keys_by_split = group_by(
            scores, lambda key: (splits[key], key if official_split_count == 1 else None)
        )
        return {split: fmean(scores[key] for key in keys) for split, keys in keys_by_split.items()}

    scores = average_by_split(group, splits)
    reference_scores = average_by_split(reference, reference_splits)
    differences = {
        split: score - reference_scores[split]
        for split, score in scores.items()
        if split in reference_scores
    }
    if official_split_count <= 1:
        return list(differences.values())
    # Without digests, the runs on one official split have distinct identifiers.
    split_indices: dict[Hashable, int] = {
        (split, None): run % official_split_count for (_, run), split in splits.items()
    }
    repeats = group_by(differences, split_indices.__getitem__).values()
    return [fmean(differences[split] for split in repeated) for repeated in repeats]


def compute_paired_p_value(differences: Sequence[float]) -> float | None:
    """Return the two-sided t-test's p-value, or None for too few or constant `differences`."""
    from scipy.special import stdtr  # noqa: PLC0415  # see the module docstring

    count = len(differences)
    if count < MIN_PAIR_COUNT or max(differences) - min(differences) < 1e-7:
        return None
    mean = fmean(differences)
    sum_of_squares = math.fsum((difference - mean) ** 2 for difference in differences)
    standard_error = math.sqrt(sum_of_squares / (count - 1) / count)
    return float(2 * stdtr(count - 1, -abs(mean) / standard_error))


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's step-down correction. None stands for a test that was not performed."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for step, (p, index) in enumerate(ascending):
        running_max = max(running_max, min(1.0, (len(ascending) - step) * p))
        corrected[index] = running_max
    return corrected


def compute_friedman_p_value(ranking: Ranking) -> float:
    from scipy import stats  # noqa: PLC0415  # see the module docstring

    if len(set(ranking.average_ranks.values())) == 1:
        return 1.0  # SciPy divides by zero if all ranks are tied
    return float(stats.friedmanchisquare(*ranking.ranks.values()).pvalue)


def compute_critical_difference(model_count: int, dataset_count: int) -> float:
    """Return the smallest difference in average rank that is significant in Nemenyi's test."""
    from scipy import stats  # noqa: PLC0415  # see the module docstring

    q = stats.studentized_range.ppf(1 - SIGNIFICANCE_LEVEL, model_count, math.inf) / math.sqrt(2)
    return float(q * math.sqrt(model_count * (model_count + 1) / (6 * dataset_count)))


def find_cliques(
    average_ranks: Sequence[float], critical_difference: float
) -> list[tuple[float, float]]:
    """Return the maximal intervals of sorted `average_ranks` shorter than `critical_difference`."""
    cliques: list[tuple[float, float]] = []
    for index, start in enumerate(average_ranks):
        members = [rank for rank in average_ranks[index:] if rank - start < critical_difference]
        if len(members) > 1 and (not cliques or members[-1] > cliques[-1][1]):
            cliques.append((start, members[-1]))
    return cliques


def find_pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the non-dominated (cost, score) points, by ascending cost."""
    front: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or score > front[-1][1]:
            front.append((cost, score))
    return front
