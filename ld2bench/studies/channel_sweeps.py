"""Sweeps of one propagation setting over combinations of LD²'s channels."""

import logging
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from ld2bench.data.dataset import Dataset
from ld2bench.studies.base import SweepValues, Variant
from ld2bench.utils.iterables import ensure_list

logger = logging.getLogger(__name__)

DEFAULT_CHANNELS = "spectral,identity,two_hop,high_pass"
# Repeats the names in ld2/channels.py, which imports torch.
_FILTERS = ("two_hop", "high_pass", "low_pass", "low_pass_no_loops")

# As in `run`, a comma-separated string is one combination of channels. A list holds several.
ChannelCombinations = Annotated[SweepValues[str], BeforeValidator(ensure_list)]


def override_all_filters(setting: str, value: Any) -> dict[str, Any]:
    """Return settings that set `setting` to `value` and clear its per-filter overrides."""
    return {setting: value} | {f"{name}_{setting}": None for name in _FILTERS}


def _has_filter(combination: str) -> bool:
    return any(name in combination for name in _FILTERS)


def iter_channel_variants(
    combinations: Sequence[str], dataset: Dataset, setting: str, values: Sequence[float]
) -> Iterator[Variant]:
    """Yield a variant for every combination of channels and every value of `setting`."""
    for combination in dict.fromkeys("".join(text.split()) for text in combinations):
        series = "all four" if combination == DEFAULT_CHANNELS else combination.replace(",", "+")
        if dataset.info.inductive and "spectral" in combination:
            logger.info(
                "Skipping %s on %s: inductive datasets do not support spectral channels.",
                series,
                dataset.info.name,
            )
            continue
        for value in values:
            # Without a filter, `setting` has no effect, so all points reuse the same trials.
            effective_value = value if _has_filter(combination) else values[0]
            settings = {"channels": combination} | override_all_filters(setting, effective_value)
            yield Variant(series, value, settings)


def build_channel_notes(combinations: Sequence[str], setting: str) -> list[str]:
    """Return the table notes for a sweep of `setting` over `combinations`."""
    notes = []
    if DEFAULT_CHANNELS in combinations:
        notes.append(f"All four: {DEFAULT_CHANNELS.replace(',', '+')}.")
    if not all(map(_has_filter, combinations)):
        notes.append(
            f"Neither spectral nor identity depends on {setting}, so a row of those alone is flat."
        )
    notes.append("Choose settings on the validation scores.")
    return notes
