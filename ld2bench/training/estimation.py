"""Call an `Estimator` on the inputs of a split. Only the labels of training nodes enter."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import to_host
from ld2bench.models.base import ContractError, Shape
from ld2bench.models.estimator import Estimator, NodeSet
from ld2bench.training.class_weights import compute_class_weights
from ld2bench.training.precompute import SplitInputs


def build_node_set(
    estimator: Estimator, split_inputs: SplitInputs, train_labels: np.ndarray
) -> NodeSet:
    """`train_labels` is in the order of `split_inputs.training_nodes`.

    The arrays are copies, so that the estimator cannot change what the harness scores.
    """
    assert split_inputs.training_nodes is not None
    visible = slice(None) if estimator.uses_labels else slice(0)
    return NodeSet(
        split_inputs.inputs,
        np.array(split_inputs.nodes, np.int64),
        split_inputs.graph_node_count,
        np.array(split_inputs.training_nodes[visible], np.int64),
        np.array(train_labels[visible], np.int64),
    )


def predict_logits(
    estimator: Estimator, split_inputs: SplitInputs, train_labels: np.ndarray
) -> np.ndarray:
    """Return the logits of `split_inputs.nodes`, as a new float32 array."""
    node_set = build_node_set(estimator, split_inputs, train_labels)
    estimator.eval()
    with torch.no_grad():
        logits = estimator.predict(node_set)
    return convert_logits(logits, len(split_inputs.nodes), estimator.shape, "predict must return")


def convert_logits(logits: Any, node_count: int, shape: Shape, requirement: str) -> np.ndarray:
    """Validate and copy `logits`. An error message starts with `requirement`."""
    expected_shape = (node_count, shape.classes)
    is_array = isinstance(logits, np.ndarray | Tensor)
    if not is_array or logits.shape != expected_shape:
        actual = tuple(logits.shape) if is_array else type(logits).__name__
        raise ContractError(f"{requirement} logits of shape {expected_shape}; got {actual}")
    values = np.array(to_host(logits.float() if isinstance(logits, Tensor) else logits), np.float32)
    if not np.isfinite(values).all():
        raise FloatingPointError("the logits are not finite")
    return values


def find_class_weights(
    config: Any, train_labels: np.ndarray, class_count: int
) -> np.ndarray | None:
    """Return `compute_class_weights` if `config` has the setting `class_weight` and enables it."""
    if getattr(config, "class_weight", "none") != "balanced":
        return None
    return compute_class_weights(train_labels, class_count)


def expand_class_weights(class_weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the weight of each element of `labels`."""
    if labels.ndim == 1:
        return class_weights[labels]
    return np.where(labels > 0, class_weights[1], class_weights[0])
