"""A deterministic estimate of the time that fusion saves, so that no decision depends on a clock.

The unit is the CPU time of gathering and scattering one message element, about a nanosecond.
"""

import torch

# Smaller operations run as written. This is also the fixed cost of one fused operation.
MIN_ELEMENT_COUNT = 1 << 17
INTERCEPTION_COST = 2_000  # for each torch call under the mode
SORTING_COST = 16  # for each edge of a new edge list; the sort always runs on the CPU
_ACCELERATOR_SPEEDUP = 50


def estimate_saving(element_count: int, device: torch.device) -> int:
    """Return the time saved by not materializing `element_count` elements on `device`."""
    speedup = 1 if device.type == "cpu" else _ACCELERATOR_SPEEDUP
    return element_count // speedup - MIN_ELEMENT_COUNT
