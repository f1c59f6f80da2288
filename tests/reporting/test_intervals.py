"""Confidence intervals, against closed forms and by simulation."""

import numpy as np
import pytest
from helpers.records import make_dataset, make_record, make_runs
from scipy import stats

from ld2bench.data.dataset import Split
from ld2bench.reporting.intervals import (
    compute_difference_interval,
    compute_score_interval,
    compute_t_quantile,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.training.scoring import compute_test_scores

BINARY = make_dataset(task="binary", classes=2, metric="accuracy")


def score_run(margins, labels, run=0, dataset=BINARY, nodes=None):
    """Return the record of a model with `margins`, on the test `nodes`, which default to all."""
    nodes = np.arange(len(labels)) if nodes is None else nodes
    logits = np.c_[np.zeros(len(nodes)), margins[nodes]]
    scores = compute_test_scores(dataset, labels, Split(nodes, nodes, nodes), logits, None)
    return make_record(run=run, dataset=dataset, test_count=len(nodes), **vars(scores))


def draw_problem(seed, node_count, positive_fraction=0.5):
    generator = np.random.default_rng(seed)
    labels = (generator.random(node_count) < positive_fraction).astype(np.int64)
    return 2 * labels - 1 + generator.normal(size=node_count), labels


def get_width(interval):
    return interval.high - interval.low


def test_t_quantile_matches_scipy():
    degrees = np.geomspace(1, 1e4, 200)
    assert compute_t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=2e-3)


def test_interval_of_single_run_has_binomial_width():
    margins, labels = draw_problem(0, 2000)
    expected = stats.binomtest(((margins > 0) == labels).sum(), 2000).proportion_ci(method="wilson")
    actual = compute_score_interval(RunGroup([score_run(margins, labels)]))
    assert get_width(actual) == pytest.approx(get_width(expected), rel=0.25)


def test_repeated_runs_on_one_split_do_not_narrow_interval():
    runs = [score_run(*draw_problem(0, 500), run) for run in range(5)]
    single = compute_score_interval(RunGroup(runs[:1]))
    assert compute_score_interval(RunGroup(runs)) == pytest.approx(single)


def test_perfect_score_has_wilson_interval_of_test_count():
    labels = np.arange(40) % 2
    expected = stats.binomtest(40, 40).proportion_ci(method="wilson")
    actual = compute_score_interval(RunGroup([score_run(labels - 0.5, labels)]))
    assert (actual.low, actual.high) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("metric", ["average_precision", "roc_auc"])
def test_interval_covers_true_score_with_ten_positives(metric):
    dataset = make_dataset(task="binary", classes=2, metric=metric)
    thresholds = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000), loc=1)
    true_positives, false_positives = (stats.norm.sf(thresholds, loc) for loc in (1, -1))
    precisions = true_positives / (true_positives + 19 * false_positives)
    truth = np.mean(1 - false_positives if metric == "roc_auc" else precisions)
    intervals = [
        compute_score_interval(RunGroup([score_run(*draw_problem(seed, 200, 0.05), 0, dataset)]))
        for seed in range(150)
    ]
    assert 0.9 <= np.mean([low <= truth <= high for _, low, high, _ in intervals]) < 1


def test_paired_difference_is_narrower_than_score_interval_for_similar_models():
    margins, labels = draw_problem(0, 2000)
    first, second = (RunGroup([score_run(margins + shift, labels)]) for shift in (0, 0.05))
    difference = compute_difference_interval(first, second)
    assert 0 < get_width(difference) < get_width(compute_score_interval(first)) / 2


def test_difference_without_jackknife_scores_equals_paired_t_interval():
    first, second = [0.7, 0.74, 0.71], [0.6, 0.66, 0.69]
    groups = (RunGroup(make_runs("mlp", scores)) for scores in (first, second))
    actual = compute_difference_interval(*groups)
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(expected, abs=1e-4)
    assert not actual.covers_test_nodes


def test_difference_is_none_for_different_splits():
    groups = (RunGroup(make_runs("mlp", [0.7, 0.8], split_digest=digest)) for digest in "ab")
    assert compute_difference_interval(*groups) is None
