"""The choice of the source and target columns of an edge table."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ld2bench.data.description import ColumnNames, DatasetDescription
from ld2bench.data.names import fold_text
from ld2bench.data.readers.tables.files import TableColumn, TableFile
from ld2bench.data.readers.tables.nodes import find_node_indices
from ld2bench.data.readers.tables.parsing import cast_to_numbers
from ld2bench.errors import InputError

# A table without a header that is wider than this may be a matrix or an adjacency list.
MAX_EDGE_LIST_WIDTH = 4
_SAMPLE_ROW_COUNT = 1000
_MIN_ROW_INDEX_LENGTH = 10  # shorter runs 0, 1, 2, ... are common as sources
_NOUN = "(?:node|vertex|user|numeric|id|idx|index|name)"
# Matched against names without punctuation. The two names must agree in their groups.
_ENDPOINT_PATTERNS = [
    *(
        (rf"({_NOUN}*){source}({_NOUN}*)", rf"({_NOUN}*)(?:{target})({_NOUN}*)")
        for source, target in [
            ("source", "target|destination|dest"),
            ("src", "dst|dest|tgt|trg"),
            ("from", "to"),
        ]
    ),
    (rf"({_NOUN}+)1({_NOUN}*)", rf"({_NOUN}+)2({_NOUN}*)"),
    (rf"({_NOUN}*)start({_NOUN}+)", rf"({_NOUN}*)end({_NOUN}+)"),
]
# These columns often contain small integers, which are also node ids.
_ATTRIBUTE_PATTERN = re.compile(
    r"(edge)?(weight|count|type|relation|layer|label|sign|rating|score|value|amount|time|timestamp"
    r"|date|year|key)s?(id)?|edge(id|index)"
)
_COLUMNS_HINT = "set `source` and `target` under [columns] in a TOML description"


class EdgeTable(NamedTuple):
    table: TableFile
    source_column: TableColumn
    target_column: TableColumn
    notes: list[str]


def find_endpoint_pairs(header: list[str], names: ColumnNames) -> list[tuple[int, int]]:
    """Return the (source, target) column indices that `header` names, the most usual first."""
    if names.source and names.target:
        folded_names = list(map(fold_text, header))
        source, target = fold_text(names.source), fold_text(names.target)
        if source in folded_names and target in folded_names:
            return [(folded_names.index(source), folded_names.index(target))]
        return []
    words = {index: _strip_punctuation(name) for index, name in enumerate(header)}
    pairs = []
    for source_pattern, target_pattern in _ENDPOINT_PATTERNS:
        sources = _match_words(source_pattern, words)
        targets = _match_words(target_pattern, words) if sources else {}
        shared_affixes = sorted(sources.keys() & targets.keys())
        pairs += [(sources[affixes], targets[affixes]) for affixes in shared_affixes]
    return pairs


def select_endpoints(
    table: TableFile, description: DatasetDescription, ids: pa.Array | None = None
) -> EdgeTable:
    """Select by configured name, then by conventional name, then by content.

    `ids` are the node ids. Without them, any column may contain endpoints.
    """
    names, notes = description.columns, list(table.notes)
    if len(table.columns) < 2:
        raise InputError(
            f"{table.path} must have two columns, source and target; got {len(table.columns)}."
        )
    fitted_names = description.get_fitted_names("source") + description.get_fitted_names("target")
    has_fitted_names = fitted_names and all(map(table.find_column, fitted_names))
    if has_fitted_names and not (names.source or names.target):
        names = names.model_copy(update=dict(zip(("source", "target"), fitted_names, strict=True)))
    source_column, target_column = table.columns[:2]
    if pairs := find_endpoint_pairs([column.name for column in table.columns], names):
        column_pairs = [(table.columns[source], table.columns[target]) for source, target in pairs]
        selected_pair = max(column_pairs, key=lambda pair: _contains_ids(pair[0], ids))
        # `get_column` rejects a name that occurs twice.
        source_column = table.get_column(selected_pair[0].name, "source")
        target_column = table.get_column(selected_pair[1].name, "target")
    elif not (names.source or names.target) and len(table.columns) > 2:
        if table.has_header:
            source_column, target_column = _select_by_content(table, ids)
            notes.append(
                f"Columns {source_column.name!r} and {target_column.name!r} of {table.path.name} "
                "are read as source and target."
            )
        else:
            _reject_other_layouts(table, ids)
    if names.source:
        source_column = table.get_column(names.source, "source")
    if names.target:
        target_column = table.get_column(names.target, "target")
    if source_column is target_column:
        raise InputError(
            f"{table.path}: {source_column.name!r} cannot be both `source` and `target`."
        )
    return EdgeTable(table, source_column, target_column, notes)


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", fold_text(name))


def _match_words(pattern: str, words: dict[int, str]) -> dict[tuple[str, ...], int]:
    return {
        match.groups(): index
        for index, word in words.items()
        if (match := re.fullmatch(pattern, word))
    }


def _contains_ids(column: TableColumn, ids: pa.Array | None) -> bool:
    """Return whether most of the first cells of `column` are node ids."""
    if ids is None:
        return True
    sample = replace(column, values=column.values[:_SAMPLE_ROW_COUNT])
    return bool((find_node_indices(sample, ids) >= 0).mean() > 0.5)


def _select_by_content(table: TableFile, ids: pa.Array | None) -> list[TableColumn]:
    candidates = [
        column
        for column in table.columns
        if not _ATTRIBUTE_PATTERN.fullmatch(_strip_punctuation(column.name))
        and _contains_ids(column, ids)
    ]
    if len(candidates) != 2:
        choices = ", ".join(repr(column.name) for column in (candidates[2:] and candidates)[:10])
        reason = f"any two of {choices} may be" if choices else "no two columns of node ids are"
        raise InputError(f"{table.path}: {reason} the endpoints. To choose, {_COLUMNS_HINT}.")
    return candidates


def _reject_other_layouts(table: TableFile, ids: pa.Array | None) -> None:
    """Raise if a table without a header may not start with its source and target columns."""
    columns, row_count = table.columns, len(table.columns[0].row_numbers)
    hint = f'If it is an edge list, {_COLUMNS_HINT}, to column numbers such as "1" and "2".'
    if len(columns) > MAX_EDGE_LIST_WIDTH and (
        2 * len(columns) > row_count or all(_contains_ids(column, ids) for column in columns[:10])
    ):
        raise InputError(
            f"{table.path} has {row_count:,} rows, {len(columns):,} columns and no header. It may "
            "be an adjacency list, or an adjacency matrix without one row and one column for each "
            f"node. {hint}"
        )
    first_cells = cast_to_numbers(columns[0].values[:_SAMPLE_ROW_COUNT])
    if (
        row_count >= _MIN_ROW_INDEX_LENGTH
        and first_cells is not None
        and (np.diff(first_cells.to_numpy()) == 1).all()
        and _contains_ids(columns[2], ids)
        and len(columns[2].values[:_SAMPLE_ROW_COUNT].unique()) > 2
    ):
        raise InputError(f"{table.path}: column 1 may be a row number or the source. {hint}")
