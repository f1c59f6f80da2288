"""Lookup of the node columns that a fitted encoding names."""

from ld2bench.data.encoding import ColumnEncoding, DatasetEncoding
from ld2bench.data.names import fold_text, format_names
from ld2bench.data.readers.tables.files import TableColumn
from ld2bench.data.readers.tables.nodes import NodeTable
from ld2bench.data.readers.tables.selection import ColumnRoles
from ld2bench.errors import InputError
from ld2bench.utils.iterables import group_by

_MAX_LISTED_COLUMNS = 30


def match_feature_columns(
    nodes: NodeTable, column_roles: ColumnRoles, encoding: DatasetEncoding | None
) -> dict[TableColumn, ColumnEncoding]:
    """Return the column of each feature encoding, in their order, and assign its role."""
    if encoding is None:
        return {}
    columns = nodes.columns
    # Indices also distinguish columns that have the same name.
    has_same_layout = [column.name for column in columns] == encoding.source.node_column_names
    columns_by_name = group_by(columns, lambda column: fold_text(column.name))
    matches, missing_names = {}, []
    for column_encoding in encoding.features.columns:
        name = column_encoding.name
        candidates = columns_by_name.get(fold_text(name), [])
        if has_same_layout:
            column: TableColumn | None = columns[column_encoding.index]
        else:
            column = (
                nodes.find_column(name) if len(candidates) > 1 else next(iter(candidates), None)
            )
        if column is None or column in matches:
            missing_names.append(name)
        else:
            matches[column] = column_encoding
            column_roles.assign_column_role(column, "feature")
    if missing_names:
        names = [column.name for column in nodes.id_columns[:1] + columns]
        raise InputError(
            f"{nodes.path} lacks feature columns of the training data: "
            f"{format_names(missing_names, _MAX_LISTED_COLUMNS)}. "
            f"Its columns are {format_names(names, _MAX_LISTED_COLUMNS)}."
        )
    return matches


def find_columns(
    nodes: NodeTable, column_roles: ColumnRoles, names: list[str]
) -> list[TableColumn]:
    """Return the columns called `names` that have no role yet, or [] unless all exist."""
    columns = []
    for name in names:
        matches = (table.find_column(name) for table in reversed(nodes.tables.values()))
        unused = (match for match in matches if match and not column_roles.has_column_role(match))
        if (column := next(unused, None)) is None:
            return []
        columns.append(column)
    return columns
