"""LightGBM boosting that reads no validation label.

The objective is computed here, so one booster serves every task, with per-cell weights and
offsets. LightGBM updates the margins of an unlabeled validation table after each tree.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import torch

from ld2bench.sparse.filters import Features
from ld2bench.trees.tasks import Task

ITERATIONS_PER_EPOCH = 10

_DENSE_BINNING_ROWS = 50_000


class Table(NamedTuple):
    """The columns that the trees split on, and margins that the trees are added to."""

    columns: Features
    offsets: np.ndarray | float = 0.0


def _convert_for_lightgbm(table: Table) -> Any:
    """Return the columns. LightGBM warns about SciPy's sparse arrays, and not its matrices."""
    columns = table.columns
    return scipy.sparse.csr_matrix(columns) if scipy.sparse.issparse(columns) else columns


@dataclass(frozen=True)
class Ensemble:
    """Fitted trees. `booster` is None if no column of the training table can be split."""

    task: Task
    intercept: np.ndarray
    booster: Any
    uses_offsets: bool

    @classmethod
    def from_text(cls, task: Task, intercept: np.ndarray, text: str, uses_offsets: bool) -> Self:
        booster = import_module("lightgbm").Booster(model_str=text) if text else None
        return cls(task, intercept, booster, uses_offsets)

    def format_trees(self) -> str:
        return "" if self.booster is None else self.booster.model_to_string()

    def predict_logits(self, table: Table) -> np.ndarray:
        margins = np.zeros((table.columns.shape[0], self.task.width))
        if self.booster is not None and len(margins):
            margins += self.booster.predict(
                _convert_for_lightgbm(table), raw_score=True, num_threads=torch.get_num_threads()
            ).reshape(margins.shape)
        offsets = self.intercept + (table.offsets if self.uses_offsets else 0.0)
        return self.task.convert_to_logits(margins + offsets)

    def count_leaves(self) -> int:
        lines = self.format_trees().splitlines()
        return sum(int(line.partition("=")[2]) for line in lines if line.startswith("num_leaves="))


class Boosting:
    """Fits ensembles to one pair of tables. It holds binned copies of them, and not the tables.

    Args:
        task: The link function.
        parameters: LightGBM's parameters.
        train: The training table.
        validation: The validation table.
        labels: The labels of `train`.
        weights: The loss weights, in the shape of `labels`, or None.
    """

    def __init__(
        self,
        task: Task,
        parameters: dict[str, Any],
        train: Table,
        validation: Table,
        labels: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        self._task = task
        # LightGBM stores margins and gradients by class.
        self._targets = np.asfortranarray(task.encode_labels(labels))
        self._weights = None if weights is None else weights.reshape(len(labels), -1)
        self._intercept = task.compute_margins(task.compute_prior(self._targets, self._weights))
        self._offsets = train.offsets, validation.offsets
        self._validation_shape = validation.columns.shape[0], task.width
        self._parameters = parameters | {
            "objective": "custom",
            "metric": "none",
            "num_class": task.width,
            "num_threads": torch.get_num_threads(),
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        if not scipy.sparse.issparse(train.columns):
            # The default sample of 200,000 rows would take 12 bytes for each cell.
            self._parameters["bin_construct_sample_cnt"] = _DENSE_BINNING_ROWS
        self._datasets = None
        if train.columns.shape[1]:
            lightgbm = import_module("lightgbm")
            dataset = lightgbm.Dataset(_convert_for_lightgbm(train), params=self._parameters)
            if any(map(dataset.construct().feature_num_bin, range(train.columns.shape[1]))):
                columns = _convert_for_lightgbm(validation)
                self._datasets = dataset, dataset.create_valid(columns, params=self._parameters)

    def fit_ensemble(
        self, stop_early: Callable[[Iterable[np.ndarray]], int], seed: int, uses_offsets: bool
    ) -> Ensemble:
        """Boost until `stop_early` returns, and keep the trees up to the epoch that it chose."""
        train_offsets, validation_offsets = (
            self._intercept + (offsets if uses_offsets else 0.0) for offsets in self._offsets
        )
        if self._datasets is None:
            margins = np.broadcast_to(validation_offsets, self._validation_shape)
            stop_early([self._task.convert_to_logits(margins)])
            return Ensemble(self._task, self._intercept, None, uses_offsets)
        train, validation = self._datasets
        booster = import_module("lightgbm").Booster(self._parameters | {"seed": seed}, train)
        booster.add_valid(validation, "validation")
        iteration_counts = []

        def iter_epochs() -> Iterator[np.ndarray]:
            while True:
                for _ in range(ITERATIONS_PER_EPOCH):
                    booster.update(fobj=partial(self._compute_gradients, train_offsets))
                iteration_counts.append(booster.current_iteration())  # omits trees without a split
                margins = _read_validation_margins(booster).reshape(self._validation_shape)
                yield self._task.convert_to_logits(margins + validation_offsets)

        best_epoch = stop_early(iter_epochs())
        text = booster.model_to_string(num_iteration=iteration_counts[best_epoch])
        return Ensemble.from_text(self._task, self._intercept, text, uses_offsets)

    def _compute_gradients(
        self, offsets: np.ndarray, tree_margins: np.ndarray, _: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        task = self._task
        margins = tree_margins.astype(np.float32).reshape(self._targets.shape)
        margins += offsets
        probabilities = task.compute_probabilities(margins)
        gradients = probabilities - self._targets
        hessians = probabilities * (1 - probabilities)
        if task.uses_softmax:  # Friedman's correction for the redundant class, as in LightGBM
            hessians *= task.width / (task.width - 1)
        for values in (gradients, hessians):
            if self._weights is not None:
                values *= self._weights
            # This rounds to multiples of 2⁻²⁴, whose float64 sums are exact in any order.
            values += 1
            values -= 1
        return gradients.reshape(tree_margins.shape), hessians.reshape(tree_margins.shape)


def _read_validation_margins(booster: Any) -> np.ndarray:
    results = []

    def record_margins(margins: np.ndarray, _: Any) -> list:
        results.append(margins)
        return []

    booster.eval_valid(record_margins)  # the only public access to the running margins
    return results[0]
