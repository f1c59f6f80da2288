"""Split assignments: int8 arrays that hold UNUSED, TRAIN, VAL or TEST for every node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ld2bench.errors import InputError

UNUSED, TRAIN, VAL, TEST = -1, 0, 1, 2
SPLIT_NAMES = ("train", "val", "test")
DEFAULT_FRACTIONS = (0.5, 0.25, 0.25)
# Round-robin assignment gives a 50/25/25 split, exact to within one node in each class.
SPLIT_PATTERN = np.array([TRAIN, VAL, TEST, TRAIN], np.int8)


def assign_stratified_splits(
    labels: np.ndarray,
    labeled_mask: np.ndarray,
    rng: np.random.Generator,
    fractions: Sequence[float] | None = None,
) -> np.ndarray:
    """Draw an assignment of shape (nodes,), stratified by class or by rarest label.

    `fractions` are those of train, val and optionally test. None means 50/25/25.
    """
    if labels.ndim == 2:
        labels = labels[:, np.argsort(labels.sum(axis=0), kind="stable")].argmax(axis=1)
    nodes = rng.permutation(np.flatnonzero(labeled_mask))
    strata = labels[nodes].astype(np.uint16)  # NumPy uses radix sort for 16-bit keys
    assignment = np.full(len(labels), UNUSED, np.int8)
    if fractions is None:
        pattern = SPLIT_PATTERN[np.arange(len(nodes)) % len(SPLIT_PATTERN)]
    else:
        pattern = _interleave_codes(len(nodes), fractions)
    assignment[nodes[np.argsort(strata, kind="stable")]] = pattern
    return assignment


def _interleave_codes(node_count: int, fractions: Sequence[float]) -> np.ndarray:
    """Return split codes in the given `fractions`, each spread evenly and used at least once."""
    boundaries = np.minimum(np.rint(np.cumsum(fractions) * node_count), node_count).astype(int)
    counts = np.diff([0, *boundaries, node_count])  # the last count is of unused nodes
    for code in np.flatnonzero(counts[:-1] == 0):
        if counts.max() > 1 or counts[-1]:
            counts[-1 if counts[-1] else counts.argmax()] -= 1
            counts[code] = 1
    codes = np.repeat(np.array([*range(len(fractions)), UNUSED], np.int8), counts)
    positions = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    return codes[positions.argsort(kind="stable")]


def find_split_thresholds(values: np.ndarray, fractions: Sequence[float]) -> list[float]:
    """Return the `values` at which val, test and the unused nodes start, closest to `fractions`.

    Equal values are never separated.
    """
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(unique_values) < len(SPLIT_NAMES):
        raise InputError(
            "split_by must have at least 3 distinct values among the labeled nodes; "
            f"got {len(unique_values)}."
        )
    fractions_below = np.concatenate([[0], counts.cumsum()]) / counts.sum()
    thresholds, index = [], 0
    for code, fraction in enumerate(np.cumsum(fractions)):
        closest_index = np.abs(fractions_below - fraction).argmin()
        index = min(max(closest_index, index + 1), len(unique_values) - TEST + code)
        thresholds.append(float(unique_values[index]) if index < len(unique_values) else np.inf)
    return thresholds


def assign_splits_by_value(values: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Assign train below the first threshold, then val, then test. NaN is unused."""
    codes = np.searchsorted(thresholds, values, side="right")
    return np.where((codes > TEST) | np.isnan(values), UNUSED, codes).astype(np.int8)


def _is_mask(subset: np.ndarray, node_count: int) -> bool:
    """Return whether `subset` is boolean, or has a 0 or a 1 for every node."""
    if subset.dtype == bool:
        return True
    return node_count in subset.shape and bool(((subset == 0) | (subset == 1)).all())


def assign_splits_from_indices(splits: Sequence[Sequence[Any]], node_count: int) -> np.ndarray:
    """Convert (train, val, test) triples of indices or masks to shape (splits, nodes)."""
    assignments = np.full((len(splits), node_count), UNUSED, np.int8)
    for split_index, subsets in enumerate(splits):
        for code, subset in enumerate(map(np.asarray, subsets)):
            subject = f"the {SPLIT_NAMES[code]} set of split {split_index}"
            if _is_mask(subset, node_count):
                subset = subset.astype(bool)
                if subset.shape != (node_count,):
                    raise InputError(
                        f"{subject} must be a mask of shape ({node_count},); got {subset.shape}."
                    )
            elif subset.dtype.kind not in "iuf" or (subset % 1 != 0).any():
                raise InputError(
                    f"{subject} must be a mask or integer node indices; got dtype {subset.dtype}."
                )
            elif subset.size and not 0 <= subset.min() <= subset.max() < node_count:
                raise InputError(
                    f"{subject} must have node indices between 0 and {node_count - 1}; "
                    f"got {subset.min()} to {subset.max()}."
                )
            else:
                subset = subset.astype(np.int64)
            if overlap_count := np.count_nonzero(assignments[split_index, subset] != UNUSED):
                raise InputError(
                    f"{subject} must be disjoint from the other sets; "
                    f"got an overlap of size {overlap_count:,}."
                )
            assignments[split_index, subset] = code
    return assignments


def assign_splits_from_masks(masks: Sequence[Any], node_count: int) -> np.ndarray:
    """Convert train, val and test masks or index arrays to assignments of shape (splits, nodes).

    A mask has shape (nodes,), (splits, nodes) or (nodes, splits). An index array has shape
    (count,), (count, 1) or (splits, count).
    """
    matrices = []
    for matrix in map(np.atleast_2d, masks):
        is_mask = _is_mask(matrix, node_count)
        is_transposed = matrix.shape[1] != node_count if is_mask else matrix.shape[1] == 1
        matrices.append(matrix.T if is_transposed and matrix.size else matrix)
    split_count = max(map(len, matrices))  # some sources have one test mask for all splits
    if any(len(matrix) not in (1, split_count) for matrix in matrices):
        shapes = ", ".join(str(np.shape(mask)) for mask in masks)
        raise InputError(f"train, val and test must have equal split counts; got shapes {shapes}.")
    splits = [[matrix[index % len(matrix)] for matrix in matrices] for index in range(split_count)]
    return assign_splits_from_indices(splits, node_count)
