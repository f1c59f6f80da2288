"""The contract of models that are fitted without the gradient training loop."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import scipy.sparse
import torch

from ld2bench.kernels.arrays import Array, to_host
from ld2bench.models.base import Model, Shape
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Rows
from ld2bench.models.sparse_rows import SparseRows
from ld2bench.settings import BaseConfig, Config

State = dict[str, str | np.ndarray]


@dataclass(frozen=True, eq=False)
class NodeSet:
    """Nodes of one graph, with the inputs that were precomputed on that graph.

    Args:
        inputs: The result of `Estimator.precompute`. Node sets of one graph share this object.
        nodes: The ids of the nodes to fit or to predict.
        graph_node_count: The node count of the graph.
        training_nodes: The ids of the training nodes in this graph, in the order that `fit` saw.
            Empty unless the estimator sets `uses_labels`.
        training_labels: The label of each of `training_nodes`, in the format of `Training.labels`.
    """

    inputs: Mapping[str, Any]
    nodes: np.ndarray
    graph_node_count: int
    training_nodes: np.ndarray
    training_labels: np.ndarray

    def take(
        self, name: str, nodes: np.ndarray | None = None
    ) -> np.ndarray | scipy.sparse.csr_array:
        """Copy rows of a `Rows` input to the host.

        Args:
            name: The name of the input.
            nodes: The node ids. The default is `self.nodes`.

        Returns:
            The float32 rows, standardized if the input requests it. Sparse rows stay sparse
            unless they are standardized.
        """
        rows: Rows = self.inputs[name]
        batch = rows.take(self.nodes if nodes is None else nodes)
        if not isinstance(batch, SparseRows):
            return to_host(batch)
        return batch.matrix.to_scipy() if batch.offset is None else to_host(batch.to_dense())


class Training(Protocol):
    """The argument of `Estimator.fit`. The harness keeps the validation labels and scores.

    Each call of a method is one stage of the fit. Every array of logits that a stage receives is
    scored with the trial's metric, and is one epoch of the recorded history.

    Attributes:
        train: The training nodes.
        validation: The validation nodes. In an inductive task, their graph is larger.
        labels: The int64 class of each node of `train`. In a multilabel task, an int64 matrix of
            zeros and ones, of shape (nodes, classes). A class may have no training node.
        weights: The loss weights that a setting `class_weight` of the config requests, as
            float32 in the shape of `labels`, or None if all weights are equal.
        seed: The seed of the trial, below 2³¹.
    """

    train: NodeSet
    validation: NodeSet
    labels: np.ndarray
    weights: np.ndarray | None
    seed: int

    def stop_early(self, rounds: Iterable[Array]) -> int:
        """Consume rounds until they end, or until the settings `epochs` or `patience` stop them.

        Args:
            rounds: A generator that does one round of fitting, and yields the logits of
                `validation`, of shape (nodes, classes).

        Returns:
            The index of the best round, counted from 0. The validation loss breaks ties.
        """
        ...

    def select_best(self, candidates: Iterable[Array]) -> int:
        """Score every candidate, whatever the settings `epochs` and `patience` are.

        Args:
            candidates: The logits of `validation` for each candidate, of shape (nodes, classes).

        Returns:
            The index of the best candidate, counted from 0. The validation loss breaks ties.
        """
        ...

    def fit_network(self, network: Model, config: Config, input_names: Iterable[str]) -> None:
        """Train a network with the gradient training loop, and keep its best epoch's weights.

        Args:
            network: The network. It moves to the trial's device.
            config: The settings of the training loop, which takes minibatches in either mode.
            input_names: The `Rows` inputs that `network.forward` receives.
        """
        ...


class Estimator(Model):
    """Base class of node classifiers that fit themselves, such as trees and label propagation.

    The harness times `precompute`, `fit` and `predict`, in that order. An estimator has no
    minibatch form, so it runs in the same way under either mode. It may use
    `torch.get_num_threads()` threads.

    Args:
        config: An instance of the estimator's `Config`, a subclass of `settings.BaseConfig`.
        shape: The sizes of the dataset and of the `Rows` inputs.

    Attributes:
        uses_labels: Whether training labels are an input of `predict`. Tables mark such models.
        requires: For each optional module that the estimator imports, the argument of
            `pip install` that provides it. The harness imports them before the clocks start.
    """

    Config = BaseConfig
    uses_labels: ClassVar[bool] = False
    requires: ClassVar[dict[str, str]] = {}

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__(config, shape)
        self.config = config
        self.shape = shape

    @staticmethod
    def precompute(graph: Graph, config: Any) -> Mapping[str, Any]:
        """Do the work that needs no label.

        Args:
            graph: The edges and features. In an inductive task, the method is called once for
                the graph of each split. `graph.targets` is None if `uses_labels` is set.
            config: An instance of the estimator's `Config`.

        Returns:
            Values of any type, by name, such as `Rows`, a `SparseMatrix` or `graph` itself. The
            default is the features, as `x`.
        """
        return {"x": graph.feature_rows()}

    def fit(self, training: Training) -> None:
        """Fit the estimator. The harness then scores `predict(training.validation)`.

        Args:
            training: The training nodes and labels, and the methods that select on validation.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(training).")

    def predict(self, node_set: NodeSet) -> Array:
        """Classify nodes of any graph.

        Args:
            node_set: The nodes, their graph's inputs, and the training labels in that graph.

        Returns:
            Finite logits of shape (nodes, classes), as a NumPy array or a tensor. A node's logits
            must not depend on which other nodes are in `node_set.nodes`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predict(node_set).")

    def get_state(self) -> State:
        """Export what `fit` learned, for `--save-models`.

        Returns:
            Text and numeric arrays, by name. The default is the tensors of `state_dict`.
        """
        return {name: to_host(tensor) for name, tensor in self.state_dict().items()}

    def load_state(self, state: State) -> None:
        """Restore a new instance, so that `predict` works without `fit`.

        Args:
            state: A result of `get_state`.
        """
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    def count_parameters(self) -> int | None:
        """Count the fitted parameters, for the cost tables.

        Returns:
            The count, or None if it is unknown. The default counts the torch parameters.
        """
        return sum(parameter.numel() for parameter in self.parameters()) or None

    def count_bytes(self) -> int:
        """Measure the fitted estimator, for the cost tables.

        Returns:
            A size in bytes. The default is the size of `get_state`.
        """
        values = self.get_state().values()
        return sum(len(item.encode()) if isinstance(item, str) else item.nbytes for item in values)

    def estimate_fit_bytes(self, training_count: int) -> float:
        """Estimate the RAM that `fit` needs beyond the inputs, for `--dry-run` and `--jobs`.

        Args:
            training_count: The number of training nodes.

        Returns:
            A size in bytes. The default allows for a float32 and a float64 copy of the training
            rows, and for four float32 matrices of shape (nodes, classes).
        """
        row_bytes = 12 * training_count * sum(self.shape.widths.values())
        return row_bytes + 16 * self.shape.nodes * self.shape.classes

    def convert_to_logits(self, probabilities: Array) -> np.ndarray:
        """Invert the softmax, or the sigmoid in a multilabel task.

        Args:
            probabilities: A matrix of shape (nodes, classes). Zeros and ones are allowed.

        Returns:
            Finite float32 logits of the same shape.
        """
        values = to_host(probabilities).astype(np.float64)
        smallest = np.finfo(np.float32).tiny
        logits = np.log(values.clip(min=smallest))
        if self.shape.multilabel:
            logits -= np.log((1 - values).clip(min=smallest))
        return logits.astype(np.float32)
