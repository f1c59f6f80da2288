"""The meaning of an edge table's columns: endpoints as node indices, weights and types."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data.description import DatasetDescription
from ld2bench.data.readers.tables.edges import EdgeTable
from ld2bench.data.readers.tables.files import TableColumn, TableFile
from ld2bench.data.readers.tables.nodes import NodeTable, find_node_indices
from ld2bench.data.readers.tables.parsing import cast_to_numbers
from ld2bench.data.readers.tables.selection import ColumnRoles
from ld2bench.errors import InputError

_DEFAULT_NAMES = {
    "weight": ("weight", "weights", "edge_weight", "w"),
    "edge_type": ("edge_type", "type", "etype", "relation", "relation_type"),
}


class ParsedEdges(NamedTuple):
    sources: np.ndarray  # node indices
    targets: np.ndarray
    weights: np.ndarray | None
    types: np.ndarray | None
    type_names: list[str] | None  # None if `types` holds the source's own integers
    unlisted_count: int
    notes: list[str]


def parse_edges(
    edges: EdgeTable, nodes: NodeTable, column_roles: ColumnRoles, description: DatasetDescription
) -> ParsedEdges:
    column_roles.assign_column_role(edges.source_column, "source")
    column_roles.assign_column_role(edges.target_column, "target")
    sources = find_node_indices(edges.source_column, nodes.ids)
    targets = find_node_indices(edges.target_column, nodes.ids)
    notes = list(edges.notes)
    weights = _parse_weights(edges.table, column_roles, description, notes)
    types, type_names = _parse_types(edges.table, column_roles, description)

    is_unlisted = (sources < 0) | (targets < 0)
    if unlisted_count := int(is_unlisted.sum()):
        summary = f"{unlisted_count:,} of {len(sources):,} edges name a node that has no row"
        if not description.drop_unlisted_edges or is_unlisted.all():
            is_source = sources[is_unlisted.argmax()] < 0
            column = edges.source_column if is_source else edges.target_column
            hint = "To drop such edges, set `drop_unlisted_edges = true` in a TOML description."
            if not nodes.id_columns:
                hint = "Row i is node i, from 0. To use an id column, set `id` under [columns]."
            elif is_unlisted.all():
                hint = "To use other columns, set `id`, `source` and `target` under [columns]."
            column.reject_cells(
                is_unlisted, f"is not a node of {nodes.path.name}. {summary}. {hint}"
            )
        notes.append(f"{summary}, and are dropped.")
        sources, targets = sources[~is_unlisted], targets[~is_unlisted]
        weights = None if weights is None else weights[~is_unlisted]
        types = None if types is None else types[~is_unlisted]
    return ParsedEdges(sources, targets, weights, types, type_names, unlisted_count, notes)


def _find_column(
    table: TableFile, column_roles: ColumnRoles, description: DatasetDescription, toml_key: str
) -> TableColumn | None:
    name = getattr(description.columns, toml_key)
    if description.fitted_encoding:
        fitted_names = description.get_fitted_names(toml_key)
        return table.get_column(name or fitted_names[0], toml_key) if fitted_names else None
    if name:
        return table.get_column(name, toml_key)
    columns = map(table.find_column, _DEFAULT_NAMES[toml_key])
    return next(
        (column for column in columns if column and not column_roles.has_column_role(column)), None
    )


def _parse_weights(
    table: TableFile, column_roles: ColumnRoles, description: DatasetDescription, notes: list[str]
) -> np.ndarray | None:
    column = _find_column(table, column_roles, description, "weight")
    if column is None:
        return None
    weights = column_roles.parse_numbers(column, table.separator, "weight")
    if weights is None:
        raise InputError(
            f"{table.path}: the weights in {column.name!r} must be numbers. To omit them, list "
            "the column under `ignore` in [columns] of a TOML description."
        )
    column_roles.assign_column_role(column, "edge weight")
    column.reject_cells(np.abs(weights) > np.finfo(np.float32).max, "is not a finite float32.")
    is_missing = np.isnan(weights)
    if is_missing.any():
        notes.append(f"{is_missing.sum():,} edges have no weight, and get the weight 1.")
    return np.where(is_missing, 1, weights).astype(np.float32)


def _parse_types(
    table: TableFile, column_roles: ColumnRoles, description: DatasetDescription
) -> tuple[np.ndarray | None, list[str] | None]:
    column = _find_column(table, column_roles, description, "edge_type")
    if column is None:
        return None, None
    text = column.to_text()
    names = sorted(text.unique().to_pylist())
    # Gephi's `Type` is "Undirected" in every row.
    if len(names) == 1 and not description.fitted_encoding:
        column_roles.assign_column_role(column, "unused", "equal in every row")
        return None, None
    column_roles.assign_column_role(column, "edge type")
    if (numbers := cast_to_numbers(text)) is not None:
        return numbers.to_numpy(), None
    return pc.index_in(text, pa.array(names, text.type)).to_numpy(), names
