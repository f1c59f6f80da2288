"""The node columns that define a split: split names, masks, or numbers and dates."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ld2bench.data import named_splits
from ld2bench.data.description import DatasetDescription
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables.files import TableColumn, to_mask
from ld2bench.data.readers.tables.labels import find_invalid_bits, parse_bits, parse_numbers
from ld2bench.data.readers.tables.nodes import NodeTable
from ld2bench.data.readers.tables.parsing import cast_to_numbers, normalize_cells
from ld2bench.data.readers.tables.selection import ColumnRoles
from ld2bench.data.splits import TEST, TRAIN, UNUSED, VAL
from ld2bench.errors import InputError

_SPLIT_WORDS = pa.array(list(named_splits.SPLIT_CODES))


def parse_split_values(
    nodes: NodeTable, column_roles: ColumnRoles, description: DatasetDescription
) -> np.ndarray | None:
    """Return the numbers, or the dates as seconds, of the column that `split_by` names."""
    if description.split_by is None:
        return None
    column = nodes.get_column(str(description.split_by), "split_by")
    if column_roles.get_column_role(column) not in ("id", "label"):
        column_roles.assign_column_role(column, "split")
    return parse_numbers(column, nodes, column_roles, "split_by")


def parse_splits(
    nodes: NodeTable, column_roles: ColumnRoles, description: DatasetDescription
) -> np.ndarray | None:
    """Return split assignments of shape (splits, nodes), or None if no column defines any."""
    names = description.columns
    feature_names = set(map(fold_text, names.features or []))
    candidates = [
        column
        for column in nodes.columns
        if not column_roles.has_column_role(column)
        and not pa.types.is_nested(column.values.type)
        and fold_text(column.name) not in feature_names
    ]
    name_columns = list(filter(_holds_split_names, candidates))
    mask_columns = _find_mask_columns(candidates)
    if names.split:
        for column in name_columns + mask_columns:
            column_roles.assign_column_role(column, "unused", "a split that `split` does not name")
        name_columns, mask_columns = [nodes.get_column(names.split, "split")], []
    for column in name_columns + mask_columns:
        column_roles.assign_column_role(column, "split")

    # Numbered columns, such as split_0 and split_1, are several splits of one source.
    sources: dict[str, list[np.ndarray]] = {}
    for column in name_columns:
        assignment = _parse_split_names(column)
        if names.split or (assignment != UNUSED).any():
            sources.setdefault(column.name.rstrip("0123456789"), []).append(assignment)
    assignments = [np.stack(rows) for rows in sources.values()]
    if mask_columns:
        masks = {column.name: parse_bits(column) == 1 for column in mask_columns}
        try:
            assignments.append(named_splits.assign_named_splits(masks, len(nodes.ids)))
        except InputError as error:
            raise InputError(f"{mask_columns[0].path}: {error}") from None
    if any(not np.array_equal(other, assignments[0]) for other in assignments[1:]):
        column_names = [column.name for column in name_columns + mask_columns]
        raise named_splits.make_ambiguous_split_error(column_names)
    return assignments[0] if assignments else None


def _holds_split_names(column: TableColumn) -> bool:
    """Return whether `column` is named `split`, or most of its cells are train, val and test."""
    if re.fullmatch(r"split[_ ]?\d*", fold_text(column.name)):
        return True
    if cast_to_numbers(column.values[:100]) is not None:
        # Codes such as 0, 1 and 2 are a split in an unknown order, which the parser rejects.
        return fold_text(column.name) in ("set", "subset") and len(column.values.unique()) <= 4
    if not pa.types.is_string(column.values.type):
        return False
    distinct_cells = pc.utf8_lower(pc.utf8_trim(column.values.unique(), ' \t"'))
    recognized_cells = distinct_cells.filter(pc.is_in(distinct_cells, _SPLIT_WORDS))
    codes = {named_splits.SPLIT_CODES[cell] for cell in recognized_cells.to_pylist()}
    if TRAIN not in codes or codes.isdisjoint([VAL, TEST]):
        return False
    return pc.mean(pc.is_in(normalize_cells(column).drop_null(), recognized_cells)).as_py() > 0.5


def _find_mask_columns(columns: list[TableColumn]) -> list[TableColumn]:
    masks = {
        column.name: column
        for column in columns
        if named_splits.parse_subset_name(column.name)
        and ("mask" in fold_text(column.name) or not find_invalid_bits(column).any())
    }
    return [masks[name] for name in named_splits.find_subset_names(masks)]


def _parse_split_names(column: TableColumn) -> np.ndarray:
    text = normalize_cells(column)
    indices = pc.index_in(text, _SPLIT_WORDS)
    is_unknown = to_mask(indices.is_null()) & to_mask(text.is_valid())
    column.reject_cells(is_unknown, named_splits.SPLIT_VALUE_ERROR)
    codes = np.array([*named_splits.SPLIT_CODES.values(), UNUSED], np.int8)
    return codes[indices.fill_null(-1).to_numpy()]  # a blank cell takes the last code
