"""The input types that `Model.precompute` returns, and their slicing into batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ld2bench.kernels.arrays import (
    Array,
    convert_like,
    get_namespace,
    move_array,
    to_device,
    to_host,
    view_as_tensor,
)
from ld2bench.kernels.cpu import elementwise
from ld2bench.models.scaling import StandardScaler
from ld2bench.models.sparse_rows import SparseRows
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import mark_ids
from ld2bench.utils.fields import define_converted_field, replace_fields
from ld2bench.utils.iterables import map_nested


@dataclass(frozen=True, eq=False)
class Rows:
    """An input with one row for each node.

    `forward` receives the rows of the batch, of shape (batch nodes, width): a float32 tensor if
    `values` is dense, and `SparseRows` if it is sparse.

    Args:
        values: A matrix of shape (nodes, width): a NumPy array, a tensor, a SciPy sparse matrix
            or a `SparseMatrix`. As an attribute, a dense matrix is always a NumPy array.
        standardize: Whether to standardize each column with the statistics of the training nodes.
        nodes: The sorted node id of each row, or None if `values` has a row for every node.
        scaler: The column statistics. The harness sets them if `standardize` is true.
        unscaled_columns: A Boolean mask of the columns that standardization leaves as they are.
    """

    values: Any = define_converted_field(lambda _, values: to_host(values))  # noqa: RUF009
    standardize: bool = False
    nodes: Array | None = None
    scaler: StandardScaler | None = None
    unscaled_columns: np.ndarray | None = None

    def __post_init__(self) -> None:
        values = self.storage
        if scipy.sparse.issparse(values):
            values = SparseMatrix.from_scipy(values)
        elif isinstance(values, Tensor):
            values = values.detach().float().contiguous()
        elif not isinstance(values, SparseMatrix):
            values = np.ascontiguousarray(values, np.float32)
        if len(values.shape) != 2:
            raise ValueError(f"Rows values must be a matrix; got shape {tuple(values.shape)}.")
        object.__setattr__(self, "values", values)

    @property
    def storage(self) -> Any:
        """`values` where they are stored. Reading `values` would move a tensor to the host."""
        return vars(self)["values"]

    @property
    def width(self) -> int:
        """The column count."""
        return self.storage.shape[1]

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes

    def standardized(self, *, unscaled_columns: np.ndarray | None = None) -> "Rows":
        """Request standardization of the columns.

        Args:
            unscaled_columns: A Boolean mask of shape (width,), true for the columns to leave as
                they are. By default, all columns are standardized.

        Returns:
            Rows that share `values`, and whose batches are scaled so that each column has mean 0
            and variance 1 on the training nodes. A constant column becomes zero.
        """
        return replace_fields(self, standardize=True, unscaled_columns=unscaled_columns)

    def fit_scaler(self, training_nodes: np.ndarray) -> "Rows":
        """Return a copy with a scaler fitted on `training_nodes`, if `standardize` is true."""
        mask = self.unscaled_columns
        if not self.standardize or (mask is not None and mask.all()):
            return self
        scaler = StandardScaler.fit(self.storage, self._get_row_indices(training_nodes), mask)
        return replace_fields(self, scaler=scaler)

    def move(self, device: torch.device) -> "Rows":
        """Return the rows on `device`, or as NumPy arrays if that is `HOST`."""

        def move_value(value: Any) -> Any:
            if isinstance(value, SparseMatrix):
                return value.move(device)
            return None if value is None else move_array(value, device)

        stored = {"values": self.storage, "nodes": self.nodes, "scaler": self.scaler}
        return replace(self, **map_nested(move_value, stored))

    def take(self, nodes: Array) -> Tensor | SparseRows:
        """Return the scaled rows of the node ids `nodes`, of shape (len(nodes), width)."""
        values, row_indices = self.storage, self._get_row_indices(nodes)
        if isinstance(values, SparseMatrix):
            return self._take_sparse_rows(row_indices)
        if isinstance(values, Tensor):
            batch = values.index_select(0, convert_like(row_indices, values))
            if self.scaler is None:
                return batch
            mean, scale = (convert_like(vector, values) for vector in self.scaler)
            return batch.sub_(mean).mul_(scale)
        mean, scale = self.scaler or StandardScaler.make_identity(self.width)
        batch = torch.empty(len(row_indices), self.width)
        elementwise.take_standardized(values, to_host(row_indices), mean, scale, batch.numpy())
        return batch

    def _take_sparse_rows(self, row_indices: Array) -> SparseRows:
        matrix, offset = self.storage.take_rows(row_indices), None
        indices = matrix.pattern.indices
        if self.scaler is not None:
            mean, scale = (convert_like(vector, indices) for vector in self.scaler)
            matrix = matrix.replace_values(matrix.compute_entry_values() * scale[indices])
            offset = view_as_tensor(-mean * scale)
        return SparseRows(matrix, torch.device(indices.device), offset)

    def _get_row_indices(self, nodes: Array) -> Array:
        if self.nodes is None:
            return nodes
        return get_namespace(self.nodes).searchsorted(self.nodes, convert_like(nodes, self.nodes))


class Gathered(NamedTuple):
    """One batch of a `Gather`. `weights @ f(rows)` has one row for each node of the batch.

    Attributes:
        weights: A matrix of shape (batch nodes, gathered nodes).
        rows: A tensor or `SparseRows` of shape (gathered nodes, width).
    """

    weights: SparseMatrix
    rows: Any


@dataclass(frozen=True, eq=False)
class Gather:
    """An input for weighted sums over other nodes' rows.

    `forward` receives a `Gathered`: the weights of the batch, and only the rows that they select.

    Args:
        weights: Sparse rows of shape (nodes, nodes).
        rows: Rows of shape (nodes, width).
    """

    weights: Rows
    rows: Rows

    @property
    def width(self) -> int:
        """The column count of `rows`."""
        return self.rows.width

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.rows.nbytes

    def move(self, device: torch.device) -> "Gather":
        return Gather(self.weights.move(device), self.rows.move(device))

    def take(self, nodes: Array) -> Gathered:
        """Return the weights of the node ids `nodes`, and the rows that they select."""
        compact_weights, gathered_nodes = self.take_weights(nodes)
        return Gathered(compact_weights, self.rows.take(gathered_nodes))

    def take_weights(self, nodes: Array) -> tuple[SparseMatrix, Array]:
        """Return the weights of `nodes` without empty columns, and the node id of each column."""
        weights = self.weights.take(nodes)
        assert isinstance(weights, SparseRows), "Gather weights must be sparse; got dense rows."
        return weights.matrix.drop_empty_columns()


@dataclass(frozen=True, eq=False)
class Edges:
    """The graph input of a message-passing model, whose config is a `MessagePassingConfig`.

    `forward` receives `prepare(subgraph)`, for the subgraph that the nodes of the batch induce.

    Args:
        adjacency: A matrix of shape (nodes, nodes).
        prepare: A function of an adjacency matrix of shape (batch nodes, batch nodes), such as a
            normalization. It runs once for each sampled subgraph, and once for the full graph.
        attributes: Arrays with one item for each entry of `adjacency`, such as
            `graph.edge_weights`. `prepare` receives the subgraph's items as keyword arguments.
    """

    adjacency: SparseMatrix
    prepare: Callable[..., Any] = lambda adjacency: adjacency
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.adjacency.nbytes

    def move(self, device: torch.device) -> "Edges":
        """Return the edges on `device`, with the full graph prepared there."""
        adjacency = self.adjacency.move(device)
        edges = self if adjacency is self.adjacency else replace(self, adjacency=adjacency)
        edges.prepare_full_graph()
        return edges

    def prepare_full_graph(self) -> Any:
        """Return `prepare(adjacency)`, which is computed on the first call only."""
        return self._full_graph

    def take(self, nodes: Array) -> Any:
        """Return `prepare` of the subgraph that the sorted node ids `nodes` induce."""
        if len(nodes) == self.adjacency.shape[0]:
            return self.prepare_full_graph()
        attributes = {}
        if self.attributes:
            entry_indices = find_subgraph_entries(self.adjacency, nodes)
            attributes = {name: values[entry_indices] for name, values in self.attributes.items()}
        return self.prepare(self.adjacency.induce_subgraph(nodes), **attributes)

    @cached_property
    def _full_graph(self) -> Any:
        return self.prepare(self.adjacency, **self.attributes)


def find_subgraph_entries(adjacency: SparseMatrix, nodes: Array) -> np.ndarray:
    """Return the index in `adjacency` of each entry of `adjacency.induce_subgraph(nodes)`."""
    rows, entry_indices = adjacency.pattern.take_rows(nodes)
    is_member = mark_ids(convert_like(nodes, rows.indices), adjacency.shape[1])
    return to_host(entry_indices[is_member[rows.indices]])


@dataclass(frozen=True, eq=False)
class NodeValues:
    """Nested values of an adapted module, of any type.

    A dense tensor with `node_count` rows is sliced into batches. Other values are passed whole.
    """

    values: dict[str, Any]
    node_count: int

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in tree_leaves(self.values) if _is_dense_tensor(value))

    def move(self, device: torch.device) -> "NodeValues":
        def move_value(value: Any) -> Any:
            if _is_dense_tensor(value):
                return to_device(value, device)
            return value.to(device) if isinstance(value, Tensor) else value

        return NodeValues(map_nested(move_value, self.values), self.node_count)

    def take(self, nodes: Array) -> dict[str, Any]:
        # On a device, the test of the order would synchronize.
        is_on_host = isinstance(nodes, np.ndarray)
        if is_on_host and len(nodes) == self.node_count and (np.diff(nodes) > 0).all():
            return self.values

        def take_rows(value: Any) -> Any:
            has_node_rows = _is_dense_tensor(value) and value.shape[:1] == (self.node_count,)
            return value[convert_like(nodes, value)] if has_node_rows else value

        return map_nested(take_rows, self.values)


def _is_dense_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


Input = Rows | Gather | Edges | NodeValues
