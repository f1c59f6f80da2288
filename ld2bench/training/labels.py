"""Training labels as a model input. Only the labels of training nodes enter this module."""

import inspect
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import Array, convert_like, get_namespace, move_array, view_as_tensor
from ld2bench.models.base import LABEL_NAMES, Model
from ld2bench.models.inputs import Gather
from ld2bench.settings import DEFAULT_LABEL_RATE, Config
from ld2bench.sparse.pattern import mark_ids
from ld2bench.training.precompute import SplitInputs
from ld2bench.training.samplers import Generator, sample_subset


def find_label_parameters(model_class: type[Model]) -> list[str]:
    """Return the parameters of `model_class.forward` that request labels."""
    parameters = inspect.signature(model_class.forward).parameters
    return [name for name in LABEL_NAMES if name in parameters]


@dataclass(frozen=True, eq=False)
class LabelInput:
    """The training labels on the graph of one split.

    Attributes:
        names: The parameters of `forward` to supply.
        labels: The label of each training node, in the order of `SplitInputs.training_nodes`.
        label_indices: For each node of the graph, its index in `labels`, or -1.
        label_rate: The fraction of a batch's training nodes that are inputs instead of targets.
        gather: The model's `Gather` input. If there is one, the labels are those of its rows.
    """

    names: list[str]
    labels: Array
    label_indices: Array
    label_rate: float
    gather: Gather | None

    def to(self, device: torch.device) -> "LabelInput":
        labels, indices = move_array(self.labels, device), move_array(self.label_indices, device)
        return replace(self, labels=labels, label_indices=indices)

    def sample_targets(self, node_count: int, generator: Generator) -> Array:
        """Choose which of a batch's `node_count` training nodes are in the loss: at least one."""
        target_count = max(1, round((1 - self.label_rate) * node_count))
        return sample_subset(node_count, target_count, generator)

    def take(self, nodes: Array, hidden_indices: Array | None) -> dict[str, Tensor]:
        """Return `y` and `train_mask` for a batch of `nodes`, without `labels[hidden_indices]`."""
        if self.gather is not None:
            _, nodes = self.gather.take_weights(nodes)
        xp = get_namespace(self.labels)
        indices = self.label_indices[convert_like(nodes, self.labels)]
        is_visible = indices >= 0
        if hidden_indices is not None:
            is_hidden = mark_ids(convert_like(hidden_indices, self.labels), len(self.labels))
            is_visible &= ~is_hidden[indices]
        if self.labels.ndim == 1:
            y = xp.where(is_visible, xp.asarray(self.labels[indices], dtype=xp.int64), -1)
        else:
            y = xp.where(
                is_visible[:, None], xp.asarray(self.labels[indices], dtype=xp.float32), -1
            )
        values = {"y": y, "train_mask": is_visible}
        return {name: view_as_tensor(values[name]) for name in self.names}


def add_label_input(
    split_inputs: SplitInputs, model_class: type[Model], config: Config, train_labels: np.ndarray
) -> SplitInputs:
    """Return `split_inputs` with the labels that `forward` requests and `precompute` omits."""
    inputs = split_inputs.inputs
    names = [name for name in find_label_parameters(model_class) if name not in inputs]
    if not names:
        return split_inputs
    label_indices = np.full(split_inputs.graph_node_count, -1)
    label_indices[split_inputs.training_nodes] = np.arange(len(train_labels))
    label_rate = getattr(config, "label_rate", DEFAULT_LABEL_RATE)
    gather = next((value for value in inputs.values() if isinstance(value, Gather)), None)
    label_input = LabelInput(names, train_labels, label_indices, label_rate, gather)
    return replace(split_inputs, label_input=label_input)
