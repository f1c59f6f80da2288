"""Validation and canonical form of a raw graph's edges, labels and splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ld2bench.data.edges import (
    MAX_NODES,
    Adjacency,
    build_adjacency,
    deduplicate_keys,
    pack_edges,
)
from ld2bench.data.raw import RawGraph
from ld2bench.data.splits import SPLIT_NAMES, UNUSED
from ld2bench.errors import InputError

MAX_CLASSES = 10_000
_QUANTILES_HINT = "To bin a numeric target, set `quantiles` in a TOML description."


class CleanEdges(NamedTuple):
    """An adjacency, and the counts of source edges that it omits."""

    adjacency: Adjacency
    self_loop_count: int
    duplicate_count: int


class CleanLabels(NamedTuple):
    """Labels in the format of `Dataset.labels`."""

    values: np.ndarray
    labeled_mask: np.ndarray
    class_names: list[str]


def clean_edges(raw: RawGraph, directed: bool) -> CleanEdges:
    """Validate the edge list and convert it to CSR without self-loops or duplicates."""
    node_count = len(raw.labels)
    if node_count > MAX_NODES:
        raise InputError(f"the node count must be at most {MAX_NODES:,}; got {node_count:,}.")
    _validate_endpoints(raw.sources, node_count)
    _validate_endpoints(raw.targets, node_count)
    keys = pack_edges(raw.sources, raw.targets, directed)
    loop_free_count = len(keys)
    keys = deduplicate_keys(keys)
    return CleanEdges(
        adjacency=build_adjacency(keys, node_count, directed),
        self_loop_count=len(raw.sources) - loop_free_count,
        duplicate_count=loop_free_count - len(keys),
    )


def _validate_endpoints(endpoints: np.ndarray, node_count: int) -> None:
    if endpoints.dtype.kind not in "iuf":
        raise InputError(f"edges must be integer node indices; got dtype {endpoints.dtype}.")
    if endpoints.dtype.kind == "f" and (fractional := endpoints % 1 != 0).any():
        value = endpoints[fractional.argmax()]
        raise InputError(f"edges must be integer node indices; got {value}.")
    if endpoints.size and not 0 <= endpoints.min() <= endpoints.max() < node_count:
        index = int(np.argmax((endpoints < 0) | (endpoints >= node_count)))
        raise InputError(
            f"node indices must be between 0 and {node_count - 1}; "
            f"got {endpoints[index]} in edge {index}."
        )


def bin_by_quantile(
    values: np.ndarray, class_count: int, thresholds: Sequence[float] = ()
) -> tuple[np.ndarray, list[float]]:
    """Map a value to the number of `thresholds` at or below it, and NaN to -1.

    Also return the thresholds, which default to the quantiles of `values`.
    """
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError(
            "labels must be one number per node when `quantiles` is set; "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    if not thresholds:
        thresholds = np.nanquantile(values, np.arange(1, class_count) / class_count).tolist()
    bins = np.where(np.isnan(values), -1, np.searchsorted(thresholds, values, side="right"))
    return bins, list(thresholds)


def clean_labels(values: np.ndarray, class_names: list[str] | None) -> CleanLabels:
    """Encode a label vector as consecutive class indices, or a label matrix as uint8."""
    encode_labels = _encode_label_matrix if values.ndim == 2 else _encode_label_vector
    labels = encode_labels(values, class_names)
    labeled_count, class_count = labels.labeled_mask.sum(), len(labels.class_names)
    if labeled_count < len(SPLIT_NAMES):
        raise InputError(
            "the labeled node count must be at least 3, for train, val and test; "
            f"got {labeled_count}."
        )
    if class_count < 2:
        raise InputError(f"every labeled node has the class {labels.class_names[0]!r}.")
    if class_count > MAX_CLASSES:
        raise InputError(
            f"the class count must be at most {MAX_CLASSES:,}; got {class_count:,}. "
            f"{_QUANTILES_HINT}"
        )
    return labels


def convert_matched_labels(values: np.ndarray, class_names: list[str]) -> CleanLabels:
    """Convert labels that already refer to `class_names`, of which any may be absent."""
    if values.ndim == 2:
        return _encode_label_matrix(values, class_names)
    return CleanLabels(values.astype(np.int64), values >= 0, class_names)


def _encode_label_vector(values: np.ndarray, class_names: list[str] | None) -> CleanLabels:
    labeled_mask = values >= 0
    if values.dtype.kind == "f":
        if (fractional := values[labeled_mask] % 1 != 0).any():
            value = values[labeled_mask][fractional.argmax()]
            raise InputError(f"labels must be integers or strings; got {value}. {_QUANTILES_HINT}")
        values = np.where(labeled_mask, values, -1).astype(np.int64)
    unique_values, class_indices = np.unique(values[labeled_mask], return_inverse=True)
    labels = np.full(len(values), -1, np.int64)
    labels[labeled_mask] = class_indices
    names = [class_names[value] if class_names else str(value) for value in unique_values.tolist()]
    return CleanLabels(labels, labeled_mask, names)


def _encode_label_matrix(values: np.ndarray, class_names: list[str] | None) -> CleanLabels:
    if values.dtype.kind not in "biuf":
        raise InputError(f"label matrix entries must be 0 or 1; got dtype {values.dtype}.")
    labeled_mask = np.asarray((values >= 0).any(axis=1))
    invalid = (values != 0) & (values != 1) & labeled_mask[:, None]
    if invalid.any():
        row, column = np.argwhere(invalid)[0]
        raise InputError(
            "label matrix entries must be 0 or 1; "
            f"got {values[row, column]} in row {row}, column {column}."
        )
    class_names = class_names or [str(column) for column in range(values.shape[1])]
    return CleanLabels((values == 1).view(np.uint8), labeled_mask, class_names)


def clean_split_assignments(assignments: np.ndarray, labeled_mask: np.ndarray) -> np.ndarray:
    """Mark unlabeled nodes UNUSED, and require a train, val and test node in every split."""
    assignments = np.where(labeled_mask, assignments, UNUSED).astype(np.int8)
    for code, split_name in enumerate(SPLIT_NAMES):
        nonempty = (assignments == code).any(axis=1)
        if not nonempty.all():
            raise InputError(
                f"split {nonempty.argmin()} has no labeled {split_name} node. Provide such "
                "nodes, or set `split_fractions` to use random splits."
            )
    return assignments
