"""The interface of an executor."""

from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Protocol

from ld2bench.ipc.requests import ResourceLimits, TrialRequest
from ld2bench.records import Record

# Called with the phase and the epoch many times a second. An exception cancels the trial.
ProgressCallback = Callable[[str, int], None]


def ignore_progress(phase: str, epoch: int) -> None:
    pass


class MemoryLimits(NamedTuple):
    """The memory that a trial may use. None means that the amount is unknown."""

    ram_bytes: int | None
    gpu_bytes: int | None


class Executor(Protocol):
    @property
    def limits(self) -> ResourceLimits:
        """The limits as the user gave them."""

    @property
    def is_sequential(self) -> bool:
        """False if trials may share a device, so that their costs are not measured."""

    def get_memory_limits(self, on_gpu: bool) -> MemoryLimits:
        """Return the memory of a trial that starts now. The GPU is queried only if `on_gpu`."""

    @property
    def capacity(self) -> int:
        """The number of trials that run concurrently."""

    def run_all(
        self,
        jobs: Iterator[TrialRequest | None],
        on_start: Callable[[TrialRequest], ProgressCallback],
        /,
    ) -> Generator[tuple[TrialRequest, Record], None, None]:
        """Yield records in order of completion. A None in `jobs` means that no job is ready."""
