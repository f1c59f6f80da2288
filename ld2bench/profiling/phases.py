"""Wall-clock time and peak memory for each phase of a trial."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from ld2bench.profiling.gpu_memory import GpuMemoryMeasures, GpuMemoryProfiler
from ld2bench.system.resources import get_memory_usage, reset_peak_ram

PhaseCallback = Callable[[str, int], None]  # receives the phase name and the epoch

# An epoch on a GPU can be shorter than one sample of the memory.
_GPU_SAMPLING_INTERVAL_S = 0.1


@dataclass(frozen=True)
class RamMeasures:
    """The RAM fields of `Measures`."""

    peak_ram_bytes: int
    peak_anonymous_bytes: int
    baseline_ram_bytes: int
    phase_ram_bytes: dict[str, int]


@dataclass(frozen=True)
class MemoryProfile:
    ram: RamMeasures
    gpu: GpuMemoryMeasures
    notes: list[str]  # the reasons for missing values


class PhaseProfiler:
    """Accumulates time and peak memory by phase name. Memory is read outside the timed interval.

    On a GPU, phases are timed with CUDA events, which do not synchronize. Memory and progress are
    then sampled in the first epoch, and later at a fixed interval.

    Args:
        device: The device of the trial.
        on_progress: The function to call at the start of a sampled phase.
        get_excluded_seconds: The cumulative time of work that belongs to no phase.
    """

    def __init__(
        self,
        device: torch.device,
        on_progress: PhaseCallback,
        get_excluded_seconds: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self.gpu_profiler = GpuMemoryProfiler(device) if device.type == "cuda" else None
        self._elapsed_seconds: dict[str, float] = defaultdict(float)
        self._pending_intervals: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._sample_times: dict[str, float] = {}
        self._on_progress = on_progress
        self._get_excluded_seconds = get_excluded_seconds
        self._process = psutil.Process()
        self._phase_ram_bytes: dict[str, int] = {}
        self._baseline_ram_bytes, self._peak_anonymous_bytes, _ = get_memory_usage(self._process)

    def get_elapsed_seconds(self, name: str) -> float:
        """Return the time of the phase `name`, after waiting for the GPU to finish that phase."""
        for start, end in self._pending_intervals.pop(name, []):
            end.synchronize()
            self._elapsed_seconds[name] += start.elapsed_time(end) / 1000
        return max(self._elapsed_seconds[name], 0.0)

    def read_clock(self) -> float:
        """Return a monotonic time in seconds, after all queued GPU work has finished."""
        if self.gpu_profiler:
            torch.cuda.synchronize(self.gpu_profiler.device)
        return time.perf_counter() - self._get_excluded_seconds()

    @contextmanager
    def measure_phase(self, name: str, epoch: int = 0) -> Iterator[None]:
        """Add the time and peak memory of the `with` block to the phase `name`."""
        is_sampled = self._should_sample(name, epoch)
        if is_sampled:
            reset_peak_ram()  # before `on_progress`, after which the parent attributes the peaks
            self._on_progress(name, epoch)
        try:
            with self._measure_time(name):
                yield
        except BaseException:
            if not is_sampled:
                self._on_progress(name, epoch)  # the parent names the phase of a failure
            raise
        if is_sampled:
            self._sample_memory(name)

    def _should_sample(self, name: str, epoch: int) -> bool:
        now = time.perf_counter()
        if (
            self.gpu_profiler
            and epoch > 1
            and now < self._sample_times[name] + _GPU_SAMPLING_INTERVAL_S
        ):
            return False
        self._sample_times[name] = now
        return True

    @contextmanager
    def _measure_time(self, name: str) -> Iterator[None]:
        if self.gpu_profiler is None:
            start_time = self.read_clock()
            yield
            self._elapsed_seconds[name] += self.read_clock() - start_time
            return
        excluded_seconds = self._get_excluded_seconds()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        yield
        end.record()
        self._pending_intervals[name].append((start, end))
        self._elapsed_seconds[name] -= self._get_excluded_seconds() - excluded_seconds

    def _sample_memory(self, name: str) -> None:
        _, anonymous_bytes, peak_bytes = get_memory_usage(self._process)
        self._phase_ram_bytes[name] = max(peak_bytes, self._phase_ram_bytes.get(name, 0))
        self._peak_anonymous_bytes = max(anonymous_bytes, self._peak_anonymous_bytes)
        if self.gpu_profiler:
            self.gpu_profiler.sample_process_memory()

    def get_memory_profile(self) -> MemoryProfile:
        ram = RamMeasures(
            peak_ram_bytes=max(self._phase_ram_bytes.values()),
            peak_anonymous_bytes=self._peak_anonymous_bytes,
            baseline_ram_bytes=self._baseline_ram_bytes,
            phase_ram_bytes=dict(self._phase_ram_bytes),
        )
        if self.gpu_profiler is None:
            return MemoryProfile(ram, GpuMemoryMeasures(), notes=[])
        return MemoryProfile(ram, self.gpu_profiler.get_measures(), self.gpu_profiler.get_notes())
