"""The `tables` reader: an edge table, plus tables of nodes, features and labels."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ld2bench.data.description import DatasetDescription
from ld2bench.data.encoding import FeatureEncoding, SourceSchema
from ld2bench.data.interpreting import interpret_graph
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.tables.edge_columns import parse_edges
from ld2bench.data.readers.tables.edges import EdgeTable, read_edge_table
from ld2bench.data.readers.tables.features import FeatureEncoder, apply_encodings
from ld2bench.data.readers.tables.fitted_columns import match_feature_columns
from ld2bench.data.readers.tables.labels import parse_labels
from ld2bench.data.readers.tables.node_files import read_node_tables
from ld2bench.data.readers.tables.nodes import NodeTable, check_node_ids
from ld2bench.data.readers.tables.selection import ColumnRoles, select_feature_columns
from ld2bench.data.readers.tables.split_columns import parse_split_values, parse_splits
from ld2bench.data.splits import TRAIN

_COLUMN_ROLES_BY_KEY = {key: key for key in ("id", "label", "source", "target")}
_COLUMN_ROLES_BY_KEY |= {"weight": "edge weight", "edge_type": "edge type"}


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    nodes = read_node_tables(paths, description)
    raw = build_graph(nodes, read_edge_table(paths["edges"], nodes.ids, description), description)
    pa.default_memory_pool().release_unused()
    return raw


def build_graph(
    nodes: NodeTable, edge_table: EdgeTable, description: DatasetDescription
) -> RawGraph:
    """Assign a role to every column, and convert the columns to a graph."""
    column_roles = ColumnRoles(nodes, edge_table.table, description)
    fitted_encoding = description.fitted_encoding
    # Matched first, so that a feature is never taken for an absent label column.
    fitted_columns = match_feature_columns(nodes, column_roles, fitted_encoding)
    labels, class_names = parse_labels(nodes, column_roles, description)
    split_values = parse_split_values(nodes, column_roles, description)
    split_assignments = None if fitted_encoding else parse_splits(nodes, column_roles, description)
    edges = parse_edges(edge_table, nodes, column_roles, description)
    check_node_ids(nodes, edges.sources, edges.targets, description)
    raw = RawGraph(
        edges.sources,
        edges.targets,
        labels,
        split_assignments=split_assignments,
        ids=nodes.ids.to_numpy(zero_copy_only=False),
        class_names=class_names,
        duplicate_row_count=nodes.duplicate_row_count,
        notes=nodes.notes + edges.notes,
        edge_weights=edges.weights,
        edge_types=edges.types,
        edge_type_names=edges.type_names,
        unlisted_edge_count=edges.unlisted_count,
        columns=column_roles.describe_columns(),
        split_values=split_values,
        schema=_describe_schema(nodes, column_roles),
    )
    if fitted_encoding:
        raw = interpret_graph(raw, description)
        raw.features, notes = apply_encodings(fitted_columns, nodes, description.format)
        has_columns = fitted_encoding.features.origin == "columns"
        raw.feature_encoding = (
            fitted_encoding.features if has_columns else FeatureEncoding(origin="columns")
        )
        raw.notes += notes
        # The roles were reported for the training data, and further columns are expected.
        raw.columns = [column for column in raw.columns if column.role != "unused"]
        return raw
    raw.reject_labels = column_roles.get_columns("label")[0].reject_cells
    raw = interpret_graph(raw, description)

    encoder = FeatureEncoder(description, nodes, column_roles, _get_fit_mask(raw, description))
    raw.features = encoder.encode_columns(
        select_feature_columns(nodes, column_roles, raw, description)
    )
    raw.feature_encoding = FeatureEncoding(origin="columns", columns=encoder.encodings)
    raw.notes += encoder.notes
    raw.columns = column_roles.describe_columns()
    return raw


def _describe_schema(nodes: NodeTable, column_roles: ColumnRoles) -> SourceSchema:
    return SourceSchema(
        node_column_names=[column.name for column in nodes.columns],
        names={
            toml_key: [column.name for column in column_roles.get_columns(column_role)]
            for toml_key, column_role in _COLUMN_ROLES_BY_KEY.items()
        },
        number_formats=column_roles.number_formats,
    )


def _get_fit_mask(raw: RawGraph, description: DatasetDescription) -> np.ndarray:
    """Return the nodes whose features may determine medians and categories."""
    if description.inductive and raw.split_assignments is not None:
        is_training = raw.split_assignments == TRAIN
        for mask in (is_training.all(axis=0), is_training[0]):
            if mask.any():
                return mask
    return np.ones(len(raw.labels), bool)
