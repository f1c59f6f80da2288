"""Detection of node data that only renames the labels."""

import math
from collections.abc import Callable

import numpy as np

from ld2bench.data.splits import TRAIN

# The accepted probability that any column of a dataset matches the labels by chance.
_FALSE_POSITIVE_RATE = 0.01
# Most columns differ from the labels within this many nodes, so the others are never read.
_PROBE_NODE_COUNT = 256


class LabelCopyDetector:
    """Compares columns with the labels of the training nodes."""

    def __init__(
        self, labels: np.ndarray, split_assignments: np.ndarray | None, column_count: int
    ) -> None:
        is_training = (labels.reshape(len(labels), -1) >= 0).any(axis=1)
        if split_assignments is not None:
            is_training &= (split_assignments == TRAIN).any(axis=0)
        nodes = np.flatnonzero(is_training)
        # The probe starts with one node of every class, so a copy is never constant on it.
        if labels.ndim == 2 and len(nodes):
            first_indices = np.union1d(labels[nodes].argmax(axis=0), labels[nodes].argmin(axis=0))
        else:
            first_indices = np.unique(labels[nodes], return_index=True)[1]
        self._nodes = np.concatenate([nodes[first_indices], np.delete(nodes, first_indices)])
        self._probe_count = len(first_indices) + _PROBE_NODE_COUNT
        self._labels = labels[self._nodes]
        self._max_log_chance = math.log(_FALSE_POSITIVE_RATE / max(column_count, 1))

    def is_copy(self, get_values: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Return whether a column renames the classes, or indicates one of them.

        `get_values` maps node indices to the column's numbers, with NaN for a missing value.
        """
        if not self._match_labels(get_values(self._nodes[: self._probe_count]), is_probe=True):
            return False
        return self._match_labels(get_values(self._nodes), is_probe=False)

    def _match_labels(self, values: np.ndarray, is_probe: bool) -> bool:
        labels = self._labels[: len(values)]
        is_present = values == values  # False for NaN
        # A missing value may stand for a class, or the copy may be incomplete.
        selections = [slice(None)] if is_present.all() else [slice(None), is_present]
        for selection in selections:
            codes = np.unique(values[selection], return_inverse=True)[1]
            if not len(codes) or codes.max() == 0:
                if is_probe and selection is is_present:
                    return True
                continue
            is_conclusive = is_probe or _compute_log_chance(codes) < self._max_log_chance
            if is_conclusive and _renames_labels(codes, labels[selection]):
                return True
        return False


def _renames_labels(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `codes` map one-to-one to the classes, or to the indicator of one class."""
    if labels.ndim == 2:
        matches = (labels == 1) == (codes == 1)[:, None]
        return bool(codes.max() == 1 and (matches.all(axis=0) | ~matches.any(axis=0)).any())
    class_by_code = np.empty(codes.max() + 1, labels.dtype)
    class_by_code[codes] = labels
    if codes.max() == 1:
        return any(
            np.array_equal(codes == code, labels == label)
            for code, label in enumerate(class_by_code)
        )
    is_injective = len(np.unique(class_by_code)) == len(class_by_code)
    return is_injective and np.array_equal(class_by_code[codes], labels)


def _compute_log_chance(codes: np.ndarray) -> float:
    """Return the log probability that a shuffle of `codes` partitions the nodes as they do."""
    sizes, size_counts = np.unique(np.bincount(codes), return_counts=True)
    log_count = sum(
        count * math.lgamma(size + 1) + math.lgamma(count + 1)
        for size, count in zip(sizes.tolist(), size_counts.tolist(), strict=True)
    )
    return log_count - math.lgamma(len(codes) + 1)
