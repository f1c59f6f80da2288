"""The pruning rule, which a trial applies and its search reconstructs from the record."""

import math
from collections.abc import Mapping


def get_pruning_threshold(thresholds: Mapping[int, float], step_count: int) -> float:
    """Return the minimum best validation score after `step_count` optimizer steps."""
    reached_counts = [count for count in thresholds if count <= step_count]
    return thresholds[max(reached_counts)] if reached_counts else -math.inf
