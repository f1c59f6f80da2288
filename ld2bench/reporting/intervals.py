"""Confidence intervals that cover the choice of test nodes as well as the variation of runs.

With one fixed split, every run has the same test nodes, so the spread of runs omits the largest
source of error. The records' jackknife scores supply it.
"""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from ld2bench.records import Measures
from ld2bench.reporting.runs import RunGroup, get_run_key, identify_splits

# The 97.5% quantile of Student's t, as a polynomial in 1 / degrees of freedom: the Cornish-Fisher
# expansion, with a last term that makes it exact for one degree. Importing SciPy for it would slow
# every command's summary.
_T_QUANTILE_COEFFICIENTS = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534, 0.732898, 0.673189)


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    covers_test_nodes: bool  # False if a record has no jackknife scores


class _Sample(NamedTuple):
    """One run's score, or the difference between the scores of two models."""

    value: float
    jackknife_values: Sequence[float] | None


class _StandardError(NamedTuple):
    value: float
    quantile: float  # of Student's t
    covers_test_nodes: bool


def compute_t_quantile(degrees: float) -> float:
    """Return the 97.5% quantile of Student's t for `degrees` ≥ 1, to within 0.2%."""
    return sum(value / degrees**power for power, value in enumerate(_T_QUANTILE_COEFFICIENTS))


def _estimate_standard_error(samples: Sequence[_Sample]) -> _StandardError | None:
    """Return the standard error of the mean of `samples`, or None if nothing determines it."""
    components = []  # (variance, degrees of freedom)
    if len(samples) > 1:
        run_variance = variance(sample.value for sample in samples)
        components.append((run_variance / len(samples), len(samples) - 1))
    jackknives = [sample.jackknife_values for sample in samples if sample.jackknife_values]
    if covers_test_nodes := len(jackknives) == len(samples):
        # A node has the same group in every run, so averaging accounts for shared test nodes.
        means = list(map(fmean, zip(*jackknives, strict=True)))
        components.append((variance(means) * (len(means) - 1) ** 2 / len(means), len(means) - 1))
    if not components:
        return None
    total = sum(value for value, _ in components)
    # The Welch-Satterthwaite equation.
    degrees = 1 / sum((value / total) ** 2 / count for value, count in components) if total else 1e9
    return _StandardError(math.sqrt(total), compute_t_quantile(degrees), covers_test_nodes)


def compute_score_interval(group: RunGroup) -> Interval | None:
    """Return a 95% Wilson interval of the mean test score, which stays within 0 and 1."""
    runs = [record.measures for record in group.successful_records]
    samples = [_Sample(run.score, run.jackknife_scores) for run in runs if run.score is not None]
    error = _estimate_standard_error(samples) if samples else None
    if error is None:
        return None
    mean = fmean(sample.value for sample in samples)
    node_count = _count_informative_nodes(runs[0], group.trial.dataset.metric)
    mean_variance = error.value**2
    if error.covers_test_nodes and error.value:
        # A few positives can all rank high by chance, and then show little variance. The
        # contribution of one more node, which scores 0.5, compensates for that.
        mean_variance += ((mean - 0.5) / node_count) ** 2
    if mean_variance and 0 < mean < 1:
        sample_size = mean * (1 - mean) / mean_variance  # of a proportion with this variance
    elif error.covers_test_nodes:  # a perfect or constant prediction
        sample_size = node_count
    else:
        return None
    weight = error.quantile**2 / sample_size
    center = (mean + weight / 2) / (1 + weight)
    radius = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    return Interval(mean, max(0, center - radius), min(1, center + radius), error.covers_test_nodes)


def _count_informative_nodes(measures: Measures, metric: str) -> int:
    """Return the count of test nodes, or that of the smaller class if it limits `metric`."""
    node_count, positive_count = measures.test_count or 1, measures.test_positive_count
    if positive_count is None or metric in ("accuracy", "micro_f1"):
        return node_count
    return max(1, min(positive_count, node_count - positive_count))


def compute_difference_interval(group: RunGroup, reference: RunGroup) -> Interval | None:
    """Return a 95% t interval of the score of `group` minus that of `reference`.

    It pairs the runs that have the same seed, number and split.
    """
    splits, reference_splits = identify_splits([group, reference])
    reference_runs = {get_run_key(record): record.measures for record in reference.records}
    samples = []
    for record in group.successful_records:
        key, run = get_run_key(record), record.measures
        if splits[key] != reference_splits.get(key):
            continue
        other = reference_runs[key]
        if run.score is None or other.score is None:
            continue
        differences = None
        if run.jackknife_scores and other.jackknife_scores:
            pairs = zip(run.jackknife_scores, other.jackknife_scores, strict=True)
            differences = [score - other_score for score, other_score in pairs]
        samples.append(_Sample(run.score - other.score, differences))
    error = _estimate_standard_error(samples) if samples else None
    if error is None:
        return None
    mean, radius = fmean(sample.value for sample in samples), error.quantile * error.value
    return Interval(mean, mean - radius, mean + radius, error.covers_test_nodes)
