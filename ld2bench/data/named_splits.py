"""Recognition of a user's split by the names and values of columns and arrays."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ld2bench.data.splits import SPLIT_NAMES, TEST, TRAIN, UNUSED, VAL, assign_splits_from_masks
from ld2bench.errors import InputError

SPLIT_CODES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
    **dict.fromkeys(["unused", "unlabelled", "unlabeled"], UNUSED),
}
SPLIT_VALUE_ERROR = (
    "is not train, val or test. To split by a number or a date, set `split_by`; to use another "
    "column, set `split` or `ignore` under [columns]."
)
_AFFIX = "masks?|idxs?|index|indexes|indices|inds?|ids?|nids?|nodes|set|splits?"
_SUBSET_PATTERN = re.compile(
    rf"(?P<prefix>((is|in|{_AFFIX})_?)*)(?P<subset>train(ing)?|val(id(ation)?)?|dev|test(ing)?)"
    rf"(?P<suffix>(_?({_AFFIX}))*)_?(?P<number>\d*)"
)


class SubsetName(NamedTuple):
    """A name such as `train_mask`, `idx_val` or `test_mask_3`."""

    code: int
    number: int  # of the split, or 0
    is_explicit: bool  # unlike `train` or `is_valid`, which may name features


def parse_subset_name(name: str) -> SubsetName | None:
    match = _SUBSET_PATTERN.fullmatch(re.sub(r"[\W_]+", "_", name.strip().casefold()))
    if not match:
        return None
    is_explicit = bool(re.search("mask|idx|ind|split", match["prefix"] + match["suffix"]))
    is_explicit |= (match["prefix"], match["subset"]) == ("is_", "train")
    return SubsetName(SPLIT_CODES[match["subset"]], int(match["number"] or 0), is_explicit)


def find_subset_names(names: Iterable[str]) -> dict[str, SubsetName]:
    """Return those of `names` that denote the train, val and test nodes of a split."""
    subsets = {name: subset for name in names if (subset := parse_subset_name(name))}
    explicit_codes = {subset.code for subset in subsets.values() if subset.is_explicit}
    codes = {subset.code for subset in subsets.values()}
    if not explicit_codes and (TRAIN not in codes or len(codes) == 1):
        return {}
    return {
        name: subset
        for name, subset in subsets.items()
        if subset.is_explicit or subset.code not in explicit_codes
    }


def assign_named_splits(subsets: Mapping[str, Any], node_count: int) -> np.ndarray:
    """Convert masks or index arrays, keyed by the results of `find_subset_names`, to assignments.

    The result has shape (splits, nodes). A subset that is given twice must be equal both times.
    """
    names_by_split: dict[int, dict[int, list[str]]] = {}
    for name, subset in find_subset_names(subsets).items():
        names_by_split.setdefault(subset.number, {}).setdefault(subset.code, []).append(name)
    assignments = []
    for _, names_by_code in sorted(names_by_split.items()):
        for code in (TRAIN, TEST):
            if code not in names_by_code:
                raise InputError(
                    f"the split in {', '.join(subsets)} has no {SPLIT_NAMES[code]} nodes. Add "
                    "them or, for random splits, list the others under `ignore` in [columns]."
                )
        first, last = (
            assign_splits_from_masks(
                [
                    subsets[names_by_code[code][index]] if code in names_by_code else []
                    for code in (TRAIN, VAL, TEST)
                ],
                node_count,
            )
            for index in (0, -1)
        )
        if not np.array_equal(first, last):
            raise make_ambiguous_split_error(subsets)
        assignments.append(first)
    return np.concatenate(assignments)


def make_ambiguous_split_error(names: Iterable[str]) -> InputError:
    return InputError(
        f"{', '.join(map(repr, names))} define different splits. Name one as `split` under "
        "[columns], or list the others under `ignore`."
    )
