"""`--jobs`: run several trials at once on this host, within its cores and memory."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import cached_property

from ld2bench.executors.base import MemoryLimits, ProgressCallback
from ld2bench.executors.local import LocalExecutor, Slot, get_default_ram_limit
from ld2bench.ipc.requests import ResourceLimits, TrialRequest
from ld2bench.records import Record
from ld2bench.system.resources import get_cpu_count

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.05
_MAX_DEFAULT_JOBS_PER_GPU = 4
_MIN_RAM_RESERVATION = 1 << 30
_GPU_CONTEXT_BYTES = 1 << 30  # reserved for each process, in addition to its estimate
_ESTIMATE_MARGIN = 1.3


@dataclass(frozen=True)
class _Task:
    """A trial, and the resources that it reserves while it runs."""

    job: TrialRequest
    thread_count: int
    ram_bytes: int
    gpu_bytes: int
    is_exclusive: bool  # no other trial may run at the same time
    on_progress: ProgressCallback | None = None
    device: str = ""


class ConcurrentExecutor:
    """Runs up to `job_count` trials at once; with None, as many as cores and memory allow.

    A trial is killed above its RAM reservation. One that runs out of memory or time runs again
    alone, so that no status depends on `job_count`.
    """

    def __init__(self, local_executor: LocalExecutor, job_count: int | None) -> None:
        self._local_executor = local_executor
        self._job_count = job_count

    @property
    def limits(self) -> ResourceLimits:
        return self._local_executor.limits

    @property
    def is_sequential(self) -> bool:
        return self._job_count == 1

    @cached_property
    def capacity(self) -> int:
        if self._job_count:
            return self._job_count
        job_count = max(1, get_cpu_count() // (self.limits.threads or 1))
        if self._devices == ["cpu"]:
            return job_count
        return min(job_count, _MAX_DEFAULT_JOBS_PER_GPU * len(self._devices))

    def get_memory_limits(self, on_gpu: bool) -> MemoryLimits:
        return self._local_executor.get_memory_limits(on_gpu)

    @cached_property
    def _devices(self) -> list[str]:
        """The device that `limits` names, or every visible GPU if it names no index."""
        response = self._local_executor.environment_response
        if response.gpu_id is None or ":" in self.limits.device:
            return [response.environment.device]
        return [f"cuda:{index}" for index in range(response.gpu_count)]

    def run_all(
        self,
        jobs: Iterator[TrialRequest | None],
        on_start: Callable[[TrialRequest], ProgressCallback],
    ) -> Generator[tuple[TrialRequest, Record], None, None]:
        if self.capacity == 1:
            yield from self._local_executor.run_all(jobs, on_start)
            return
        ram_budget = get_default_ram_limit()
        running: dict[Future[Record], _Task] = {}
        waiting: list[_Task] = []
        canceled, has_more_jobs = threading.Event(), True
        with ThreadPoolExecutor(self.capacity) as pool:
            try:
                while has_more_jobs or waiting or running:
                    if has_more_jobs and not waiting and len(running) < self.capacity:
                        try:
                            if job := next(jobs):
                                waiting.append(self._create_task(job, ram_budget))
                        except StopIteration:
                            has_more_jobs = False
                    tasks = list(running.values())
                    if waiting and (device := self._select_device(waiting[0], tasks, ram_budget)):
                        task = waiting.pop(0)
                        on_progress = task.on_progress or on_start(task.job)
                        task = replace(task, device=device, on_progress=on_progress)
                        running[pool.submit(self._run_task, task, ram_budget, canceled)] = task
                        continue
                    for future in wait(running, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                        task, record = running.pop(future), future.result()
                        if record.status in ("oom", "timeout") and not task.is_exclusive:
                            message = "%s ended with %s beside other trials, and runs again alone."
                            logger.info(message, task.job.label, record.status)
                            waiting.append(replace(task, is_exclusive=True))
                        else:
                            yield task.job, record
            finally:
                canceled.set()

    def _create_task(self, job: TrialRequest, ram_budget: int) -> _Task:
        executor = self._local_executor
        thread_count = executor.get_thread_count(job)
        if not job.search and not self.limits.threads:
            thread_count = max(1, thread_count // self.capacity)
        ram_bytes = max(ram_budget // self.capacity, _MIN_RAM_RESERVATION)
        gpu_bytes = _GPU_CONTEXT_BYTES
        if estimate := executor.get_required_estimate(job):
            ram_bytes = max(ram_bytes, int(_ESTIMATE_MARGIN * estimate.ram_bytes))
            gpu_bytes += int(_ESTIMATE_MARGIN * (estimate.gpu_bytes or 0))
        ram_bytes = min(ram_bytes, self.limits.max_ram_bytes or ram_bytes)
        return _Task(job, thread_count, ram_bytes, gpu_bytes, is_exclusive=ram_bytes >= ram_budget)

    def _select_device(self, task: _Task, running: list[_Task], ram_budget: int) -> str | None:
        """Return the least used device that has room for `task`, or None if it must wait."""
        tasks = [task, *running]
        thread_budget = max(get_cpu_count(), self.capacity * (self.limits.threads or 1))
        if running and (
            len(tasks) > self.capacity
            or any(other.is_exclusive for other in tasks)
            or sum(other.thread_count for other in tasks) > thread_budget
            or sum(other.ram_bytes for other in tasks) > ram_budget
        ):
            return None
        reservations = {
            device: [other.gpu_bytes for other in running if other.device == device]
            for device in self._devices
        }
        for device in sorted(reservations, key=lambda device: len(reservations[device])):
            free_bytes = self._local_executor.probe_device(device).free_gpu_bytes
            reserved_bytes = sum(reservations[device])
            if not (free_bytes and reserved_bytes) or reserved_bytes + task.gpu_bytes <= free_bytes:
                return device
        return None

    def _run_task(self, task: _Task, ram_budget: int, canceled: threading.Event) -> Record:
        def on_progress(phase: str, epoch: int) -> None:
            if canceled.is_set():
                raise CancelledError
            assert task.on_progress
            task.on_progress(phase, epoch)

        slot = Slot(
            device=task.device,
            thread_count=task.thread_count,
            max_ram_bytes=self.limits.max_ram_bytes or ram_budget,
            reserved_ram_bytes=None if task.is_exclusive else task.ram_bytes,
            is_shared=self.capacity > len(self._devices),
        )
        return self._local_executor.run(task.job, on_progress, slot)
