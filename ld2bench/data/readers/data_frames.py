"""pandas tables and networkx graphs, read by the rules of table files."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.named_splits import assign_named_splits
from ld2bench.data.raw import RawGraph, convert_to_array
from ld2bench.data.readers import tables
from ld2bench.data.readers.tables.edges import select_endpoints
from ld2bench.data.readers.tables.files import convert_frame
from ld2bench.data.readers.tables.nodes import join_node_tables
from ld2bench.data.splits import SPLIT_NAMES
from ld2bench.errors import InputError


class NodeOverrides(NamedTuple):
    """Arguments of `load` that replace columns. Their rows follow the order of the nodes."""

    features: Any
    labels: Any
    subsets: dict[str, np.ndarray] | None


def read_frames(
    edges: Any, nodes: Any, description: DatasetDescription, overrides: NodeOverrides
) -> RawGraph:
    for parameter, frame in {"source": edges, "nodes": nodes}.items():
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"{parameter} must be a pandas DataFrame if `nodes` is given; "
                f"got a {type(frame).__name__}."
            )
    nodes, description = _apply_overrides(nodes, description, overrides)
    node_table = join_node_tables({"nodes": convert_frame(nodes, "nodes")}, description)
    edge_table = select_endpoints(convert_frame(edges, "edges"), description, node_table.ids)
    return tables.build_graph(node_table, edge_table, description)


def read_networkx(
    graph: Any, description: DatasetDescription, overrides: NodeOverrides
) -> RawGraph:
    """Read the node and edge attributes of `graph` as columns."""
    if description.directed and not graph.is_directed():
        graph = graph.to_directed(as_view=True)
    edge_rows = list(graph.edges(data=True))
    nodes = _build_frame({"id": graph}, [attributes for _, attributes in graph.nodes(data=True)])
    endpoints = {"source": [row[0] for row in edge_rows], "target": [row[1] for row in edge_rows]}
    edges = _build_frame(endpoints, [row[2] for row in edge_rows])
    if nodes["id"].duplicated().any():
        duplicate = nodes["id"][nodes["id"].duplicated()].iloc[0]
        raise InputError(f"node keys must be distinct as text; got {duplicate!r} twice.")
    columns = description.columns.model_copy(
        update={"id": "id", "source": "source", "target": "target"}
    )
    raw = read_frames(edges, nodes, description.model_copy(update={"columns": columns}), overrides)
    if graph.is_directed() and not description.directed:
        raw.notes.append("Edge directions are ignored. To keep them, set `directed` to true.")
    return raw


def _build_frame(keys: dict[str, Any], attributes: list[dict[Any, Any]]) -> pd.DataFrame:
    """Return the columns of node `keys`, followed by `attributes` under distinct names."""
    rows = [
        {
            f"attribute {name}" if str(name).lower() in keys else str(name): _to_cell(value)
            for name, value in row.items()
        }
        for row in attributes
    ]
    key_columns = pd.DataFrame({name: list(map(str, values)) for name, values in keys.items()})
    return pd.concat([key_columns, pd.DataFrame(rows)], axis=1)


def _to_cell(value: Any) -> Any:
    """Convert an array, a tensor or a tuple to a list, and a NumPy scalar to a Python scalar."""
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _apply_overrides(
    nodes: pd.DataFrame, description: DatasetDescription, overrides: NodeOverrides
) -> tuple[pd.DataFrame, DatasetDescription]:
    """Add `overrides` to `nodes` as columns, and select these columns in `description`."""
    new_columns: dict[str, Any] = {}
    names: dict[str, Any] = {}
    if overrides.features is not None:
        features = _convert_to_rows(overrides.features, "features", len(nodes))
        new_columns["features argument"] = list(features)
        names["features"] = ["features argument"]
    if overrides.labels is not None:
        labels = _convert_to_rows(overrides.labels, "labels", len(nodes))
        if labels.shape[1] == 1:
            names["label"], new_columns["labels argument"] = "labels argument", labels[:, 0]
        else:
            names["label"] = [f"label {index}" for index in range(labels.shape[1])]
            new_columns |= dict(zip(names["label"], labels.T, strict=True))
    if overrides.subsets is not None:
        assignments = assign_named_splits(overrides.subsets, len(nodes))
        if len(assignments) > 1:
            raise InputError(f"split must be one split for a table; got {len(assignments)}.")
        new_columns["split argument"] = np.array([*SPLIT_NAMES, ""])[assignments[0]]
        names["split"] = "split argument"
    columns = description.columns.model_copy(update=names)
    return nodes.assign(**new_columns), description.model_copy(update={"columns": columns})


def _convert_to_rows(value: Any, parameter: str, node_count: int) -> np.ndarray:
    array = convert_to_array(value)
    if array.shape[:1] != (node_count,):
        raise InputError(f"{parameter} must have {node_count:,} rows; got shape {array.shape}.")
    return (array.toarray() if sparse.issparse(array) else array).reshape(node_count, -1)
