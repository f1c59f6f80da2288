"""Build the model inputs for each split. No label is passed to `precompute`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ld2bench.data.dataset import Dataset, Split
from ld2bench.kernels.arrays import convert_like
from ld2bench.models.adapters import AdaptedModel
from ld2bench.models.base import Model, Shape
from ld2bench.models.estimator import Estimator
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Edges, Gather, Input, NodeValues, Rows, find_subgraph_entries
from ld2bench.models.scaling import StandardScaler, apply_feature_scaler, fit_feature_scaler
from ld2bench.records import DatasetInfo
from ld2bench.settings import Config, MessagePassingConfig
from ld2bench.sparse.fitted_state import FittedState, Recording
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern
from ld2bench.utils.fields import replace_fields

if TYPE_CHECKING:
    from ld2bench.training.labels import LabelInput


@dataclass(frozen=True, eq=False)
class SplitInputs:
    """A model's inputs on one graph, and the ids in that graph of one split's `nodes`."""

    inputs: Mapping[str, Input]
    graph_node_count: int
    nodes: np.ndarray
    training_nodes: np.ndarray | None = None  # the ids in that graph of the training nodes
    edge_type_count: int = 1  # of the full graph
    label_input: "LabelInput | None" = None


class PrecomputedInputs(NamedTuple):
    train: SplitInputs
    val: SplitInputs
    test: SplitInputs  # always on the full graph

    def list_graph_inputs(self) -> list[Mapping[str, Input]]:
        """Return the inputs of each distinct graph. The splits of a transductive task share one."""
        return list({id(split.inputs): split.inputs for split in self}.values())

    def map_graph_inputs(self, function: Callable[[Mapping], Mapping]) -> "PrecomputedInputs":
        """Replace the inputs of each distinct graph with `function` of them."""
        results = {id(inputs): function(inputs) for inputs in self.list_graph_inputs()}
        return PrecomputedInputs._make(
            replace(split, inputs=results[id(split.inputs)]) for split in self
        )

    def move(self, device: torch.device) -> "PrecomputedInputs":
        """Return the inputs on `device`, or as NumPy arrays if that is `HOST`."""
        return self.map_graph_inputs(
            lambda inputs: {name: value.move(device) for name, value in inputs.items()}
        )


def build_graph(dataset: Dataset) -> Graph:
    info = dataset.info
    pattern = CsrPattern(dataset.indptr, dataset.indices, info.nodes, symmetric=not info.directed)
    return Graph(
        SparseMatrix(pattern),
        dataset.features,
        edge_weights=dataset.edge_weights,
        edge_types=dataset.edge_types,
        node_attributes=dataset.node_attributes,
        feature_types=dataset.read_encoding().get_feature_types(),
    )


def count_edge_types(edge_types: np.ndarray | None) -> int:
    return 1 if edge_types is None else int(edge_types.max(initial=0)) + 1


def get_input_shape(info: DatasetInfo, split_inputs: SplitInputs) -> Shape:
    widths = {name: rows.width for name, rows in get_input_rows(split_inputs.inputs).items()}
    return Shape(
        split_inputs.graph_node_count,
        info.features,
        info.classes,
        info.directed,
        widths,
        edge_types=split_inputs.edge_type_count,
        full_graph_nodes=info.nodes if info.inductive else None,
        multilabel=info.task == "multilabel",
    )


def precompute_inputs(
    model_class: type[Model],
    config: Config,
    graph: Graph,
    split: Split,
    *,
    inductive: bool,
    every_node: bool,
    hidden_nodes: Sequence[np.ndarray] = (),
) -> PrecomputedInputs:
    """Scale the features, run `model_class.precompute`, and fit all scalers on the training nodes.

    Args:
        model_class: The model.
        config: Its config, with every "auto" resolved.
        graph: The full graph.
        split: The training, validation and test nodes.
        inductive: Whether to remove the nodes of later splits from the graph of each split.
        every_node: Whether the test inputs must cover all nodes, including unlabeled ones.
        hidden_nodes: The unlabeled nodes that are marked as validation nodes and as test nodes.
            An inductive task removes them together with the nodes of those splits.
    """
    graph = scale_graph_features(graph, config, split.train)
    if inductive:
        return _precompute_inductive(model_class, config, graph, split, every_node, hidden_nodes)
    target_nodes = None if every_node else np.sort(np.concatenate(split))
    inputs = _fit_scalers(run_precompute(model_class, config, graph, target_nodes), split.train)
    type_count = count_edge_types(graph.edge_types)
    return PrecomputedInputs._make(
        SplitInputs(inputs, graph.nodes, nodes, split.train, type_count) for nodes in split
    )


def scale_graph_features(graph: Graph, config: Config, training_nodes: np.ndarray) -> Graph:
    """Apply the `features` setting. `training_nodes` is not read if `graph` has a saved scaler."""
    scaler = graph.fitted_state.fit_named_values(
        "feature_scaler",
        lambda: fit_feature_scaler(graph.features, config.features, training_nodes),
    )
    features = apply_feature_scaler(graph.features, config.features, scaler, graph.workspace)
    return replace_fields(graph, features=features)


def add_module_inputs(
    network: AdaptedModel, inputs: Mapping[str, Any], transfer: Callable[[Any], Any]
) -> Mapping[str, Input]:
    """Return the `inputs` of one graph, with the results of the module's `precompute` method."""
    if network.precompute_signature is None:
        return inputs
    node_values = inputs["node_values"]
    nodes = np.arange(node_values.node_count)
    batch = transfer({name: value.take(nodes) for name, value in inputs.items()})
    values = node_values.values | network.run_module_precompute(**batch)
    return {**inputs, "node_values": NodeValues(values, len(nodes))}


