"""Metrics against scikit-learn, and the test measures of a trial."""

import numpy as np
import pytest
from helpers.devices import on_devices
from helpers.records import make_dataset
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from ld2bench.data.dataset import Split
from ld2bench.kernels.arrays import to_device, view_as_tensor
from ld2bench.records import METRICS_BY_TASK
from ld2bench.training.metrics import compute_precision_curve, find_f1_threshold
from ld2bench.training.scoring import Scorer, compute_test_scores, list_score_notes

with_seed_and_node_count = given(seed=st.integers(0, 999), node_count=st.integers(4, 80))


def make_tied_problem(seed, node_count, task):
    """Return logits with many ties, and labels. A binary task has both classes."""
    generator = np.random.default_rng(seed)
    class_count = 2 if task == "binary" else 7
    logits = generator.integers(-2, 3, (node_count, class_count)).astype(np.float32)
    if task == "multilabel":
        return logits, (generator.random(logits.shape) < 0.2).astype(np.uint8)
    return logits, np.r_[0, 1, generator.integers(class_count, size=node_count - 2)]


def compute_best_f1(is_positive, margins):
    precisions, recalls, _ = oracle.precision_recall_curve(is_positive, margins)
    return (2 * precisions * recalls / np.maximum(precisions + recalls, 1e-30)).max()


@pytest.mark.parametrize(
    ("metric", "compute_expected"),
    [
        ("roc_auc", oracle.roc_auc_score),
        ("average_precision", oracle.average_precision_score),
        ("f1", compute_best_f1),
    ],
)
@with_seed_and_node_count
def test_ranking_metric_matches_scikit_learn_with_ties(metric, compute_expected, seed, node_count):
    logits, labels = make_tied_problem(seed, node_count, "binary")
    positive_index = seed % 2
    margins = logits[:, positive_index] - logits[:, 1 - positive_index]
    expected = compute_expected(labels == positive_index, margins)
    assert Scorer(metric, positive_index).compute_score(logits, labels) == pytest.approx(expected)


@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@with_seed_and_node_count
def test_averaged_f1_matches_scikit_learn(average, task, seed, node_count):
    logits, labels = make_tied_problem(seed, node_count, task)
    predicted = logits > 0 if task == "multilabel" else logits.argmax(1)
    expected = oracle.f1_score(labels, predicted, average=average, zero_division=0)
    assert Scorer(f"{average}_f1").compute_score(logits, labels) == pytest.approx(expected)


@with_seed_and_node_count
def test_f1_threshold_reaches_best_f1(seed, node_count):
    logits, labels = make_tied_problem(seed, node_count, "binary")
    margins, is_positive = Scorer("f1", 0).compute_margins(logits), labels == 0
    scorer = Scorer("f1", 0, find_f1_threshold(margins, is_positive))
    expected = pytest.approx(compute_best_f1(is_positive, margins))
    assert oracle.f1_score(labels, scorer.predict_classes(logits), pos_label=0) == expected
    assert scorer.compute_score(logits, labels) == expected


def test_f1_threshold_separates_adjacent_floats():
    margins = np.array([1.0, np.nextafter(1, 2)])
    assert list(margins >= find_f1_threshold(margins, np.array([False, True]))) == [False, True]


@with_seed_and_node_count
def test_precision_curve_matches_scikit_learn(seed, node_count):
    logits, labels = make_tied_problem(seed, node_count, "binary")
    margins = Scorer("f1").compute_margins(logits)
    precisions, recalls, _ = oracle.precision_recall_curve(labels, margins)
    expected = [precisions[recalls >= level / 10 - 1e-12][-1] for level in range(1, 11)]
    assert compute_precision_curve(margins, labels == 1, 10) == pytest.approx(expected, abs=6e-4)


@on_devices
@with_seed_and_node_count
def test_scores_of_tensors_equal_scores_of_arrays(device, seed, node_count):
    for task, metrics in METRICS_BY_TASK.items():
        logits, labels = make_tied_problem(seed, node_count, task)
        scorers = [Scorer(metric) for metric in metrics]
        if task == "binary":
            scorers += [Scorer("f1", 0, 0.5), Scorer("accuracy", 0, 0.5)]
        for scorer in scorers:
            actual = scorer.compute_score(to_device(logits, device), to_device(labels, device))
            assert actual.item() == pytest.approx(scorer.compute_score(logits, labels), rel=1e-12)


@pytest.mark.parametrize("task", METRICS_BY_TASK)
def test_scores_read_no_value_from_device(task):
    # A meta tensor has no values, so any operation that would synchronize a GPU raises.
    logits, labels = (view_as_tensor(array) for array in make_tied_problem(0, 9, task))
    for metric in METRICS_BY_TASK[task]:
        assert Scorer(metric).compute_score(logits.to("meta"), labels.to("meta")).shape == ()


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "f1"])
def test_ranking_metric_orders_logits_that_saturate_softmax(metric):
    logits = np.array([[0, 50], [0, 60], [0, 70], [0, 80]], np.float32)
    assert Scorer(metric).compute_score(logits, np.array([0, 0, 1, 1])) == 1


def score_margins(metric, val, test):
    """Score a binary task whose positive class is 0. `val` and `test` map margins to labels."""
    info = make_dataset(task="binary", classes=2, metric=metric, positive_index=0)
    labels = np.array([0, 1, 1, *val.values(), *test.values()])
    split = Split(*np.split(np.arange(len(labels)), [3, 3 + len(val)]))
    val_logits, test_logits = (np.c_[list(part), np.zeros(len(part))] for part in (val, test))
    scores = compute_test_scores(info, labels, split, test_logits, lambda: val_logits)
    return scores, list_score_notes(info, labels[split.val], scores)


def test_f1_applies_validation_threshold_to_test_nodes():
    # The test nodes' own best threshold, -2.5, would give an F1 of 1.
    scores, _ = score_margins("f1", {-5: 1, -3: 0}, {-6: 1, -3: 1, -2: 0, -1: 0})
    assert scores.threshold_logit == -4
    assert (scores.score, scores.accuracy) == (0.8, 0.75)


def test_baseline_of_f1_predicts_every_node_positive():
    scores, _ = score_margins("f1", {-5: 1, -3: 0}, {1: 1, 2: 1, 3: 1, 4: 0})
    assert (scores.majority_score, scores.majority_accuracy) == (0.4, 0.75)


def test_binary_task_stores_average_precision_under_any_metric():
    scores, _ = score_margins("roc_auc", {0: 0, 1: 1}, {1: 1, 2: 0, 3: 1, 4: 1})
    assert (scores.average_precision, scores.test_positive_count) == (pytest.approx(1 / 3), 1)
    assert (scores.majority_score, scores.threshold_logit) == (0.5, None)


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "f1"])
def test_score_is_none_with_note_without_test_positives(metric):
    scores, [note] = score_margins(metric, {0: 0, 1: 1}, {1: 1, 2: 1})
    assert (scores.score, scores.precision_curve, scores.jackknife_scores) == (None, None, None)
    assert "is undefined" in note


def test_f1_uses_largest_logit_without_validation_positives():
    scores, notes = score_margins("f1", {5: 1, 6: 1}, {-1: 1, 1: 0})
    assert (scores.score, scores.threshold_logit) == (1, 0)
    assert "accuracy chose the epoch" in notes[0]
