"""Comparison of column names, categories and class names across spellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

_ZERO_FRACTION_PATTERN = re.compile(r"^([+-]?\d+)[.,]0+$")


def fold_text(text: str) -> str:
    """Normalize the Unicode form, surrounding whitespace and case of `text` for comparison."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def fold_value(text: str) -> str:
    """Apply `fold_text` to a cell value, and strip trailing periods."""
    return fold_text(text).rstrip(".")


def normalize_name(text: str) -> str:
    """Apply `fold_value`, and replace "12.0", as saved from a float column, with "12"."""
    return _ZERO_FRACTION_PATTERN.sub(r"\1", fold_value(text))


def match_names(
    names: Sequence[str], known_names: Sequence[str], is_exact: bool = False
) -> np.ndarray:
    """Return the index in `known_names` of each of `names`, or -1.

    Unless `is_exact`, a name also matches the only known name with the same `normalize_name`.
    """
    exact_indices = {name: index for index, name in enumerate(known_names)}
    indices = np.array([exact_indices.get(name, -1) for name in names], np.int64)
    if not is_exact:
        keys = list(map(normalize_name, known_names))
        key_counts = Counter(keys)
        key_indices = {key: index for index, key in enumerate(keys) if key and key_counts[key] == 1}
        for position in np.flatnonzero(indices < 0).tolist():
            indices[position] = key_indices.get(normalize_name(names[position]), -1)
    return indices


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Quote the first `max_count` of `names`, and count the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(repr(name[:60]) for name in names[:max_count]) + suffix
