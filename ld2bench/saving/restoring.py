"""Rebuild a saved model and its inputs for a graph, and compute its logits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ld2bench.errors import InputError, format_validation_error
from ld2bench.kernels.arrays import Array, to_host
from ld2bench.models.adapters import AdaptedModel
from ld2bench.models.base import Model, Shape
from ld2bench.models.estimator import Estimator
from ld2bench.models.graph import Graph
from ld2bench.saving import alignment
from ld2bench.saving.fixed_inputs import map_node_arrays
from ld2bench.saving.storage import SavedModel
from ld2bench.settings import Config, MessagePassingConfig
from ld2bench.sparse.fitted_state import FittedState, Recording
from ld2bench.training.estimation import predict_logits
from ld2bench.training.labels import add_label_input
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import (
    SplitInputs,
    add_module_inputs,
    run_precompute,
    scale_graph_features,
    set_scalers,
)
from ld2bench.training.seeding import seed_global_generators
from ld2bench.training.trainer import Trainer
from ld2bench.utils.fields import replace_fields
from ld2bench.utils.hashing import derive_seed


@dataclass(frozen=True, eq=False)
class UntrainedModel:
    """A model with its initial weights, and its inputs for all nodes of one graph.

    Attributes:
        derived_names: The tensor attributes that the `precompute` method of a user's module set.
        node_column_inputs: The inputs that have one column for each node.
    """

    model: Model
    inputs: Mapping[str, Any]
    transfer: DeviceTransfer
    derived_names: list[str]
    node_column_inputs: list[str]


def predict_every_node(
    predict_nodes: Callable[[np.ndarray], np.ndarray],
    config: Any,
    node_count: int,
    test_nodes: np.ndarray,
) -> np.ndarray:
    """Return the logits of all nodes. The test nodes are batched as when they were scored."""
    all_nodes = np.arange(node_count)
    has_row_batches = isinstance(config, Config) and not isinstance(config, MessagePassingConfig)
    if not has_row_batches or len(test_nodes) in (0, node_count):
        return predict_nodes(all_nodes)
    groups = [test_nodes, np.delete(all_nodes, test_nodes)]
    return np.concatenate([predict_nodes(nodes) for nodes in groups])[np.argsort(np.hstack(groups))]


class ModelRestorer:
    """Repeats the steps of a trial with the saved state in place of everything that was fitted.

    Args:
        saved: The saved model.
        model_class: Its class.
        device: The device of the network.
        device_budget_bytes: The memory of `device` that the inputs may be planned with.
    """

    def __init__(
        self,
        saved: SavedModel,
        model_class: type[Model],
        device: torch.device,
        device_budget_bytes: float,
    ) -> None:
        self._saved, self._manifest, self._model_class = saved, saved.manifest, model_class
        self._device, self._device_budget_bytes = device, device_budget_bytes
        self._shape = Shape(**saved.manifest.shape.model_dump())
        try:
            self._config = model_class.Config(**saved.manifest.settings)
        except ValidationError as error:
            reason = format_validation_error(error, model_class.Config.model_fields)
            raise self._make_mismatch_error("settings", reason) from None

    def compute_logits(self, graph: Graph, training_indices: np.ndarray) -> np.ndarray:
        """Return logits of shape (nodes, classes), for a graph with unscaled features.

        `training_indices` holds each node's index in the training graph, or -1 for a new node.
        """
        new_node_count = int((training_indices < 0).sum())
        if new_node_count and self._saved.fixed_inputs:
            name = next(iter(self._saved.fixed_inputs))
            raise alignment.make_new_nodes_error(
                self._manifest.label,
                f"its input {name!r} is random or depends on the order of the nodes",
                new_node_count,
                "Train it on this graph, or compute that input with graph.fit_rows.",
            )
        order = alignment.compute_node_order(training_indices)
        training_indices = training_indices[order]
        untrained = self.build_model(alignment.permute_graph(graph, order), training_indices)
        inputs = self._restore_fixed_inputs(untrained, training_indices)
        self._load_weights(untrained, training_indices)
        logits = self._predict(replace(untrained, inputs=inputs), training_indices)
        return logits[np.argsort(order)]

    def build_model(self, graph: Graph, training_indices: np.ndarray) -> UntrainedModel:
        """Precompute the inputs and construct the model, with the random state of the trial."""
        saved, config = self._saved, self._config
        recording = Recording(dict(saved.fitted_arrays), is_complete=True)
        state = FittedState(recording, training_indices)
        seed_global_generators(self._derive_seed("model"))
        graph = replace_fields(graph, seed=self._derive_seed("precompute"), fitted_state=state)
        graph = scale_graph_features(graph, config, training_nodes=np.empty(0, np.int64))
        inputs = run_precompute(self._model_class, config, graph, target_nodes=None)
        node_column_inputs = alignment.find_node_column_inputs(
            inputs, self._shape, graph.nodes, saved.scalers, self._manifest.label
        )
        inputs = set_scalers(inputs, saved.scalers)
        model = self._construct_model(graph.nodes, node_column_inputs).to(self._device)
        if isinstance(model, Estimator):  # its inputs stay where `precompute` put them
            transfer = DeviceTransfer(self._device)
            return UntrainedModel(model, inputs, transfer, [], node_column_inputs)

        transfer = DeviceTransfer.for_inputs(self._device, [inputs], self._device_budget_bytes)
        initial_tensors = _get_tensor_attributes(model)
        if isinstance(model, AdaptedModel):
            inputs = add_module_inputs(model, _move_inputs(inputs, transfer), transfer)
        derived_names = [
            name
            for name, tensor in _get_tensor_attributes(model).items()
            if tensor is not initial_tensors.get(name)
        ]
        return UntrainedModel(model, inputs, transfer, derived_names, node_column_inputs)

    def _construct_model(self, node_count: int, node_column_inputs: list[str]) -> Model:
        shape = alignment.resize_shape(self._shape, node_count, node_column_inputs)
        return self._model_class(self._config, shape)

    def _derive_seed(self, *purpose: str) -> int:
        return derive_seed(self._manifest.seed, self._manifest.run, *purpose)

    def _restore_fixed_inputs(
        self, untrained: UntrainedModel, training_indices: np.ndarray
    ) -> Mapping[str, Any]:
        fixed_inputs = self._saved.fixed_inputs
        if not fixed_inputs:
            return untrained.inputs

        def restore_array(name: str, array: Array) -> Array:
            if name not in fixed_inputs:
                return array
            rows = fixed_inputs[name][training_indices]
            return torch.from_numpy(rows).to(array) if isinstance(array, Tensor) else rows

        model, names = untrained.model, untrained.derived_names
        return map_node_arrays(restore_array, untrained.inputs, model, names, len(training_indices))

    def _load_weights(self, untrained: UntrainedModel, training_indices: np.ndarray) -> None:
        model, manifest = untrained.model, self._manifest
        node_count = manifest.dataset.node_count
        is_training_graph = np.array_equal(training_indices, np.arange(node_count))
        if isinstance(model, Estimator):
            if untrained.node_column_inputs and not is_training_graph:
                raise InputError(
                    f"{manifest.label} predicts only for the nodes of the training graph, because "
                    f"its input {untrained.node_column_inputs[0]!r} has a column for each of them."
                )
            model.load_state({name: to_host(value) for name, value in self._saved.weights.items()})
            return

        current = model.state_dict(keep_vars=True)
        # These buffers describe the graph, so those of this graph are kept.
        derived = {name: current[name] for name in untrained.derived_names if name in current}
        weights = {
            name: value for name, value in self._saved.weights.items() if name not in derived
        }
        if not is_training_graph:
            weights = alignment.align_node_weights(
                weights,
                lambda count: self._construct_model(count, untrained.node_column_inputs),
                node_count,
                training_indices,
                manifest.label,
            )
        unsaved = {name: value for name, value in current.items() if not can_save_tensor(value)}
        try:
            model.load_state_dict(unsaved | weights | derived)
        except RuntimeError as error:
            reason = " ".join(str(error).partition("\n")[2].split())
            raise self._make_mismatch_error("weights", reason) from None

    def _predict(self, untrained: UntrainedModel, training_indices: np.ndarray) -> np.ndarray:
        saved, manifest, config, model = self._saved, self._manifest, self._config, untrained.model
        node_count = len(training_indices)
        node_by_index = invert_indices(training_indices, manifest.dataset.node_count)
        training_nodes, test_nodes = (
            node_by_index[saved.split.train],
            node_by_index[saved.split.test],
        )
        is_present = training_nodes >= 0
        labels = (
            saved.training_labels[is_present] if manifest.uses_labels else saved.training_labels
        )
        all_inputs = SplitInputs(
            untrained.inputs,
            node_count,
            np.arange(node_count),
            training_nodes[is_present],
            self._shape.edge_types,
        )
        if isinstance(model, Estimator):
            return predict_logits(model, all_inputs, labels)

        all_inputs = replace(all_inputs, inputs=_move_inputs(untrained.inputs, untrained.transfer))
        if manifest.uses_labels:
            all_inputs = add_label_input(all_inputs, self._model_class, config, labels)
        trainer = Trainer(model, config, self._shape.classes, self._device, manifest.precision)
        seed = self._derive_seed("batches", "test")

        def predict_nodes(nodes: np.ndarray) -> np.ndarray:
            seed_global_generators(seed)
            inputs = replace(all_inputs, nodes=nodes)
            loader = BatchLoader(inputs, config, manifest.mode, untrained.transfer, seed, {})
            return trainer.predict(loader)

        return predict_every_node(predict_nodes, config, node_count, test_nodes[test_nodes >= 0])

    def _make_mismatch_error(self, noun: str, reason: str) -> InputError:
        return InputError(
            f"The saved {noun} of {self._manifest.label} do not fit the model's current code: "
            f"{reason} The model was saved by ld2bench {self._manifest.ld2bench_version}."
        )


def can_save_tensor(value: Any) -> bool:
    """Return False for a sparse tensor, which holds a graph, and for an unused lazy parameter."""
    is_tensor = isinstance(value, Tensor) and not nn.parameter.is_lazy(value)
    return is_tensor and value.layout == torch.strided


def invert_indices(training_indices: np.ndarray, training_node_count: int) -> np.ndarray:
    """Return the index of each node of the training graph in the given graph, or -1."""
    nodes = np.full(training_node_count, -1)
    known_nodes = np.flatnonzero(training_indices >= 0)
    nodes[training_indices[known_nodes]] = known_nodes
    return nodes


def _move_inputs(inputs: Mapping[str, Any], transfer: DeviceTransfer) -> dict[str, Any]:
    return {name: value.move(transfer.storage_device) for name, value in inputs.items()}


def _get_tensor_attributes(model: nn.Module) -> dict[str, Tensor]:
    """Return the buffers and the plain tensor attributes of `model` and its submodules."""
    attributes = {
        f"{prefix}.{name}": value
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }
    return attributes | dict(model.named_buffers())
