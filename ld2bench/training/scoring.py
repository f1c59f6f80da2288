"""Scores of logits: the validation score that selects epochs, and the stored test measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ld2bench.data.dataset import Split
from ld2bench.kernels.arrays import Array, get_namespace
from ld2bench.records import DatasetInfo, Metric
from ld2bench.records.metric_labels import METRIC_LABELS
from ld2bench.training import metrics

_CURVE_POINT_COUNT = 50
_JACKKNIFE_GROUP_COUNT = 50

# These take margins and a mask of the positive nodes. They need both classes to rank epochs.
_RANKING_FUNCTIONS = {
    "roc_auc": metrics.compute_roc_auc,
    "average_precision": metrics.compute_average_precision,
    "f1": metrics.compute_best_f1,
}
_CLASS_FUNCTIONS = {
    "accuracy": metrics.compute_accuracy,
    "macro_f1": metrics.compute_macro_f1,
    "micro_f1": metrics.compute_micro_f1,
}


@dataclass(frozen=True)
class Scorer:
    """A metric, and the rule that turns logits of shape (nodes, classes) into predictions.

    Attributes:
        metric: The metric of `compute_score`.
        positive_index: The positive class of a binary task.
        threshold_logit: The least margin of a positive prediction. If it is None, the largest
            logit is the prediction, and the metric f1 uses the best threshold for its labels.
    """

    metric: Metric
    positive_index: int = 1
    threshold_logit: float | None = None

    @classmethod
    def for_dataset(cls, info: DatasetInfo, threshold_logit: float | None = None) -> "Scorer":
        return cls(info.metric, 0 if info.positive_index == 0 else 1, threshold_logit)

    @classmethod
    def for_validation(cls, info: DatasetInfo, val_labels: np.ndarray) -> "Scorer":
        """Return the scorer of `info`, or accuracy if its metric cannot rank epochs."""
        scorer = cls.for_dataset(info)
        if scorer.metric in _RANKING_FUNCTIONS and val_labels.min() == val_labels.max():
            return replace(scorer, metric="accuracy")
        return scorer

    def compute_score(self, logits: Array, labels: Array) -> Array:
        """Return the metric as a float64 scalar, without synchronizing the device."""
        function, outputs, targets = self.reduce_logits(logits, labels)
        return function(outputs, targets)

    def reduce_logits(
        self, logits: Array, labels: Array
    ) -> tuple[Callable[[Array, Array], Array], Array, Array]:
        """Return the metric's function and its two arguments, which have a row for each node."""
        if self.metric in _CLASS_FUNCTIONS:
            predicted = logits > 0 if labels.ndim == 2 else self.predict_classes(logits)
            return _CLASS_FUNCTIONS[self.metric], predicted, labels
        margins, is_positive = self.compute_margins(logits), labels == self.positive_index
        if self.metric == "f1" and self.threshold_logit is not None:
            return metrics.compute_f1, margins >= self.threshold_logit, is_positive
        return _RANKING_FUNCTIONS[self.metric], margins, is_positive

    def compute_margins(self, logits: Array) -> Array:
        """Return the float64 log-odds of the positive class."""
        xp = get_namespace(logits)
        positive_logits = xp.asarray(logits[:, self.positive_index], dtype=xp.float64)
        return positive_logits - logits[:, 1 - self.positive_index]

    def predict_classes(self, logits: Array) -> Array:
        """Return the class index of each node of a single-label task."""
        if self.threshold_logit is None:
            return logits.argmax(1)
        is_positive = self.compute_margins(logits) >= self.threshold_logit
        return get_namespace(logits).where(
            is_positive, self.positive_index, 1 - self.positive_index
        )


@dataclass(frozen=True)
class ScoreMeasures:
    """The test-score fields of `Measures`. A score that does not apply or is undefined is None."""

    score: float | None = None
    majority_score: float | None = None
    accuracy: float | None = None
    majority_accuracy: float | None = None
    macro_f1: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    threshold_logit: float | None = None
    test_positive_count: int | None = None
    precision_curve: list[float] | None = None
    jackknife_scores: list[float] | None = None


