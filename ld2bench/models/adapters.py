"""Wrap PyG and DGL modules as models."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ld2bench.fusion import FusionRunner
from ld2bench.models.base import LABEL_NAMES, ContractError, Model, Shape
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Edges, Input, NodeValues
from ld2bench.models.module_arguments import (
    FORWARD_SIGNATURES,
    STANDARD_NAMES,
    BatchValues,
    MethodSignature,
    convert_edges,
    get_data_class,
)
from ld2bench.models.module_settings import ModuleConstructor
from ld2bench.models.sparse_rows import SparseRows
from ld2bench.utils.iterables import map_nested


class AdaptedModel(Model):
    """A model that calls a user's module. `adapt_module` sets the class attributes.

    Attributes:
        reads_labels: Whether the module has requested `y` or `train_mask`.
    """

    module_class: ClassVar[Any]
    constructor: ClassVar[ModuleConstructor]
    forward_signature: ClassVar[MethodSignature]
    precompute_signature: ClassVar[MethodSignature | None]

    @staticmethod
    def precompute(graph: Graph, config: Any) -> dict[str, Input]:
        edge_arrays = {"edge_weight": graph.edge_weights, "edge_type": graph.edge_types}
        attributes = {name: array for name, array in edge_arrays.items() if array is not None}
        node_ids = np.arange(graph.nodes) if graph.node_ids is None else graph.node_ids
        # An attribute such as `y` must not replace the harness's value.
        node_arrays = {"n_id": node_ids} | {
            name: array
            for name, array in graph.node_attributes.items()
            if name not in STANDARD_NAMES
        }
        return {
            "x": graph.feature_rows(dense=not config.fusion),
            "edges": Edges(graph.adjacency, convert_edges, attributes),
            "node_values": NodeValues(map_nested(torch.tensor, node_arrays), graph.nodes),
        }

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__(config, shape)
        self.module = self.module_class(**self.constructor.build_arguments(config, shape))
        if _accepts_arguments(getattr(self.module, "reset_parameters", None)):
            self.module.reset_parameters()
        self.fusion = FusionRunner() if config.fusion else None
        self.reads_labels = False
        self._last_edges = None

    def forward(
        self, x: Any, edges: Any, node_values: dict, y: Any = None, train_mask: Any = None
    ) -> Any:
        # A layer can also cache propagated labels, which the next step must not see.
        if edges is not self._last_edges or y is not None:
            self._last_edges = edges
            self.module.apply(_clear_layer_cache)
        x = x.to_tensor() if isinstance(x, SparseRows) else x
        labels = {} if y is None else {"y": y, "train_mask": train_mask}
        values = BatchValues({"x": x} | node_values | labels, edges)
        try:
            signature = self.forward_signature
            args, kwargs = signature.split_arguments(signature.bind_values(values))
            if self.fusion is None:
                return self.module(*args, **kwargs)
            return self.fusion.run(self.module, *args, **kwargs)
        finally:
            self.reads_labels |= not values.requested_names.isdisjoint(LABEL_NAMES)

    @torch.no_grad()
    def run_module_precompute(self, x: Any, edges: Any, node_values: dict) -> dict[str, Any]:
        """Call the module's `precompute` on one graph. Return its results on the CPU, by name."""
        signature = self.precompute_signature
        assert signature is not None
        x = x.to_dense()
        arguments = signature.bind_values(BatchValues({"x": x} | node_values, dict(edges)))
        args, kwargs = signature.split_arguments(arguments)
        result = self.module.precompute(*args, **kwargs)
        if result is None:
            result = arguments.get("data", {})  # which the method can modify in place
        # An unchanged graph argument remains an input that is sliced for each subgraph.
        unchanged = edges | {
            name: value for name, value in arguments.items() if name != signature.feature_name
        }
        results = {
            name: value
            for name, value in self._name_results(result).items()
            if value is not unchanged.get(name)
        }
        return map_nested(lambda leaf: leaf.cpu() if isinstance(leaf, Tensor) else leaf, results)

    def _name_results(self, result: Any) -> Mapping[str, Any]:
        if hasattr(result, "to_dict"):
            return result.to_dict()
        if isinstance(result, tuple):
            return dict(zip(self.forward_signature.names, result, strict=False))
        return result if isinstance(result, Mapping) else {"x": result}


def takes_graph(module_class: type) -> bool:
    """Return True if `module_class.forward` has a parameter that receives the graph."""
    return MethodSignature.from_class(module_class, "forward").graph_name is not None


def adapt_module(module_class: type) -> type[AdaptedModel]:
    """Wrap a PyG or DGL module class as a `Model`.

    Args:
        module_class: A subclass of `nn.Module` whose `forward` takes the graph or `x`, and
            returns logits of shape (nodes, classes).

    Returns:
        A model class. Constructor parameters that name a size of the dataset receive it, and
        the others become settings.

    Raises:
        TypeError: If `module_class` has none of the `FORWARD_SIGNATURES`.
    """
    signature = MethodSignature.from_class(module_class, "forward")
    has_precompute = callable(getattr(module_class, "precompute", None))
    is_supported = signature.graph_name or "x" in signature.names or has_precompute
    if not (issubclass(module_class, nn.Module) and is_supported):
        raise TypeError(
            f"{module_class.__name__} is neither an ld2bench.Model nor a torch module with "
            f"{FORWARD_SIGNATURES}; got forward({', '.join(signature.names)})"
        )
    precompute_signature = MethodSignature.from_class(module_class, "precompute")
    _import_graph_library(signature)
    _import_graph_library(precompute_signature)
    constructor = ModuleConstructor.from_class(module_class)
    attributes = {
        "Config": constructor.config_class,
        "label": vars(module_class).get("label", ""),
        "unsupported": getattr(module_class, "unsupported", {}),
        "search": getattr(module_class, "search", {}),
        "module_class": module_class,
        "constructor": constructor,
        "forward_signature": signature,
        "precompute_signature": precompute_signature if has_precompute else None,
    }
    return type(module_class.__name__, (AdaptedModel,), attributes)


def get_loss_method(network: Model) -> Any:
    """Return the `loss(logits, labels)` method of the user's class, or None if it defines none."""
    module = network.module if isinstance(network, AdaptedModel) else network
    if not callable(getattr(type(module), "loss", None)):
        return None
    if not _accepts_arguments(module.loss, "logits", "labels"):
        names = ", ".join(MethodSignature.from_class(type(module), "loss").names)
        raise ContractError(
            f"loss must take the logits and the labels of the training nodes; got loss({names})"
        )
    return module.loss


def _accepts_arguments(function: Any, *args: Any) -> bool:
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    return True


def _import_graph_library(signature: MethodSignature) -> None:
    """Import the library that `signature` needs, so that no timed phase includes the import."""
    if signature.takes_dgl_graph:
        import_module("dgl")
    elif "data" in signature.names:
        get_data_class()


def _clear_layer_cache(layer: nn.Module) -> None:
    """Stop a PyG layer with `cached=True` from applying its first graph to later batches."""
    if getattr(layer, "cached", False):
        for name in [name for name in vars(layer) if name.startswith("_cached")]:
            setattr(layer, name, None)
