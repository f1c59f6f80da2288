"""The estimator that adds out-of-fold label evidence to the table, and its settings."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from ld2bench.models.estimator import NodeSet, State, Training
from ld2bench.models.graph import Graph
from ld2bench.records import DatasetInfo
from ld2bench.settings import Count, NonNegative, Positive, Width
from ld2bench.trees.boosting import Table
from ld2bench.trees.cross_fitting import (
    MAX_CODE_COUNT,
    LabelEncoder,
    assign_folds,
    fit_label_encoder,
    measure_label_density,
)
from ld2bench.trees.descriptors import build_descriptors
from ld2bench.trees.estimates import Labels
from ld2bench.trees.model import Bins, Leaves, SampleFraction, TreeConfig, TreeModel
from ld2bench.trees.tables import build_in_blocks, join_columns

_COLUMNS_PER_CODE = 18  # of an undirected graph's table
_MAX_AVERAGED_CELLS = 100_000


class LabelTreeConfig(TreeConfig):
    """Settings of boosted trees on features and out-of-fold labels.

    Args:
        folds: The number of folds. A training row is built with the labels of its fold hidden.
        rounds: The maximum number of belief rounds. They end when the out-of-fold loss stalls.
        max_width: The maximum number of feature columns to aggregate. Wider features are replaced
            with this many principal components.
        rank: The column count of the spectral channel. 0 omits it.
        members: As in `TreeConfig`. "auto" is 2 if nodes × classes is at most 100,000, else 1.
    """

    folds: Annotated[int, Field(ge=2, le=64)] = 8
    rounds: Annotated[int, Field(ge=0, le=64)] = 8
    max_width: Width = 64
    rank: Annotated[int, Field(ge=0, le=4096)] = 32
    patience: Count = 4
    learning_rate: Positive = 0.06
    leaves: Leaves = 16
    l2: NonNegative = 5.0
    column_fraction: SampleFraction = 0.3
    bins: Bins = 63
    members: Count | Literal["auto"] = "auto"  # type: ignore[assignment]

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Resolve `members` in addition to the values of `BaseConfig.for_dataset`."""
        config = super().for_dataset(dataset)
        if self.members != "auto":
            return config
        is_small = dataset.nodes * dataset.classes <= _MAX_AVERAGED_CELLS
        return config.model_copy(update={"members": 2 if is_small else 1})


def _limit_blas_threads() -> threadpool_limits:
    """Return a context in which NumPy's rounding does not depend on the trial's thread count."""
    return threadpool_limits(1, user_api="blas")


class LabelTreeModel(TreeModel):
    """LightGBM trees that correct beliefs, which are propagated from the training labels.

    Args:
        config: An instance of a subclass of `LabelTreeConfig`.
        shape: The sizes of the dataset.
    """

    Config = LabelTreeConfig
    uses_labels = True
    search = TreeModel.search | {"rank": [0, 16, 32, 128], "max_width": [16, 64, 256]}

    _encoder: LabelEncoder

    @staticmethod
    def precompute(graph: Graph, config: Any) -> dict[str, Any]:
        """Compute the columns that depend on no label."""
        with _limit_blas_threads():
            return {"descriptors": build_descriptors(graph, config.max_width, config.rank)}

    def get_state(self) -> State:
        """Return the trees as LightGBM's text, and the arrays of the belief rounds."""
        return super().get_state() | self._encoder.get_state()

    def load_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        super().load_state(state)
        self._encoder = LabelEncoder.from_state(state)

    def count_parameters(self) -> int:
        """Return the number of leaves, regression coefficients and round weights."""
        array_sizes = (np.size(array) for array in self._encoder.get_state().values())
        return super().count_parameters() + sum(array_sizes)

    def estimate_fit_bytes(self, training_count: int) -> float:
        """Allow for the tables of a directed or undirected graph, and for one fold's beliefs."""
        shape, direction_count = self.shape, 2 if self.shape.directed else 1
        feature_width = min(shape.features, self.config.max_width)
        label_width = _COLUMNS_PER_CODE * min(self._task.width, MAX_CODE_COUNT)
        width = (
            feature_width + self.config.rank + direction_count * (4 * feature_width + label_width)
        )
        table_bytes = 5 * width * min(shape.nodes, 2 * training_count)  # floats and their bins
        return table_bytes + 4 * shape.nodes * (8 * self._task.width + label_width)

    def _build_tables(self, training: Training) -> tuple[Table, Table]:
        train, validation = training.train, training.validation
        train_density, validation_density = (
            measure_label_density(node_set.inputs["descriptors"], node_set)
            for node_set in (train, validation)
        )
        # In a temporal or inductive split, later nodes have fewer labeled neighbors.
        visible_fraction = validation_density / train_density if train_density else 1.0
        folds = assign_folds(len(train.nodes), self.config.folds, visible_fraction, training.seed)
        labels = Labels(train.nodes, self._task.encode_labels(training.labels))
        with _limit_blas_threads():
            self._encoder, label_table = fit_label_encoder(
                self._task, train.inputs["descriptors"], labels, folds, self.config.rounds
            )
        return (
            _add_descriptors(train, label_table, slice(None)),
            self._prepare_table_builder(validation)(slice(None)),
        )

    def _prepare_table_builder(self, node_set: NodeSet) -> Callable[[slice], Table]:
        visible = Labels(
            node_set.training_nodes, self._task.encode_labels(node_set.training_labels)
        )
        with _limit_blas_threads():
            label_table = self._encoder.encode_nodes(
                self._task, node_set.inputs["descriptors"], visible, node_set.nodes
            )
        return lambda rows: _add_descriptors(node_set, label_table, rows)


def _add_descriptors(node_set: NodeSet, label_table: Table, rows: slice) -> Table:
    """Return `rows` of `label_table`, which is aligned with `node_set`, with all other columns."""
    descriptors = node_set.inputs["descriptors"]

    def build_rows(indices: np.ndarray) -> Any:
        blocks = descriptors.list_columns(node_set.nodes[indices])
        return join_columns([*blocks, label_table.columns[indices]])

    indices = np.arange(len(node_set.nodes))[rows]
    columns = build_in_blocks(build_rows, indices, descriptors.workspace)
    return Table(columns, np.asarray(label_table.offsets)[rows])
