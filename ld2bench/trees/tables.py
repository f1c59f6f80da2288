"""Tables of features and their one-hop aggregates."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Rows
from ld2bench.sparse.filters import Features
from ld2bench.sparse.workspace import Workspace
from ld2bench.trees.aggregates import (
    aggregate_neighbors,
    find_binary_columns,
    restore_missing_values,
)
from ld2bench.utils.iterables import iter_row_slices


def join_columns(blocks: Sequence[Features]) -> Features:
    """Concatenate matrices with equal row counts. The result is sparse if any of them is."""
    if any(scipy.sparse.issparse(block) for block in blocks):
        return scipy.sparse.hstack([csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def build_in_blocks(
    build_rows: Callable[[np.ndarray], Features], ids: np.ndarray, workspace: Workspace
) -> Features:
    """Return `build_rows(ids)`. A dense result is built in blocks, to bound temporary memory."""
    first_row = build_rows(ids[:1])
    if scipy.sparse.issparse(first_row):
        return build_rows(ids)
    table = workspace.allocate_matrix(len(ids), first_row.shape[1])
    for rows in iter_row_slices(table):
        table[rows] = build_rows(ids[rows])
    return table


def build_aggregate_table(graph: Graph) -> Rows:
    """Append the mean, maximum and minimum of the features over each node's neighbors.

    Edge directions, weights and types are ignored, and so are values that the loader imputed. A
    column of zeros and ones gets only its mean, which determines the other two.

    Args:
        graph: The edges and features.

    Returns:
        The features, the means, the maxima and the minima, sparse if the features are sparse.
        The columns of each block are ordered with those of zeros and ones last. If
        `graph.targets` is set, only the rows of those nodes are stored.
    """
    adjacency = graph.adjacency.symmetrized().to_host()
    is_binary = graph.fit_values("binary_columns", lambda: find_binary_columns(graph.features))
    numeric_count = int(np.count_nonzero(~is_binary))
    features = restore_missing_values(graph.features, graph.feature_types)
    if is_binary[:numeric_count].any():
        order = np.argsort(is_binary, kind="stable")
        # Indexing a dense matrix by columns would return it in column-major order.
        features = (
            features[:, order] if scipy.sparse.issparse(features) else features.take(order, 1)
        )

    def build_rows(nodes: np.ndarray) -> Features:
        aggregates = aggregate_neighbors(adjacency, features, nodes, numeric_count)
        return join_columns([features[nodes], *aggregates])

    nodes = np.arange(graph.nodes) if graph.targets is None else graph.targets
    return Rows(build_in_blocks(build_rows, nodes, graph.workspace), nodes=graph.targets)
