"""Renumber a graph's nodes, and align the weights that have one row for each node."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from ld2bench.errors import InputError
from ld2bench.layers import NodeTable
from ld2bench.models.base import Shape
from ld2bench.models.graph import Graph
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.training.precompute import get_input_rows
from ld2bench.utils.fields import replace_fields


def compute_node_order(training_indices: np.ndarray) -> np.ndarray:
    """Return the known nodes in the order of training, followed by the new nodes.

    In this order, seeded samplers and the tie-breaking of top-k selections repeat their choices.
    """
    return np.lexsort((training_indices, training_indices < 0))


def permute_graph(graph: Graph, order: np.ndarray) -> Graph:
    """Return the graph whose node i is node `order[i]` of `graph`."""
    if np.array_equal(order, np.arange(graph.nodes)):
        return graph
    pattern = vars(graph)["adjacency"].pattern.to_host()
    entry_numbers = np.arange(1, len(pattern.indices) + 1)
    matrix = scipy.sparse.csr_array((entry_numbers, pattern.indices, pattern.indptr), pattern.shape)
    matrix = matrix[order][:, order]
    matrix.sort_indices()
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    edge_arrays: dict[str, Any] = {
        name: array[matrix.data - 1]
        for name in ("edge_weights", "edge_types")
        if (array := getattr(graph, name)) is not None
    }
    return replace_fields(
        graph,
        adjacency=SparseMatrix(type(pattern)(indptr, indices, graph.nodes, pattern.symmetric)),
        features=graph.features[order],
        node_attributes={name: array[order] for name, array in graph.node_attributes.items()},
        fitted_state=graph.fitted_state.select_nodes(order),
        **edge_arrays,
    )


def make_new_nodes_error(label: str, cause: str, new_node_count: int, remedy: str) -> InputError:
    noun = "node" if new_node_count == 1 else "nodes"
    return InputError(
        f"{label} cannot predict on a graph with new nodes, because {cause}; got "
        f"{new_node_count:,} new {noun}. {remedy}"
    )


def find_node_column_inputs(
    inputs: Mapping[str, Any], shape: Shape, node_count: int, scaled_names: Any, label: str
) -> list[str]:
    """Return the inputs that have one column for each node, such as adjacency rows.

    Raises:
        InputError: If another input's width is not that of `shape`, or the names differ.
    """
    input_rows = get_input_rows(inputs)
    if input_rows.keys() != shape.widths.keys():
        raise InputError(
            f"{label} was trained with the inputs {sorted(shape.widths)}; got {sorted(input_rows)}."
        )
    names = []
    for name, rows in input_rows.items():
        trained_width = shape.widths[name]
        has_node_columns = (
            isinstance(rows.storage, SparseMatrix)
            and name not in scaled_names
            and (trained_width, rows.width) == (shape.nodes, node_count)
            and not trained_width == rows.width == shape.features
        )
        if has_node_columns:
            names.append(name)
        elif rows.width != trained_width:
            raise InputError(
                f"{label} cannot predict on this graph, because its input {name!r} had "
                f"{trained_width:,} columns in training; got {rows.width:,}."
            )
    return names


def resize_shape(shape: Shape, node_count: int, node_column_inputs: list[str]) -> Shape:
    """Return `shape` for a full graph of `node_count` nodes."""
    widths = dict(shape.widths) | dict.fromkeys(node_column_inputs, node_count)
    if shape.full_graph_nodes is None:
        return replace(shape, nodes=node_count, widths=widths)
    return replace(shape, full_graph_nodes=node_count, widths=widths)


def align_node_weights(
    weights: Mapping[str, Any],
    build_network: Callable[[int], nn.Module],
    training_node_count: int,
    training_indices: np.ndarray,
    label: str,
) -> dict[str, Any]:
    """Reindex every axis of `weights` that grows with the node count, by `training_indices`.

    The axes are found by comparison with `build_network(node_count)` for one more node.

    Raises:
        InputError: If there is a new node, and such an axis is not that of a `NodeTable`. A zero
            row is neutral there, since it removes the node from its neighbors' adjacency rows.
    """
    aligned_weights = dict(weights)
    if not any(training_node_count in tensor.shape for tensor in weights.values()):
        return aligned_weights
    network = build_network(training_node_count + 1)
    table_names = {
        f"{name}.weight"
        for name, module in network.named_modules()
        if isinstance(module, NodeTable)
    }
    new_nodes = torch.from_numpy(np.flatnonzero(training_indices < 0))
    for name, resized in network.state_dict(keep_vars=True).items():
        if name not in weights or nn.parameter.is_lazy(resized):
            continue
        for axis in _find_node_axes(weights[name], resized, training_node_count):
            if len(new_nodes) and name not in table_names:
                cause = f"its weights {name!r} have one entry for each node of the training graph"
                raise make_new_nodes_error(label, cause, len(new_nodes), "Train it on this graph.")
            indices = torch.from_numpy(training_indices.clip(min=0))
            selected = aligned_weights[name].index_select(axis, indices)
            aligned_weights[name] = selected.index_fill_(axis, new_nodes, 0)
    return aligned_weights


def _find_node_axes(tensor: Tensor, resized: Tensor, node_count: int) -> list[int]:
    sizes = zip(tensor.shape, resized.shape, strict=False)
    return [axis for axis, pair in enumerate(sizes) if pair == (node_count, node_count + 1)]
