"""The meaning of a user's labels: which values are classes, and which mean unlabeled."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ld2bench.data.dataset import ColumnRole
from ld2bench.data.description import DatasetDescription
from ld2bench.data.encoding import DatasetEncoding
from ld2bench.data.names import fold_text, fold_value, format_names, match_names
from ld2bench.data.raw import RawGraph
from ld2bench.errors import InputError

_BLANK_LABELS = {"", "nan"}
_MISSING_LABELS = {"na", "n/a", "null", "#n/a", "<na>"}
# These mean unlabeled only beside two other classes: "known" and "unknown" is a binary task.
_UNKNOWN_LABELS = {"unknown", "unlabeled", "unlabelled", "undefined", "missing", "?", "-"}
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\d*[.,]\d+)(e[+-]?\d{1,2})?")
# With fewer classes, a small graph is indistinguishable from a column of names.
_MIN_SUSPECT_CLASS_COUNT = 10
_CATEGORICAL_HINT = "list the label under `categorical` in [columns]"

# Raises InputError for the first of the label spellings, with the reason.
_SpellingRejecter = Callable[[list[str], str], None]


class ClassLabels(NamedTuple):
    values: np.ndarray  # class indices or a 0/1 matrix, with -1 for an unlabeled node
    class_names: list[str] | None
    notes: list[str]


def interpret_labels(raw: RawGraph, description: DatasetDescription) -> ClassLabels:
    """Map `raw.labels` to classes, by the same rules for tables, arrays and in-memory graphs."""
    if raw.labels.ndim == 2:
        return _interpret_matrix(raw, description)
    spellings, codes = _factorize_labels(raw)
    counts = dict(
        zip(spellings, np.bincount(codes, minlength=len(spellings)).tolist(), strict=True)
    )

    def reject_spellings(invalid_spellings: list[str], reason: str) -> None:
        invalid_set = set(invalid_spellings)
        is_invalid = np.array([spelling in invalid_set for spelling in spellings])[codes]
        if raw.reject_labels:
            raw.reject_labels(is_invalid, reason)
        node = is_invalid.argmax()
        raise InputError(f"the label of node {node}, {spellings[codes[node]]}, {reason}")

    label_columns = [column for column in raw.columns if column.role == "label"]
    label_names = {"label", "labels", *(fold_text(column.name) for column in label_columns)}
    is_declared = not label_names.isdisjoint(map(fold_text, description.columns.categorical))
    classes = _infer_classes(counts, description.unlabeled, is_declared, reject_spellings)
    class_indices = {name: index for index, name in enumerate(sorted(set(classes.values())))}
    values = np.array([class_indices.get(classes.get(text, ""), -1) for text in spellings])[codes]
    if not is_declared:
        _reject_distinct_labels(values, label_columns)
    notes = [
        f"The label {spelling!r} is read as unlabeled. To make it a class, set `unlabeled = []`."
        for spelling in sorted(counts.keys() - classes.keys())
        if description.unlabeled is None and fold_text(spelling) not in _BLANK_LABELS
    ]
    return ClassLabels(values, list(map(str, class_indices)), notes)


def match_labels(
    raw: RawGraph, encoding: DatasetEncoding, unlabeled: list[str | int] | None
) -> ClassLabels:
    """Map `raw.labels` to the classes of `encoding`. Any other label means unlabeled."""
    class_names = encoding.class_names
    if raw.labels.ndim == 2:
        values, unseen_names = _match_matrix(raw, encoding)
    else:
        spellings, codes = _factorize_labels(raw)
        integers = map(_parse_integer, spellings)
        canonical = [
            text if number is None or text in class_names else str(number)
            for text, number in zip(spellings, integers, strict=True)
        ]
        indices = match_names(canonical, class_names)
        values = np.append(indices, -1)[codes]  # the code -1 is unlabeled already
        markers = {*_BLANK_LABELS, *_MISSING_LABELS, *_UNKNOWN_LABELS, "-1"}
        markers |= {fold_text(str(value)) for value in unlabeled or []}
        unseen_names = [
            text
            for text, index in zip(canonical, indices, strict=True)
            if index < 0 and fold_text(text) not in markers
        ]
        if encoding.task == "multilabel":
            is_class = values[:, None] == np.arange(len(class_names))
            values = np.where(values[:, None] < 0, np.int8(-1), is_class)
    note = f"Labels that the training data lacks are ignored: {format_names(unseen_names)}."
    return ClassLabels(values, class_names, [note] if unseen_names else [])


def _match_matrix(raw: RawGraph, encoding: DatasetEncoding) -> tuple[np.ndarray, list[str]]:
    """Reorder the columns of a label matrix. Also return the names of the unknown ones."""
    matrix = raw.labels
    names = raw.class_names or list(map(str, range(matrix.shape[1])))
    indices = match_names(names, encoding.class_names)
    is_one = np.zeros((len(matrix), len(encoding.class_names)), bool)
    for column, index in zip(matrix.T, indices, strict=True):
        if index >= 0:
            is_one[:, index] |= column == 1
    if encoding.task == "multilabel":
        values = np.where((matrix >= 0).any(axis=1, keepdims=True), is_one, np.int8(-1))
    else:
        values = np.where(is_one.sum(axis=1) == 1, is_one.argmax(axis=1), -1)
    is_unseen = (indices < 0) & (matrix == 1).any(axis=0)
    return values, [names[index] for index in np.flatnonzero(is_unseen)]


def _factorize_labels(raw: RawGraph) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels as text, and each node's index into them."""
    values = raw.labels
    if raw.class_names is not None:
        return raw.class_names, values
    if values.dtype.kind == "O":
        values = np.array(["" if value is None else str(value) for value in values.tolist()])
    if values.dtype.kind in "US":
        values = np.char.strip(values.astype(str))
    unique_values, codes = np.unique(values, return_inverse=True)
    return list(map(str, unique_values.tolist())), codes


