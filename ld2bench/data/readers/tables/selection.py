"""The role of every column, and the choice of feature columns that leak no label."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data.dataset import ColumnRole
from ld2bench.data.description import DatasetDescription
from ld2bench.data.encoding import NumberFormat
from ld2bench.data.leaks import LabelCopyDetector
from ld2bench.data.names import fold_text
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.tables.files import TableColumn, TableFile
from ld2bench.data.readers.tables.nodes import NodeTable, has_identifier_name
from ld2bench.data.readers.tables.parsing import (
    cast_to_numbers,
    normalize_cells,
    parse_numeric_column,
)
from ld2bench.errors import InputError

# In a smaller table, a measurement is often distinct and ordered by chance.
_MIN_IDENTIFIER_ROW_COUNT = 20


class ColumnRoles:
    """The roles assigned so far. A column without one is unused."""

    def __init__(self, nodes: NodeTable, edges: TableFile, description: DatasetDescription) -> None:
        names, is_fitted = description.columns, description.fitted_encoding is not None
        self._columns = [*nodes.id_columns, *nodes.columns, *edges.columns]
        self._description = description
        self.column_roles: dict[TableColumn, tuple[str, str]] = {}
        self.number_formats: dict[str, NumberFormat] = {}  # as in `SourceSchema`
        for column in nodes.id_columns:
            self.assign_column_role(column, "id")
        for name in [] if is_fitted else names.categorical:
            nodes.get_column(name, "categorical")  # raises for an unknown name
        for name in names.ignore:
            matches = [
                match
                for table in (*nodes.tables.values(), edges)
                if (match := table.find_column(name))
            ]
            for column in matches if matches or is_fitted else [nodes.get_column(name, "ignore")]:
                if not self.has_column_role(column):
                    self.assign_column_role(column, "ignored")

    def parse_numbers(
        self, column: TableColumn, separator: str | None, toml_key: str
    ) -> np.ndarray | None:
        """Parse the column that `toml_key` names as float64, and record its format."""
        encoding = self._description.fitted_encoding
        fitted_format = encoding.source.number_formats.get(toml_key) if encoding else None
        numbers = parse_numeric_column(column, self._description.format, separator, fitted_format)
        if numbers is None:
            return None
        self.number_formats[toml_key] = numbers.format
        return numbers.values.cast(pa.float64(), safe=False).to_numpy()

    def assign_column_role(self, column: TableColumn, column_role: str, detail: str = "") -> None:
        self.column_roles[column] = (column_role, detail)

    def has_column_role(self, column: TableColumn) -> bool:
        return column in self.column_roles

    def get_column_role(self, column: TableColumn) -> str:
        return self.column_roles.get(column, ("unused", ""))[0]

    def get_columns(self, column_role: str) -> list[TableColumn]:
        return [column for column in self._columns if self.get_column_role(column) == column_role]

    def describe_columns(self) -> list[ColumnRole]:
        descriptions = []
        for column in self._columns:
            column_role, detail = self.column_roles.get(column, ("unused", ""))
            descriptions.append(
                ColumnRole(
                    source=column.path.name, name=column.name, role=column_role, detail=detail
                )
            )
        return descriptions


def select_feature_columns(
    nodes: NodeTable, column_roles: ColumnRoles, raw: RawGraph, description: DatasetDescription
) -> list[TableColumn]:
    """Return the columns listed under `features` or, by default, all that leak no label."""
    names = description.columns
    remaining_columns = [
        column for column in nodes.columns if not column_roles.has_column_role(column)
    ]
    if names.features is not None:
        columns = [nodes.get_column(name, "features") for name in names.features]
        for column in columns:
            if column_roles.get_column_role(column) in ("id", "label", "split"):
                raise InputError(
                    f"{column.path}: {column.name!r} is the "
                    f"{column_roles.get_column_role(column)}, "
                    "and cannot be a feature."
                )
        for column in set(remaining_columns).difference(columns):
            column_roles.assign_column_role(column, "ignored")
        return [column for column in columns if not column_roles.has_column_role(column)]

    reserved_columns = column_roles.get_columns("label") + column_roles.get_columns("split")
    reserved_names = {(column.path, fold_text(column.name)) for column in reserved_columns}
    categorical_names = set(map(fold_text, names.categorical))
    label_columns = nodes.tables["labels"].columns if "labels" in nodes.tables else []
    columns = []
    for column in remaining_columns:
        if (column.path, fold_text(column.name)) in reserved_names:
            raise InputError(f"{column.path} has two columns named {column.name!r}.")
        if column in label_columns:
            column_roles.assign_column_role(
                column, "unused", "in the label table, and not under `features`"
            )
        elif fold_text(column.name) not in categorical_names and _is_identifier(column):
            column_roles.assign_column_role(
                column, "unused", "an identifier, unless listed under `features`"
            )
        else:
            columns.append(column)
    _reject_label_copies(columns, column_roles.get_columns("label")[0], raw, description)
    return columns


def _is_identifier(column: TableColumn) -> bool:
    """Return whether `column` holds nearly distinct integers that number the nodes.

    The column has an identifier's name, fills most of its range, or is ordered like the node ids.
    """
    if pa.types.is_nested(column.values.type):
        return False
    is_named = has_identifier_name(column.name)
    numbers = cast_to_numbers(normalize_cells(column) if is_named else column.values)
    if numbers is None:
        return False
    values = numbers.drop_null().to_numpy()
    values = values[np.isfinite(values)]
    if len(values) < (3 if is_named else _MIN_IDENTIFIER_ROW_COUNT) or (values % 1 != 0).any():
        return False
    distinct_count = pc.count_distinct(pa.array(values)).as_py()
    if is_named:
        return distinct_count >= 0.9 * len(values)
    is_dense = float(values.max()) - float(values.min()) < 2 * len(values)
    is_ordered = (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
    return bool(distinct_count == len(values) and (is_dense or is_ordered))


def _reject_label_copies(
    columns: list[TableColumn],
    label_column: TableColumn,
    raw: RawGraph,
    description: DatasetDescription,
) -> None:
    detector = LabelCopyDetector(raw.labels, raw.split_assignments, len(columns))

    def is_copy(column: TableColumn) -> bool:
        if pa.types.is_nested(column.values.type):
            return False
        # A copy of a numeric target is finer than the classes that `quantiles` makes of it.
        if description.quantiles and column.to_text().equals(label_column.to_text()):
            return True
        return detector.is_copy(partial(_encode_cells, column))

    if copies := list(filter(is_copy, columns)):
        raise InputError(
            f"{copies[0].path}: {', '.join(repr(column.name) for column in copies)} only renames "
            "the classes of the training labels, and would leak them as a feature. List it under "
            "`ignore` in [columns] of a TOML description or, to use it, under `features`."
        )


def _encode_cells(column: TableColumn, nodes: np.ndarray) -> np.ndarray:
    """Return one number for each distinct cell of `nodes`, and NaN for a missing value."""
    cells = normalize_cells(column.take_rows(nodes)).combine_chunks()
    return cells.dictionary_encode().indices.to_numpy(zero_copy_only=False)
