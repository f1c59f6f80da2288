"""Classification metrics. Each takes an entire split, so batching has no effect.

The arguments of a metric are both NumPy arrays, or both tensors. Its result is a float64 scalar of
the same library, which is computed without synchronizing the device, and is NaN if undefined.

`predicted` and `labels` are class indices of shape (nodes,), or 0/1 matrices of shape
(nodes, classes). `margins` are finite log-odds of the positive class, and `is_positive` is a mask.
"""

import math
from typing import NamedTuple

import numpy as np

from ld2bench.kernels.arrays import Array, get_namespace, sort_values


def _count_true(mask: Array, axis: int | None = None) -> Array:
    return mask.sum(axis, dtype=get_namespace(mask).float64)


def _divide(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, which is NaN where both operands are 0."""
    with np.errstate(invalid="ignore"):
        return numerator / denominator


def _compute_indicator_f1(predicted: Array, actual: Array, axis: int | None = None) -> Array:
    total_count = _count_true(predicted, axis) + _count_true(actual, axis)
    return 2 * _count_true(predicted & actual, axis) / total_count.clip(min=1)


def compute_accuracy(predicted: Array, labels: Array) -> Array:
    return _count_true(predicted == labels) / len(labels)


def compute_micro_f1(predicted: Array, labels: Array) -> Array:
    if labels.ndim == 1:
        return compute_accuracy(predicted, labels)
    return _compute_indicator_f1(predicted, labels > 0)


def compute_macro_f1(predicted: Array, labels: Array) -> Array:
    """Return the mean F1 of all labels, or of the classes that are actual or predicted."""
    if labels.ndim == 2:
        return _compute_indicator_f1(predicted, labels > 0, axis=0).mean()
    # bincount would synchronize a GPU. Each correct node adds 2 / (occurrences of its class).
    xp = get_namespace(labels)
    classes = sort_values(xp.concatenate([predicted, labels]))
    correct = sort_values(xp.where(predicted == labels, labels, -1))
    counts = xp.searchsorted(classes, correct, side="right") - xp.searchsorted(classes, correct)
    contributions = 2 * xp.asarray(correct >= 0, dtype=xp.float64) / counts.clip(min=1)
    return contributions.sum() / (1 + _count_true(classes[1:] != classes[:-1]))


def compute_f1(is_predicted: Array, is_positive: Array) -> Array:
    """Return the F1 of the positive class, which is NaN if no node is positive."""
    score = _compute_indicator_f1(is_predicted, is_positive)
    return get_namespace(is_positive).where(is_positive.any(), score, math.nan)


def compute_roc_auc(margins: Array, is_positive: Array) -> Array:
    """Return the ROC-AUC, which is NaN if all nodes have the same class."""
    xp = get_namespace(margins)
    # Padding with infinities keeps the shapes fixed. No negative is below a padded positive.
    positives = sort_values(xp.where(is_positive, margins, -math.inf))
    negatives = sort_values(xp.where(is_positive, math.inf, margins))
    # The sum counts a correctly ordered pair twice and a tie once.
    pair_counts = xp.searchsorted(negatives, positives, side="left")
    pair_counts += xp.searchsorted(negatives, positives, side="right")
    return _divide(pair_counts.sum(), 2 * _count_true(is_positive) * _count_true(~is_positive))


class _OperatingPoints(NamedTuple):
    """The result of each positive node's margin as the threshold, in ascending order.

    Each negative node adds a leading threshold of -inf with no true positives, so that the arrays
    have shape (nodes,) for any labels.
    """

    thresholds: Array
    true_positive_counts: Array  # float64
    predicted_counts: Array
    positive_count: Array  # a scalar

    @property
    def precisions(self) -> Array:
        return self.true_positive_counts / self.predicted_counts

    @property
    def f1_scores(self) -> Array:
        return 2 * self.true_positive_counts / (self.predicted_counts + self.positive_count)


def _find_operating_points(margins: Array, is_positive: Array) -> _OperatingPoints:
    xp = get_namespace(margins)
    thresholds = sort_values(xp.where(is_positive, margins, -math.inf))
    true_positive_counts = len(margins) - xp.searchsorted(thresholds, thresholds)
    return _OperatingPoints(
        thresholds,
        xp.asarray(true_positive_counts * (thresholds > -math.inf), dtype=xp.float64),
        len(margins) - xp.searchsorted(sort_values(margins), thresholds),
        _count_true(is_positive),
    )


def compute_average_precision(margins: Array, is_positive: Array) -> Array:
    """Return the mean precision at the positive nodes' margins, which is NaN if there is none."""
    points = _find_operating_points(margins, is_positive)
    return _divide(points.precisions.sum(), points.positive_count)


def compute_best_f1(margins: Array, is_positive: Array) -> Array:
    """Return the highest F1 of any threshold, which is NaN if no node is positive."""
    score = _find_operating_points(margins, is_positive).f1_scores.max()
    return get_namespace(margins).where(is_positive.any(), score, math.nan)


def find_f1_threshold(margins: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the lowest threshold that reaches `compute_best_f1`. A node must be positive.

    It lies halfway between two margins, so that rounding errors do not move a node across it.
    """
    points = _find_operating_points(margins, is_positive)
    upper = float(points.thresholds[points.f1_scores.argmax()])
    lower_margins = margins[margins < upper]
    if not len(lower_margins):
        return upper - 1
    lower = float(lower_margins.max())
    return max((lower + upper) / 2, math.nextafter(lower, math.inf))


def compute_precision_curve(
    margins: np.ndarray, is_positive: np.ndarray, point_count: int
) -> list[float] | None:
    """Return the precision where recall first reaches 1, 2, … times 1 / `point_count`."""
    if not (positive_count := int(is_positive.sum())):
        return None
    ranks = -(-positive_count * np.arange(1, point_count + 1) // point_count)  # rounded up
    return _find_operating_points(margins, is_positive).precisions[-ranks].round(3).tolist()