def _parse_integer(spelling: str) -> int | None:
    text = fold_text(spelling)
    if "," in text or not _NUMBER_PATTERN.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) else None


def _infer_classes(
    counts: dict[str, int],
    unlabeled: list[str | int] | None,
    is_declared: bool,
    reject_spellings: _SpellingRejecter,
) -> Mapping[str, str | int]:
    """Map the spellings in `counts` to their classes, omitting those that mean unlabeled."""
    listed = {fold_text(str(value)) for value in unlabeled or []}
    spellings = [
        text
        for text in counts
        if text and listed.isdisjoint([fold_text(text), str(_parse_integer(text))])
    ]
    spellings = [text for text in spellings if fold_text(text) != "nan"]
    if is_declared:
        return {spelling: spelling for spelling in spellings}
    if unlabeled is None:
        spellings = [text for text in spellings if fold_text(text) not in _MISSING_LABELS]
        seen_spellings = [text for text in spellings if fold_text(text) not in _UNKNOWN_LABELS]
        if len(seen_spellings) >= 2:
            spellings = seen_spellings
    integers = {text: value for text in spellings if (value := _parse_integer(text)) is not None}
    if len(integers) == len(spellings):
        return _drop_negative_marker(integers, reject_spellings) if unlabeled is None else integers

    canonical = _find_canonical_spellings(spellings, counts)
    if set(map(fold_text, spellings)) <= {"true", "false"}:
        return canonical
    if all(_NUMBER_PATTERN.fullmatch(fold_text(spelling)) for spelling in spellings):
        reject_spellings(
            [spelling for spelling in spellings if spelling not in integers],
            "is a fraction, not a class. To bin a numeric target, set `quantiles`; to treat "
            f"each value as a class, {_CATEGORICAL_HINT}.",
        )
    if variants := [spelling for spelling in spellings if canonical[spelling] != spelling]:
        reject_spellings(
            variants[:1],
            f"looks like another spelling of {canonical[variants[0]]!r}. Correct it or, if they "
            f"are two classes, {_CATEGORICAL_HINT}.",
        )
    return canonical


def _drop_negative_marker(
    integers: dict[str, int], reject_spellings: _SpellingRejecter
) -> dict[str, int]:
    """Omit a sole negative value, such as -1 or -100, that stands beside two or more classes."""
    values = set(integers.values())
    negative_count = sum(value < 0 for value in values)
    if len(values) - negative_count < 2:
        return integers
    if negative_count > 1:
        if min(values) != -max(values):  # a scale such as -2 to 2 is unambiguous
            reject_spellings(
                [spelling for spelling, value in integers.items() if value < 0],
                "is one of several negative labels, which may be classes or mean unlabeled. Set "
                "`unlabeled` to the list of those that mean unlabeled, or to [].",
            )
        return integers
    return {spelling: value for spelling, value in integers.items() if value >= 0}


def _find_canonical_spellings(spellings: list[str], counts: dict[str, int]) -> dict[str, str]:
    """Map each spelling to the most frequent one that differs only in case or a final period."""
    ascending = sorted(spellings, key=lambda spelling: (counts[spelling], spelling))
    canonical = {fold_value(spelling): spelling for spelling in ascending}  # the last wins
    return {spelling: canonical[fold_value(spelling)] for spelling in spellings}


def _reject_distinct_labels(values: np.ndarray, label_columns: list[ColumnRole]) -> None:
    """Raise if most labels or most classes are unique, as names and counts are."""
    class_sizes = np.bincount(values[values >= 0])
    class_count, labeled_count = len(class_sizes), class_sizes.sum()
    if class_count >= _MIN_SUSPECT_CLASS_COUNT and (
        2 * class_count > labeled_count or 2 * (class_sizes == 1).sum() > class_count
    ):
        location = "".join(f" in {column.name!r} of {column.source}" for column in label_columns)
        raise InputError(
            f"the labels{location} look like names or counts: {labeled_count:,} nodes have "
            f"{class_count:,} distinct labels. To use another column, set `label` under [columns]; "
            "to bin numbers, set `quantiles`; "
            f"to treat each value as a class, {_CATEGORICAL_HINT}."
        )


def _interpret_matrix(raw: RawGraph, description: DatasetDescription) -> ClassLabels:
    """Convert one-hot rows to class indices, and leave any other matrix multilabel."""
    values = raw.labels
    unchanged = ClassLabels(values, raw.class_names, [])
    if description.multilabel or description.columns.label_separator:
        return unchanged
    if values.dtype.kind not in "biuf":
        return unchanged
    is_one = values == 1
    is_labeled = is_one.any(axis=1)
    is_valid = (is_one | (values == 0)).all(axis=1) | ~(values >= 0).any(axis=1)
    if not is_valid.all() or is_one.sum(axis=1).max() != 1:
        return unchanged
    note = (
        "The labels are one-hot, so each node has one class, and a row of zeros is unlabeled. "
        "For a multilabel task, set `multilabel = true`."
    )
    return ClassLabels(np.where(is_labeled, is_one.argmax(axis=1), -1), raw.class_names, [note])
