"""Encoding of node table columns as a feature matrix. Labels are never used."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ld2bench.data.description import DatasetDescription, TableFormat
from ld2bench.data.encoding import CategoryEncoding, ColumnEncoding, NumberEncoding, VectorEncoding
from ld2bench.data.features import compute_precision_offset
from ld2bench.data.names import fold_text, fold_value, format_names, match_names, normalize_name
from ld2bench.data.readers.tables.files import TableColumn, to_mask
from ld2bench.data.readers.tables.nodes import NodeTable
from ld2bench.data.readers.tables.parsing import (
    MISSING_TOKENS,
    NumericColumn,
    parse_numeric_column,
)
from ld2bench.data.readers.tables.selection import ColumnRoles
from ld2bench.data.readers.tables.vectors import parse_vector_column

_MAX_CATEGORY_COUNT = 1000
# Text with up to this many distinct values is categorical, provided that some value repeats.
_LOW_CARDINALITY = 10


@dataclass
class FeatureEncoder:
    """Fits an encoding for each column, and applies it."""

    description: DatasetDescription
    nodes: NodeTable
    column_roles: ColumnRoles
    fit_mask: np.ndarray  # the nodes from which medians and categories are computed
    encodings: list[ColumnEncoding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def encode_columns(self, columns: list[TableColumn]) -> Any:
        """Return the feature matrix, sparse if a column is categorical, or None if it is empty."""
        return _stack_blocks([block for column in columns for block in self._encode_column(column)])

    @cached_property
    def _column_indices(self) -> dict[TableColumn, int]:
        return {column: index for index, column in enumerate(self.nodes.columns)}

    def _add_encoding[T: ColumnEncoding](
        self, encoding_class: type[T], column: TableColumn, detail: str, **fields: Any
    ) -> T:
        self.column_roles.assign_column_role(column, "feature", detail)
        encoding = encoding_class(name=column.name, index=self._column_indices[column], **fields)
        self.encodings.append(encoding)
        return encoding

    def _encode_column(self, column: TableColumn) -> list[Any]:
        if fold_text(column.name) in map(fold_text, self.description.columns.categorical):
            return self._fit_categories(column, is_declared=True)
        vectors = parse_vector_column(column, self.description.format)
        if vectors is not None:
            width = int(vectors.shape[1])
            self._add_encoding(VectorEncoding, column, f"vector of {width:,}", width=width)
            return [vectors]
        if pa.types.is_nested(column.values.type):
            self.column_roles.assign_column_role(column, "unused", "nested values")
            return []
        separator = self.nodes.get_separator(column)
        numbers = parse_numeric_column(column, self.description.format, separator)
        if numbers is None:
            return self._fit_categories(column, is_declared=False)
        return self._fit_numbers(column, numbers)

    def _fit_numbers(self, column: TableColumn, numbers: NumericColumn) -> list[np.ndarray]:
        """Impute missing `numbers` with the median, and add an indicator column if any are."""
        values, is_missing = _split_missing_values(column, numbers)
        fit_values = values[~is_missing & self.fit_mask]
        if not len(fit_values):
            self.column_roles.assign_column_role(column, "unused", "empty")
            return []
        if self.description.inductive and self.fit_mask.all():
            column.reject_cells(
                is_missing,
                "is missing. An inductive task imputes values from its training nodes only, so it "
                "needs a `split` column.",
            )
        encoding = self._add_encoding(
            NumberEncoding,
            column,
            "imputed" if is_missing.any() else "",
            format=numbers.format,
            median=np.quantile(fit_values, 0.5, method="lower").item(),
            offset=compute_precision_offset(fit_values) if self.description.standardize else 0,
            has_indicator=bool(is_missing.any()),
        )
        return _encode_numbers(values, is_missing, encoding)

    def _fit_categories(self, column: TableColumn, is_declared: bool) -> list[sparse.csc_array]:
        """One-hot encode `column` in sorted category order. A missing value gives a zero row.

        `is_declared` means that the column is listed under `categorical`.
        """
        names, codes = _factorize_categories(column, is_declared)
        counts = np.bincount(codes[self.fit_mask & (codes >= 0)], minlength=len(names))
        category_count, value_count = np.count_nonzero(counts), counts.sum()
        is_free_text = category_count == value_count or category_count > max(
            _LOW_CARDINALITY, value_count / 2
        )
        if is_free_text and not is_declared:
            self.column_roles.assign_column_role(
                column, "unused", "values that rarely repeat, as with names"
            )
            return []
        if category_count > _MAX_CATEGORY_COUNT:
            self.notes.append(
                f"Column {column.name!r} has {category_count:,} categories; "
                f"the {_MAX_CATEGORY_COUNT:,} most frequent become features."
            )
        width = min(category_count, _MAX_CATEGORY_COUNT)
        selected_codes = np.sort(np.argsort(-counts, kind="stable")[:width])
        encoding = self._add_encoding(
            CategoryEncoding,
            column,
            f"{width:,} categories",
            categories=[names[code] for code in selected_codes],
            is_declared=is_declared,
            has_similar_names=len(set(map(normalize_name, names))) < len(names),
        )
        return [_encode_categories(names, codes, encoding)[0]]


def apply_encodings(
    encodings: dict[TableColumn, ColumnEncoding], nodes: NodeTable, text_format: TableFormat
) -> tuple[Any, list[str]]:
    """Return the feature matrix under fitted `encodings`, and notes on what they never saw."""
    blocks: list[Any] = []
    notes = []
    for column, encoding in encodings.items():
        if isinstance(encoding, VectorEncoding):
            blocks.append(_encode_vectors(column, text_format, encoding))
        elif isinstance(encoding, NumberEncoding):
            separator = nodes.get_separator(column)
            numbers = parse_numeric_column(column, text_format, separator, encoding.format)
            assert numbers is not None
            values, is_missing = _split_missing_values(column, numbers)
            blocks += _encode_numbers(values, is_missing, encoding)
            if is_missing.all():
                notes.append(f"Column {column.name!r} is empty.")
            elif is_missing.any() and not encoding.has_indicator:
                notes.append(
                    f"Column {column.name!r} was complete in the training data. Its median "
                    f"replaces {is_missing.sum():,} of {len(values):,} values, which are missing."
                )
        else:
            names, codes = _factorize_categories(column, encoding.is_declared)
            block, unseen_names = _encode_categories(names, codes, encoding)
            blocks.append(block)
            if not names:
                notes.append(f"Column {column.name!r} is empty.")
            elif unseen_names:
                notes.append(
                    f"Column {column.name!r} has categories that the model does not know, and they "
                    f"count as missing in {(codes >= 0).sum() - block.nnz:,} of {len(codes):,} "
                    f"rows: {format_names(unseen_names)}."
                )
    return _stack_blocks(blocks), notes


def _stack_blocks(blocks: list[Any]) -> Any:
    if not blocks:
        return None
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csc_array(block) for block in blocks], format="csc")
    return np.hstack(blocks)


def _split_missing_values(
    column: TableColumn, numbers: NumericColumn
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as int64 or float64, and a mask of the missing ones."""
    values = numbers.values.fill_null(0).to_numpy()
    column.reject_cells(np.abs(values) > np.finfo(np.float32).max, "is not a finite float32.")
    return values, to_mask(numbers.values.is_null(nan_is_null=True))