def _precompute_inductive(
    model_class: type[Model],
    config: Config,
    graph: Graph,
    split: Split,
    every_node: bool,
    hidden_nodes: Sequence[np.ndarray],
) -> PrecomputedInputs:
    """Hide validation and test nodes from training, and test nodes from validation."""
    results: list[SplitInputs] = []
    type_count = count_edge_types(graph.edge_types)
    state = graph.fitted_state
    if state.recording is None:  # the later graphs reuse what the training graph fits
        state = FittedState(Recording(directory=graph.workspace.directory))
    for split_index, nodes in enumerate(split):
        is_visible = np.ones(graph.nodes, bool)
        for later_nodes in [*split[split_index + 1 :], *hidden_nodes[split_index:]]:
            is_visible[later_nodes] = False
        visible_nodes = np.flatnonzero(is_visible)
        subgraph = replace_fields(
            _induce_subgraph(graph, visible_nodes), fitted_state=state.select_nodes(visible_nodes)
        )
        local_nodes = np.searchsorted(visible_nodes, nodes)
        target_nodes = None if every_node and is_visible.all() else local_nodes
        inputs = run_precompute(model_class, config, subgraph, target_nodes)
        if results:
            inputs = set_scalers(inputs, get_scalers(results[0].inputs))
        else:
            inputs = _fit_scalers(inputs, local_nodes)
        training_nodes = np.searchsorted(visible_nodes, split.train)
        results.append(SplitInputs(inputs, subgraph.nodes, local_nodes, training_nodes, type_count))
    return PrecomputedInputs._make(results)


def _induce_subgraph(graph: Graph, nodes: np.ndarray) -> Graph:
    if len(nodes) == graph.nodes:
        return graph
    features = vars(graph)["features"]  # reading the field would move a tensor to the host
    edge_arrays: dict[str, Any] = {
        name: array[find_subgraph_entries(graph.adjacency, nodes)]
        for name in ("edge_weights", "edge_types")
        if (array := getattr(graph, name)) is not None
    }
    return replace_fields(
        graph,
        adjacency=graph.adjacency.induce_subgraph(nodes),
        features=features[convert_like(nodes, features)],
        node_attributes={name: array[nodes] for name, array in graph.node_attributes.items()},
        node_ids=nodes,
        **edge_arrays,
    )


