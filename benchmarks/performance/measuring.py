"""Interleaved timing, output checks, and the table that a section returns."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

LD2BENCH = "ld2bench"  # the name of this project's implementation in a comparison

_MIN_ROUND_COUNT = 3  # a median of three tolerates one outlier
_MAX_ROUND_COUNT = 15
_TIME_BUDGET_S = 1.5
_SINGLE_RUN_THRESHOLD_S = 10


@dataclass
class ResultTable:
    """A section's measurements and targets. The field names are keys of performance.json."""

    title: str
    method: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    targets: list[dict[str, Any]] = field(default_factory=list)

    def add_row(self, row: dict[str, Any]) -> None:
        print(row, file=sys.stderr, flush=True)
        self.rows.append(row)

    def get_column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows]

    def add_min_target(self, label: str, measured: float, minimum: float, unit: str = "×") -> None:
        self._add_target(label, measured, f"≥ {minimum:g}{unit}", unit, measured >= minimum)

    def add_max_target(self, label: str, measured: float, maximum: float, unit: str) -> None:
        self._add_target(label, measured, f"≤ {maximum:g}{unit}", unit, measured <= maximum)

    def _add_target(self, label: str, measured: float, bound: str, unit: str, is_met: bool) -> None:
        self.targets.append(
            {
                "Work": label,
                "Target": bound,
                "Measured": f"{measured:.3g}{unit}",
                "Met": "yes" if is_met else "**no**",
            }
        )


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function` and its wall time in seconds."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def time_interleaved(
    functions: Mapping[str, Callable[[], Any]],
    check_outputs: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, float]:
    """Return the median seconds of `functions`, called round-robin after one warm-up round.

    `check_outputs` receives the outputs of the warm-up round. A warm-up call that takes more than
    10 seconds is the function's only sample, since its one-time costs are negligible.
    """
    warm_up = {name: time_call(function) for name, function in functions.items()}
    if check_outputs:
        check_outputs({name: result for name, (result, _) in warm_up.items()})
    single_samples = {
        name: seconds for name, (_, seconds) in warm_up.items() if seconds > _SINGLE_RUN_THRESHOLD_S
    }
    del warm_up
    samples: dict[str, list[float]] = {name: [] for name in functions if name not in single_samples}
    for round_count in range(1, _MAX_ROUND_COUNT + 1):
        for name, durations in samples.items():
            durations.append(time_call(functions[name])[1])
        if round_count >= _MIN_ROUND_COUNT and sum(map(sum, samples.values())) > _TIME_BUDGET_S:
            break
    medians = {name: statistics.median(durations) for name, durations in samples.items()}
    return single_samples | medians


def time_median(function: Callable[[], Any]) -> float:
    """Return the median seconds of one function, sampled as in `time_interleaved`."""
    return time_interleaved({LD2BENCH: function})[LD2BENCH]


def assert_outputs_agree(outputs: Mapping[str, Any], tolerance: float = 1e-4) -> None:
    """Check that every output is within the relative error `tolerance` of `outputs[LD2BENCH]`."""
    reference = torch.as_tensor(outputs[LD2BENCH])
    for name, output in outputs.items():
        error = float(torch.dist(reference, torch.as_tensor(output)) / reference.norm())
        if not error <= tolerance:
            raise AssertionError(
                f"The relative error of {name} must be at most {tolerance:g}; got {error:.2g}."
            )
