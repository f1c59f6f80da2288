"""Grouping, splitting and mapping of collections."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any


def ensure_list(value: Any) -> list:
    """Return the items of a list or tuple, or a list that holds any other `value`."""
    return list(value) if isinstance(value, list | tuple) else [value]


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group `items` by `key`, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def split_evenly[T](items: Sequence[T], chunk_count: int) -> list[Sequence[T]]:
    """Split `items` into `chunk_count` consecutive chunks of nearly equal length."""
    if not chunk_count:
        return []
    bounds = [math.ceil(len(items) * index / chunk_count) for index in range(chunk_count + 1)]
    return [items[start:end] for start, end in pairwise(bounds)]


def iter_row_slices(matrix: Any, block_bytes: int = 1 << 25) -> Iterator[slice]:
    """Yield slices of the rows of `matrix` that each take at most `block_bytes` as float32."""
    row_count, column_count = matrix.shape
    step = max(1, block_bytes // (4 * max(column_count, 1)))
    return (slice(start, start + step) for start in range(0, row_count, step))


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to every leaf of nested dicts, lists, tuples and named tuples."""
    if isinstance(value, dict):
        return {key: map_nested(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        constructor = getattr(value, "_make", type(value))
        return constructor(map_nested(function, item) for item in value)
    return function(value)