def _encode_numbers(
    values: np.ndarray, is_missing: np.ndarray, encoding: NumberEncoding
) -> list[np.ndarray]:
    if is_missing.any():
        values = np.where(is_missing, encoding.median, values)
    blocks = [values - encoding.offset, *([is_missing] if encoding.has_indicator else [])]
    return [block.astype(np.float32)[:, None] for block in blocks]


def _factorize_categories(column: TableColumn, is_declared: bool) -> tuple[list[str], np.ndarray]:
    """Return the sorted categories, and each cell's index into them, or -1 if it is missing."""
    encoded = column.to_text().combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    if not is_declared:
        names = ["" if name in MISSING_TOKENS else name for name in map(fold_value, names)]
    spellings = pa.array(names, pa.string())
    categories = spellings.filter(pc.not_equal(spellings, "")).unique().sort()
    codes = pc.index_in(spellings, categories).fill_null(-1).to_numpy()
    return categories.to_pylist(), codes[encoded.indices.to_numpy()]


def _encode_categories(
    names: list[str], codes: np.ndarray, encoding: CategoryEncoding
) -> tuple[sparse.csc_array, list[str]]:
    """Return the one-hot block, and those of `names` that have no feature."""
    indices = match_names(names, encoding.categories, is_exact=encoding.has_similar_names)
    feature_indices = np.append(indices, -1)[codes]
    nodes = np.flatnonzero(feature_indices >= 0)
    entries = (np.ones(len(nodes), np.float32), (nodes, feature_indices[nodes]))
    block = sparse.csc_array(entries, shape=(len(codes), len(encoding.categories)))
    return block, [names[code] for code in np.flatnonzero(indices < 0)]


def _encode_vectors(column: TableColumn, text_format: TableFormat, encoding: VectorEncoding) -> Any:
    vectors = parse_vector_column(column, text_format, is_expected=True)
    if isinstance(vectors, sparse.csr_array):
        # The width of sparse vectors is their highest index. Unseen indices have no feature.
        vectors.resize(vectors.shape[0], encoding.width)
    if vectors is None or vectors.shape[1] != encoding.width:
        column.reject_cells(
            np.ones(len(column.values), bool),
            f"is not a list of {encoding.width} numbers, as in the training data.",
        )
    return vectors
