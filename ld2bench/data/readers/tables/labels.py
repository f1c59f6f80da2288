"""The label columns of node tables. `data/labels.py` decides which values are classes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data.cleaning import MAX_CLASSES
from ld2bench.data.description import DatasetDescription
from ld2bench.data.named_splits import parse_subset_name
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables.files import TableColumn, to_mask
from ld2bench.data.readers.tables.fitted_columns import find_columns
from ld2bench.data.readers.tables.nodes import DEFAULT_LABEL_NAMES, NodeTable
from ld2bench.data.readers.tables.parsing import normalize_cells
from ld2bench.data.readers.tables.selection import ColumnRoles
from ld2bench.data.readers.tables.vectors import parse_vector_column
from ld2bench.utils.iterables import ensure_list

_TRUE_PATTERN = r"^(1(\.0*)?(e\+?0+)?|true|yes|t|y)\.?$"
_FALSE_PATTERN = r"^(0(\.0*)?(e\+?0+)?|false|no|f|n)\.?$"


def parse_labels(
    nodes: NodeTable, column_roles: ColumnRoles, description: DatasetDescription
) -> tuple[np.ndarray, list[str] | None]:
    """Return `RawGraph.labels` and `RawGraph.class_names`, and assign the label columns' role."""
    columns = _select_label_columns(nodes, column_roles, description)
    if not columns:
        return np.full(len(nodes.ids), np.nan), None
    for column in columns:
        column_roles.assign_column_role(column, "label")
    if len(columns) > 1:
        return _parse_indicator_columns(columns), [column.name for column in columns]
    (column,) = columns
    if description.columns.label_separator:
        return _parse_label_lists(column, description.columns.label_separator)
    if description.quantiles:
        return parse_numbers(column, nodes, column_roles, "quantiles"), None
    if pa.types.is_nested(column.values.type):
        vectors = parse_vector_column(column, description.format)
        if isinstance(vectors, np.ndarray):
            return (vectors[:, 0] if vectors.shape[1] == 1 else vectors), None
    encoded = column.to_text().combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _select_label_columns(
    nodes: NodeTable, column_roles: ColumnRoles, description: DatasetDescription
) -> list[TableColumn]:
    """Select by configured name, then by default name, then all columns of a label table."""
    label = description.columns.label
    if description.fitted_encoding:
        names = [] if label == "label" else ensure_list(label)
        return find_columns(nodes, column_roles, names) or find_columns(
            nodes, column_roles, description.get_fitted_names("label")
        )
    table = nodes.tables.get("labels") or nodes.tables["nodes"]
    if label != "label":
        names = [label] if isinstance(label, str) else label
        return [table.find_column(name) or nodes.get_column(name, "label") for name in names]
    for name in DEFAULT_LABEL_NAMES:
        if (column := table.find_column(name)) and not column_roles.has_column_role(column):
            return [column]
    split_names = map(fold_text, ["split", "set", description.columns.split or ""])
    excluded_names = {*split_names, fold_text(str(description.split_by))}
    columns = [
        column
        for column in table.columns
        if not column_roles.has_column_role(column)
        and fold_text(column.name) not in excluded_names
        and not parse_subset_name(column.name)
    ]
    is_label_table = ("labels" in nodes.tables or not table.has_header) and columns
    if is_label_table and (len(columns) == 1 or not find_invalid_bits(columns[-1]).any()):
        return columns
    return [table.get_column("label", "label")]


def parse_numbers(
    column: TableColumn, nodes: NodeTable, column_roles: ColumnRoles, toml_key: str
) -> np.ndarray:
    """Parse the numbers or dates that `toml_key` requires, with NaN for a missing value."""
    values = column_roles.parse_numbers(column, nodes.get_separator(column), toml_key)
    if values is None:
        column.reject_cells(
            to_mask(normalize_cells(column).is_valid()),
            f"is not a number or a date, which `{toml_key}` requires.",
        )
    assert values is not None
    column.reject_cells(np.isinf(values), "is not finite.")
    return values


def find_invalid_bits(column: TableColumn) -> np.ndarray:
    """Return a mask of the cells that are neither missing, nor 0 or 1, nor a boolean."""
    pattern = f"{_TRUE_PATTERN}|{_FALSE_PATTERN}"
    return to_mask(pc.invert(pc.match_substring_regex(normalize_cells(column), pattern)))


def parse_bits(column: TableColumn) -> np.ndarray:
    """Parse 0 and 1, or booleans, as int8, with -1 for a missing value."""
    column.reject_cells(find_invalid_bits(column), "is not 0 or 1.")
    bits = pc.match_substring_regex(normalize_cells(column), _TRUE_PATTERN)
    return bits.cast(pa.int8()).fill_null(-1).to_numpy()


def _parse_indicator_columns(columns: list[TableColumn]) -> np.ndarray:
    """Parse one 0/1 column for each label. A row that is blank in all of them is unlabeled."""
    values = np.column_stack(list(map(parse_bits, columns)))
    is_labeled = (values >= 0).any(axis=1)
    for column, bits in zip(columns, values.T, strict=True):
        column.reject_cells(is_labeled & (bits < 0), "is not 0 or 1, and the row has other labels.")
    return values


def _parse_label_lists(column: TableColumn, label_separator: str) -> tuple[np.ndarray, list[str]]:
    """Parse cells such as "a|b" into a 0/1 matrix. A blank cell is unlabeled."""
    lists = pc.split_pattern(column.to_text().combine_chunks(), label_separator)
    items = pc.utf8_trim_whitespace(lists.flatten())
    class_names = sorted(set(items.unique().to_pylist()) - {""})
    if len(class_names) > MAX_CLASSES:
        column.reject_cells(
            np.ones(len(lists), bool),
            f"starts a column of {len(class_names):,} labels; the limit is {MAX_CLASSES:,}.",
        )
    class_indices = pc.index_in(items, pa.array(class_names, pa.string()))
    nodes = pc.list_parent_indices(lists).to_numpy()[to_mask(class_indices.is_valid())]
    values = np.full((len(lists), len(class_names)), -1, np.int8)
    values[nodes] = 0
    values[nodes, class_indices.drop_null().to_numpy()] = 1
    return values, class_names