def compute_test_scores(
    info: DatasetInfo,
    labels: np.ndarray,
    split: Split,
    test_logits: np.ndarray,
    predict_val_logits: Callable[[], np.ndarray],
) -> ScoreMeasures:
    """Score `test_logits`, and a baseline that ignores its inputs, on the test nodes.

    `labels` holds the labels of all nodes. `predict_val_logits` is called only to choose the
    threshold of the metric f1.
    """
    test_labels, val_labels = labels[split.test], labels[split.val]
    scorer = majority_scorer = Scorer.for_dataset(info)
    if info.metric == "f1":
        majority_scorer = replace(scorer, threshold_logit=-math.inf)  # the best constant prediction
        threshold_logit = 0.0
        if Scorer.for_validation(info, val_labels).metric == "f1":
            threshold_logit = metrics.find_f1_threshold(
                scorer.compute_margins(predict_val_logits()), val_labels == scorer.positive_index
            )
        scorer = replace(scorer, threshold_logit=threshold_logit)

    def get_score(scorer: Scorer, logits: np.ndarray) -> float | None:
        score = float(scorer.compute_score(logits, test_labels))
        return None if math.isnan(score) else score

    def get_model_score(metric: Metric) -> float | None:
        return get_score(replace(scorer, metric=metric), test_logits)

    majority_logits = build_majority_logits(labels[split.train], info.classes, len(test_labels))
    scores = ScoreMeasures(
        score=get_model_score(info.metric),
        majority_score=get_score(majority_scorer, majority_logits),
        macro_f1=get_model_score("macro_f1"),
        threshold_logit=scorer.threshold_logit,
        jackknife_scores=_compute_jackknife_scores(scorer, test_logits, test_labels, split.test),
    )
    if info.task != "multilabel":
        scores = replace(
            scores,
            accuracy=get_model_score("accuracy"),
            majority_accuracy=get_score(Scorer("accuracy"), majority_logits),
        )
    if info.task != "binary":
        return scores
    is_positive = test_labels == scorer.positive_index
    return replace(
        scores,
        roc_auc=get_model_score("roc_auc"),
        average_precision=get_model_score("average_precision"),
        test_positive_count=int(is_positive.sum()),
        precision_curve=metrics.compute_precision_curve(
            scorer.compute_margins(test_logits), is_positive, _CURVE_POINT_COUNT
        ),
    )


def build_majority_logits(
    train_labels: np.ndarray, class_count: int, node_count: int
) -> np.ndarray:
    """Return constant logits that predict the majority class or labels of `train_labels`."""
    if train_labels.ndim == 1:
        logits = np.bincount(train_labels, minlength=class_count) / len(train_labels)
    else:
        logits = train_labels.mean(axis=0) - 0.5
    return np.broadcast_to(logits, (node_count, class_count))


def _compute_jackknife_scores(
    scorer: Scorer, logits: np.ndarray, labels: np.ndarray, nodes: np.ndarray
) -> list[float] | None:
    """Return the score without each random group of `nodes`, or None if any is undefined.

    A node's group depends on its index alone. The scores of different models and splits can
    therefore be paired and averaged.
    """
    rng = np.random.default_rng(0)
    groups = rng.integers(_JACKKNIFE_GROUP_COUNT, size=nodes.max() + 1, dtype=np.uint8)[nodes]
    if groups.min() == groups.max():
        return None
    function, outputs, targets = scorer.reduce_logits(logits, labels)
    masks = (groups != group for group in range(_JACKKNIFE_GROUP_COUNT))
    scores = [round(float(function(outputs[mask], targets[mask])), 6) for mask in masks]
    return None if np.isnan(scores).any() else scores


def list_score_notes(
    info: DatasetInfo, val_labels: np.ndarray, scores: ScoreMeasures | None
) -> list[str]:
    """Return the reasons why the metric of `info` was not used. A tuning trial has no `scores`."""
    notes = []
    if Scorer.for_validation(info, val_labels).metric != info.metric:
        notes.append("The validation nodes hold one class, so accuracy chose the epoch.")
        if info.metric == "f1":
            notes.append("The validation nodes hold one class, so the threshold of F1 is 0.5.")
    if scores is not None and scores.score is None:
        name = METRIC_LABELS[info.metric]
        notes.append(f"{name[0].upper()}{name[1:]} is undefined: the test nodes hold one class.")
    return notes