def run_precompute(
    model_class: type[Model], config: Config, graph: Graph, target_nodes: np.ndarray | None
) -> Mapping[str, Input]:
    """Return the validated inputs for `target_nodes`, or for all nodes if that is None."""
    # A message-passing batch also contains the neighbors of the target nodes.
    needs_all_rows = isinstance(config, MessagePassingConfig) or (
        issubclass(model_class, Estimator) and model_class.uses_labels
    )
    if target_nodes is not None and len(target_nodes) < graph.nodes and not needs_all_rows:
        graph = replace_fields(graph, targets=target_nodes)
    inputs = model_class.precompute(graph, config)
    method_name = f"{model_class.__name__}.precompute"
    is_estimator = issubclass(model_class, Estimator)
    _validate_inputs(method_name, inputs, graph.nodes, allow_any_type=is_estimator)
    if is_estimator:
        return inputs
    _validate_config_class(method_name, inputs, config)
    for value in inputs.values():
        if isinstance(value, Edges):
            value.prepare_full_graph()  # evaluation needs it, and it counts as precomputation
    return inputs


def _validate_inputs(method_name: str, inputs: Any, node_count: int, allow_any_type: bool) -> None:
    requirement = f"{method_name} must return a dict of Rows, Gather and Edges"
    if not isinstance(inputs, Mapping):
        raise TypeError(f"{requirement}; got {type(inputs).__name__}.")
    for name, value in inputs.items():
        if not (allow_any_type or isinstance(value, Input)):
            raise TypeError(f"{requirement}; got {type(value).__name__} for {name!r}.")
        if isinstance(value, Rows):
            expected_count = node_count if value.nodes is None else len(value.nodes)
            if value.storage.shape[0] != expected_count:
                raise ValueError(
                    f"The input {name!r} of {method_name} must have {expected_count} rows; "
                    f"got {value.storage.shape[0]}."
                )


def _validate_config_class(method_name: str, inputs: Mapping[str, Input], config: Config) -> None:
    edges_names = [name for name, value in inputs.items() if isinstance(value, Edges)]
    is_message_passing = isinstance(config, MessagePassingConfig)
    if edges_names and not is_message_passing:
        raise TypeError(
            f"{method_name} returned the Edges input {edges_names[0]!r}, so its Config must "
            f"subclass MessagePassingConfig; got {type(config).__name__}."
        )
    if is_message_passing and not edges_names:
        raise TypeError(
            f"{method_name} must return an Edges input, because its Config subclasses "
            f"MessagePassingConfig; got the inputs {list(inputs)}."
        )


def get_input_rows(inputs: Mapping[str, Any]) -> dict[str, Rows]:
    """Return each `Rows` input, and the rows of each `Gather` input, by input name."""
    return {
        name: value.rows if isinstance(value, Gather) else value
        for name, value in inputs.items()
        if isinstance(value, Rows | Gather)
    }


def replace_input_rows(inputs: Mapping[str, Any], rows: Mapping[str, Rows]) -> dict[str, Any]:
    """Return `inputs` with `rows` in place of those that `get_input_rows` returns."""
    return dict(inputs) | {
        name: replace(gather, rows=value) if isinstance(gather := inputs[name], Gather) else value
        for name, value in rows.items()
    }


def get_scalers(inputs: Mapping[str, Any]) -> dict[str, StandardScaler]:
    return {name: rows.scaler for name, rows in get_input_rows(inputs).items() if rows.scaler}


def set_scalers(inputs: Mapping[str, Any], scalers: Mapping[str, StandardScaler]) -> dict[str, Any]:
    scaled_rows = {
        name: replace_fields(rows, scaler=scalers.get(name))
        for name, rows in get_input_rows(inputs).items()
    }
    return replace_input_rows(inputs, scaled_rows)


def _fit_scalers(inputs: Mapping[str, Any], training_nodes: np.ndarray) -> Mapping[str, Input]:
    fitted_rows = {
        name: rows.fit_scaler(training_nodes) for name, rows in get_input_rows(inputs).items()
    }
    return replace_input_rows(inputs, fitted_rows)
