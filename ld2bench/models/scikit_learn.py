"""Wrap a scikit-learn classifier as an `Estimator` on the node features."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
import scipy.sparse
import torch
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

from ld2bench.models.estimator import Estimator, NodeSet, State, Training
from ld2bench.models.scikit_learn_settings import (
    EstimatorConfig,
    build_config_class,
    build_default_search,
    find_weight_parameter,
    get_leaf_name,
)
from ld2bench.registry.scikit_learn import copy_unfitted

_PREDICTION_BATCH_BYTES = 1 << 26  # of dense float32 rows
_ABSENT_CLASS_MARGIN = 100  # below a node's lowest logit; the softmax of float32 is then zero


class _Fit(NamedTuple):
    """A fitted classifier and the columns of the logits that it predicts."""

    classifier: Any
    columns: list[int]


class ScikitLearnModel(Estimator):
    """A model that fits copies of a user's classifier. `adapt_estimator` sets its `Config`."""

    Config = EstimatorConfig
    config: EstimatorConfig
    fits: list[_Fit]

    def fit(self, training: Training) -> None:
        labels, weights = training.labels, training.weights
        rows = _convert_rows(training.train.take("x"), self.config.template)
        with _limit_threads():
            if labels.ndim == 1:
                # Some libraries require consecutive classes.
                classes, targets = np.unique(labels, return_inverse=True)
                classifier = self._fit_classifier(rows, targets, weights, training.seed)
                self.fits = [_Fit(classifier, classes.tolist())]
                return
            self.fits = []
            for columns in self._group_labels(training):
                selector = columns if len(columns) > 1 else columns[0]
                column_weights = None if weights is None else weights[:, selector]
                classifier = self._fit_classifier(
                    rows, labels[:, selector], column_weights, training.seed
                )
                self.fits.append(_Fit(classifier, columns))

    def _group_labels(self, training: Training) -> list[list[int]]:
        """Return the label columns of each fit: one fit for all, if the classifier supports it."""
        tags, labels = get_tags(self.config.template), training.labels
        is_joint = labels.min(axis=0) != labels.max(axis=0)
        is_joint &= tags.classifier_tags.multi_label or not tags.target_tags.single_output
        is_joint &= training.weights is None  # sample weights cannot differ between labels
        groups = [[column] for column in np.flatnonzero(~is_joint).tolist()]
        return [*groups, np.flatnonzero(is_joint).tolist()] if is_joint.any() else groups

    def _fit_classifier(
        self, rows: Any, targets: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> Any:
        if targets.min() == targets.max():  # most classifiers reject a single class
            return DummyClassifier().fit(rows, targets)
        classifier = self.config.build_estimator()
        for name, value in classifier.get_params().items():
            if get_leaf_name(name) == "random_state" and value is None:
                classifier.set_params(**{name: seed})
            elif get_leaf_name(name) == "decision_function_shape":  # a column for each class
                classifier.set_params(**{name: "ovr"})
        _set_job_counts(classifier)
        keywords = {} if weights is None else {str(find_weight_parameter(classifier)): weights}
        return classifier.fit(rows, targets, **keywords)

    def predict(self, node_set: NodeSet) -> np.ndarray:
        batch_size = max(1, _PREDICTION_BATCH_BYTES // (4 * max(1, self.shape.features)))
        logits = np.empty((len(node_set.nodes), self.shape.classes), np.float32)
        with _limit_threads():
            for start in range(0, len(logits), batch_size):
                batch = slice(start, start + batch_size)
                self._predict_rows(node_set.take("x", node_set.nodes[batch]), logits[batch])
        return logits

    def _predict_rows(self, rows: Any, out: np.ndarray) -> None:
        for classifier, columns in self.fits:
            classifier_rows = _convert_rows(rows, classifier)
            if self.shape.multilabel:
                out[:, columns] = self._compute_label_logits(
                    classifier, classifier_rows, len(columns)
                )
            else:
                logits = self._compute_class_logits(classifier, classifier_rows, len(columns))
                out[:] = logits.min(axis=1, keepdims=True) - _ABSENT_CLASS_MARGIN
                out[:, columns] = logits

    def _compute_class_logits(self, classifier: Any, rows: Any, class_count: int) -> np.ndarray:
        if hasattr(classifier, "predict_proba"):
            return self.convert_to_logits(classifier.predict_proba(rows))
        if not hasattr(classifier, "decision_function"):
            is_predicted = classifier.predict(rows).reshape(-1, 1) == np.arange(class_count)
            return self.convert_to_logits(is_predicted)
        margins = classifier.decision_function(rows)
        return np.column_stack([np.zeros_like(margins), margins]) if margins.ndim == 1 else margins

    def _compute_label_logits(self, classifier: Any, rows: Any, label_count: int) -> np.ndarray:
        """Return the log-odds of a classifier of one label or of several, one column for each."""
        if isinstance(classifier, DummyClassifier) or not (
            hasattr(classifier, "predict_proba") or hasattr(classifier, "decision_function")
        ):
            logits = self.convert_to_logits(classifier.predict(rows))
        elif hasattr(classifier, "predict_proba"):
            probabilities = classifier.predict_proba(rows)
            if isinstance(probabilities, list):  # a matrix of shape (rows, 2) for each label
                probabilities = np.column_stack([matrix[:, 1] for matrix in probabilities])
            elif label_count == 1:
                probabilities = probabilities[:, 1]
            logits = self.convert_to_logits(probabilities)
        else:
            logits = classifier.decision_function(rows)
        return logits.reshape(rows.shape[0], -1)

    def get_state(self) -> State:
        classifiers = [fit.classifier for fit in self.fits]
        content = _import_serializer().serialize_classifiers(classifiers, self.config.template)
        return {
            "classifiers": np.frombuffer(content, np.uint8).copy(),
            "columns": json.dumps([fit.columns for fit in self.fits]),
        }

    def load_state(self, state: State) -> None:
        content = np.asarray(state["classifiers"]).tobytes()
        classifiers = _import_serializer().deserialize_classifiers(content, self.config.template)
        columns = json.loads(str(state["columns"]))
        self.fits = [_Fit(*pair) for pair in zip(classifiers, columns, strict=True)]
        for classifier in classifiers:
            _set_job_counts(classifier)

    def count_bytes(self) -> int:
        counter = _ByteCounter()
        cloudpickle.dump(self.fits, counter)  # only measured; skops would hold a copy
        return counter.byte_count


class _ByteCounter(io.RawIOBase):
    byte_count = 0

    def write(self, content: Any) -> int:
        size = memoryview(content).nbytes
        self.byte_count += size
        return size


def adapt_estimator(estimator: Any) -> type[ScikitLearnModel]:
    """Wrap a scikit-learn classifier, a pipeline that ends in one, or the class of one.

    Raises:
        TypeError: If `estimator` is no classifier, or is a class with a required parameter.
    """
    template = estimator() if isinstance(estimator, type) else copy_unfitted(estimator)
    if not is_classifier(template):
        raise TypeError(
            f"a scikit-learn model must be a classifier; got {type(template).__name__}. "
            "A class of your own derives from ClassifierMixin and BaseEstimator, in that order"
        )
    config_class = build_config_class(template)
    attributes = {
        "Config": config_class,
        "label": vars(template).get("label") or vars(type(template)).get("label", ""),
        "search": build_default_search(config_class) | getattr(template, "search", {}),
        "unsupported": getattr(template, "unsupported", {}),
    }
    return type(type(template).__name__, (ScikitLearnModel,), attributes)


def _convert_rows(rows: Any, classifier: Any) -> Any:
    if not scipy.sparse.issparse(rows):
        return rows
    if not get_tags(classifier).input_tags.sparse:
        return rows.toarray()
    # Trees and libsvm accept only 32-bit indices.
    indices, indptr = scipy.sparse.safely_cast_index_arrays(rows, np.int32)
    return scipy.sparse.csr_array((rows.data, indices, indptr), shape=rows.shape)


def _set_job_counts(classifier: Any) -> None:
    names = [name for name in classifier.get_params() if get_leaf_name(name) == "n_jobs"]
    classifier.set_params(**dict.fromkeys(names, torch.get_num_threads()))


@contextmanager
def _limit_threads() -> Iterator[None]:
    """Use the trial's thread count, and no worker process, whose memory would not be measured."""
    with threadpool_limits(torch.get_num_threads()), joblib.parallel_config("threading"):
        yield


def _import_serializer() -> Any:
    """Import skops on first use, because it imports every estimator of scikit-learn."""
    return import_module("ld2bench.models.scikit_learn_state")
