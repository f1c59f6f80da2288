"""The estimator that fits boosted trees to one table, and its settings."""

from collections.abc import Callable
from itertools import accumulate
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ld2bench.models.base import Shape
from ld2bench.models.estimator import Estimator, NodeSet, State, Training
from ld2bench.settings import BaseConfig, ClassWeight, Count, FeatureScaling, NonNegative, Positive
from ld2bench.trees.boosting import ITERATIONS_PER_EPOCH, Boosting, Ensemble, Table
from ld2bench.trees.tasks import Task

Bins = Annotated[int, Field(ge=2, le=65_535)]
Leaves = Annotated[int, Field(ge=2, le=131_072)]
SampleFraction = Annotated[float, Field(gt=0, le=1)]

_PREDICTION_BLOCK_ROWS = 1 << 16


class TreeConfig(BaseConfig):
    """Settings of gradient-boosted trees.

    Args:
        epochs: The maximum number of epochs. An epoch is ten boosting iterations.
        patience: The number of epochs without a better validation score that stops boosting.
        learning_rate: The factor of each tree's output.
        leaves: The maximum number of leaves of a tree.
        min_leaf_rows: The minimum number of training rows in a leaf.
        min_leaf_hessian: The minimum sum of the loss's second derivatives in a leaf.
        l2: The L2 penalty on leaf values.
        column_fraction: The fraction of the columns that a tree can split on.
        row_fraction: The fraction of the training rows that a tree is fitted to.
        max_rows: The maximum number of training rows that a tree is fitted to.
        bins: The maximum number of intervals that a column is quantized to.
        members: The maximum number of ensembles, with different seeds, whose logits are averaged.
        class_weight: The weights of the classes in the loss, as in `settings.Config`.
        features: The feature scaling, as in `settings.Config`.
    """

    epochs: Count = 400
    patience: Count = 20
    learning_rate: Positive = 0.1
    leaves: Leaves = 31
    min_leaf_rows: Count = 20
    min_leaf_hessian: NonNegative = 1e-3
    l2: NonNegative = 1.0
    column_fraction: SampleFraction = 0.5
    row_fraction: SampleFraction = 0.8
    max_rows: Count = 100_000
    bins: Bins = 255
    members: Count = 1
    class_weight: ClassWeight = "none"
    features: FeatureScaling = "raw"


def _uses_offsets(member_index: int) -> bool:
    """Every second member ignores the table's offsets, which decorrelates the members' errors."""
    return member_index % 2 == 0


class TreeModel(Estimator):
    """LightGBM trees on the `Rows` input `x`, which `precompute` returns.

    Args:
        config: An instance of a subclass of `TreeConfig`.
        shape: The sizes of the dataset and of the input.
    """

    Config = TreeConfig
    requires = {"lightgbm": "lightgbm"}
    # The space of Bazhenov et al., without learning rates that 4,000 iterations cannot fit.
    search = {
        "learning_rate": (0.01, 0.5),
        "leaves": [4, 8, 16, 31, 63, 127, 255, 768],
        "column_fraction": [0.25, 0.5, 0.75, 1.0],
        "row_fraction": [0.5, 0.8, 1.0],
        "min_leaf_hessian": (1e-4, 100.0),
        "l2": (0.1, 10.0),
    }

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__(config, shape)
        self._task = Task(shape.classes, shape.multilabel)
        self._members: list[Ensemble] = []

    def fit(self, training: Training) -> None:
        """Boost each member until its validation score stalls, and keep the best leading ones."""
        train, validation = self._build_tables(training)
        parameters = self._build_parameters(len(training.labels))
        boosting = Boosting(
            self._task, parameters, train, validation, training.labels, training.weights
        )
        del train
        members = [
            boosting.fit_ensemble(training.stop_early, training.seed ^ index, _uses_offsets(index))
            for index in range(self.config.members)
        ]
        if len(members) > 1:
            sums = accumulate(member.predict_logits(validation) for member in members)
            best_index = training.select_best(total / count for count, total in enumerate(sums, 1))
            del members[best_index + 1 :]
        self._members = members

    def predict(self, node_set: NodeSet) -> np.ndarray:
        """Return the logits of `node_set`, of shape (nodes, classes)."""
        logits = np.zeros((len(node_set.nodes), self.shape.classes), np.float32)
        build_table = self._prepare_table_builder(node_set)
        for start in range(0, len(logits), _PREDICTION_BLOCK_ROWS):
            rows = slice(start, start + _PREDICTION_BLOCK_ROWS)
            table = build_table(rows)
            for member in self._members:
                logits[rows] += member.predict_logits(table)
        logits /= len(self._members)
        return logits

    def get_state(self) -> State:
        """Return each member's trees as LightGBM's text, and the intercepts."""
        members = self._members
        texts = {f"trees_{index}": member.format_trees() for index, member in enumerate(members)}
        return {**texts, "intercepts": np.stack([member.intercept for member in members])}

    def load_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        self._members = [
            Ensemble.from_text(
                self._task, intercept, str(state[f"trees_{index}"]), _uses_offsets(index)
            )
            for index, intercept in enumerate(np.asarray(state["intercepts"]))
        ]

    def count_parameters(self) -> int:
        """Return the number of leaves."""
        return sum(member.count_leaves() for member in self._members)

    def _build_tables(self, training: Training) -> tuple[Table, Table]:
        return Table(training.train.take("x")), Table(training.validation.take("x"))

    def _prepare_table_builder(self, node_set: NodeSet) -> Callable[[slice], Table]:
        """Return a function that builds the table of a slice of `node_set.nodes`."""
        return lambda rows: Table(node_set.take("x", node_set.nodes[rows]))

    def _build_parameters(self, row_count: int) -> dict[str, Any]:
        config = self.config
        row_fraction = min(config.row_fraction, config.max_rows / row_count)
        return {
            "learning_rate": config.learning_rate,
            "num_leaves": config.leaves,
            "min_data_in_leaf": config.min_leaf_rows,
            "min_sum_hessian_in_leaf": config.min_leaf_hessian,
            "lambda_l2": config.l2,
            "feature_fraction": config.column_fraction,
            "bagging_fraction": row_fraction,
            # Copying a sample out of a much larger table costs as much as fitting a tree to it.
            "bagging_freq": 1 if row_count <= 2 * config.max_rows else ITERATIONS_PER_EPOCH,
            "max_bin": config.bins,
        }
