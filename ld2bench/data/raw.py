"""RawGraph: the output of a reader, before validation and cleaning."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ld2bench.data.dataset import ColumnRole
from ld2bench.data.encoding import FeatureEncoding, SourceSchema
from ld2bench.errors import InputError

# The size of one block of float32 feature rows.
BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class RowBlocks:
    """A dense float32 matrix that is streamed to disk in blocks of consecutive rows."""

    shape: tuple[int, int]
    blocks: Iterable[np.ndarray]


@dataclass
class RawGraph:
    """An edge list with node data. The node count is `len(labels)`."""

    sources: np.ndarray  # node indices; self-loops and duplicate edges are allowed
    targets: np.ndarray
    labels: np.ndarray  # (nodes,) or 0/1 (nodes, classes); negative or NaN means unlabeled
    features: Any = None  # a NumPy array, a SciPy sparse matrix or RowBlocks
    split_assignments: np.ndarray | None = None  # split assignments of shape (splits, nodes)
    ids: np.ndarray | None = None  # default: the node indices
    class_names: list[str] | None = None  # indexed by label value, or by column if multilabel
    duplicate_row_count: int = 0  # count of duplicate rows removed from the node table
    notes: list[str] = field(default_factory=list)
    edge_weights: np.ndarray | None = None  # aligned with `sources`; 0 means no edge
    edge_types: np.ndarray | None = None  # integers or strings, aligned with `sources`
    edge_type_names: list[str] | None = None  # indexed by the values of `edge_types`
    node_attributes: dict[str, np.ndarray] = field(default_factory=dict)
    unlisted_edge_count: int = 0  # count of edges removed because an endpoint has no row
    columns: list[ColumnRole] = field(default_factory=list)
    split_values: np.ndarray | None = None  # the numbers or dates that `split_by` names
    # Raises InputError at the source's first cell in a node mask, with a reason.
    reject_labels: Callable[[np.ndarray, str], None] | None = None
    is_interpreted: bool = False  # whether `interpret_graph` has resolved the labels and splits
    feature_encoding: FeatureEncoding = field(default_factory=FeatureEncoding)  # already applied
    schema: SourceSchema = field(default_factory=SourceSchema)

    def update_schema(self, **fields: Any) -> None:
        self.schema = self.schema.model_copy(update=fields)


def build_raw_graph(edges: Any, features: Any, labels: Any) -> RawGraph:
    """Build a RawGraph from arrays.

    `edges` is a sparse or dense adjacency matrix, or an edge list of shape (2, m) or (m, 2).
    """
    labels = np.squeeze(labels.toarray() if sparse.issparse(labels) else np.asarray(labels))
    if labels.ndim not in (1, 2):
        raise InputError(
            f"labels must have shape (nodes,) or (nodes, classes); got shape {labels.shape}."
        )
    adjacency_shape = (len(labels), len(labels))
    if features is not None and not sparse.issparse(features):
        features = np.asarray(features)
        if features.ndim == 1:
            features = features.reshape(-1, 1)
    weights = None
    if sparse.issparse(edges) or np.shape(edges) == adjacency_shape:
        matrix = sparse.coo_array(edges)
        if matrix.shape != adjacency_shape:
            raise InputError(
                f"the adjacency matrix must have shape {adjacency_shape}, one row per label; "
                f"got {matrix.shape}."
            )
        nonzero = matrix.data != 0
        sources, targets = matrix.row[nonzero], matrix.col[nonzero]
        if (matrix.data[nonzero] != 1).any():
            weights = matrix.data[nonzero]
    else:
        edges = np.asarray(edges)
        if edges.ndim != 2 or 2 not in edges.shape:
            raise InputError(
                f"edges must have shape (2, m), (m, 2) or {adjacency_shape}; got {edges.shape}."
            )
        sources, targets = edges if len(edges) == 2 else edges.T
    return RawGraph(sources, targets, labels, features, edge_weights=weights)


def convert_to_array(value: Any) -> Any:
    """Convert a tensor or an array-like `value` to a NumPy or SciPy array. None is preserved."""
    if value is None or sparse.issparse(value):
        return value
    if hasattr(value, "detach"):
        return _convert_tensor(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"a {type(value).__name__} cannot be read as an array: {error}") from None


def _convert_tensor(tensor: Any) -> np.ndarray | sparse.coo_array:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # NumPy has no bfloat16
    if "sparse" in str(tensor.layout):
        tensor = tensor.to_sparse_coo().coalesce()
        entries = (tensor.values().numpy(), tuple(tensor.indices().numpy()))
        return sparse.coo_array(entries, shape=tuple(tensor.shape))
    return tensor.numpy()
