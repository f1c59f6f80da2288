"""The sets of neighbors that `gbdt_labels` aggregates over separately."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ld2bench.models.graph import Graph
from ld2bench.sparse import filters
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern

_MAX_EDGE_TYPE_COUNT = 8  # rarer types count only in the relation of all edges


@dataclass(frozen=True, eq=False)
class Relation:
    """Row u of `matrix` holds the neighbors of node u, and row v of `reverse` the nodes u of v."""

    matrix: SparseMatrix
    reverse: SparseMatrix
    is_primary: bool  # whether it holds all edges of one direction, without weights

    @property
    def is_weighted(self) -> bool:
        return len(self.matrix.values) > 0

    @cached_property
    def degree(self) -> np.ndarray:
        """The sum of each row's absolute values, of shape (nodes, 1)."""
        magnitudes = self.matrix.replace_values(np.abs(self.matrix.values))
        return multiply_rows(magnitudes, np.ones((self.matrix.shape[0], 1), np.float32))

    def sum_neighbors(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return multiply_rows(self.matrix, values, rows)

    def convert_to_means(self, sums: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Divide the `sums` of `rows` by their degrees. A node without neighbors gets 0."""
        degree = self.degree if rows is None else self.degree[rows]
        return sums / np.where(degree > 0, degree, 1)

    def average_neighbors(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return self.convert_to_means(self.sum_neighbors(values, rows), rows)

    def average_two_hops(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Apply LD²'s two-hop operator A·Aᵀ, with both factors normalized by rows."""
        return self.average_neighbors(self.reversed.average_neighbors(values), rows)

    @cached_property
    def reversed(self) -> "Relation":
        return (
            self
            if self.reverse is self.matrix
            else Relation(self.reverse, self.matrix, self.is_primary)
        )


def multiply_rows(
    matrix: SparseMatrix, values: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    return filters.propagate(matrix, np.ascontiguousarray(values, np.float32), [0, 1], rows=rows)


def build_relations(graph: Graph) -> list[Relation]:
    """Return the relations of all edges, of weighted edges, and of each frequent edge type.

    A directed graph has two relations for each of these, one in each direction.
    """
    adjacency = graph.adjacency.to_host()
    is_directed, is_weighted = graph.fit_values(
        "edge_properties", lambda: np.array([graph.directed, graph.edge_weights is not None])
    )
    matrices = [adjacency]
    if is_weighted:
        weights = graph.edge_weights
        if weights is None:
            weights = adjacency.entry_values()
        matrices.append(adjacency.replace_values(np.asarray(weights, np.float32)))
    types = graph.edge_types
    if types is None:
        types = np.broadcast_to(0, len(adjacency.pattern.indices))
    for edge_type in graph.fit_values("edge_types", lambda: _list_frequent_types(graph.edge_types)):
        matrices.append(_select_entries(adjacency, types == edge_type))
    relations = []
    for matrix in matrices:
        relation = Relation(matrix, matrix.T if is_directed else matrix, matrix is adjacency)
        relations += [relation, relation.reversed] if is_directed else [relation]
    return relations


def _list_frequent_types(edge_types: np.ndarray | None) -> np.ndarray:
    counts = np.bincount([] if edge_types is None else edge_types)
    types = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return types[: _MAX_EDGE_TYPE_COUNT if len(types) > 1 else 0]


def _select_entries(adjacency: SparseMatrix, is_selected: np.ndarray) -> SparseMatrix:
    pattern = adjacency.pattern
    entries = np.flatnonzero(is_selected)
    indptr = np.searchsorted(entries, pattern.indptr)
    return SparseMatrix(CsrPattern(indptr, pattern.indices[entries], pattern.column_count))
