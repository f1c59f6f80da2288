"""Enforce a request's time and RAM limits from outside its process, and classify its exit."""

import signal
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from ld2bench.ipc.events import DependenciesEvent, Event, FailureEvent, PhaseEvent, ResponseEvent
from ld2bench.records import Failure, History, Status
from ld2bench.system.processes import kill_process_tree
from ld2bench.system.resources import MemoryUsage, get_memory_usage, get_oom_kill_count
from ld2bench.utils.units import format_bytes, format_duration

OOM_KILLER_MESSAGE = "the kernel's OOM killer terminated the process"
_CHILD_SCAN_INTERVAL_S = 0.25  # listing a process's children takes milliseconds
_OOM_KILL_WINDOW_S = 10  # a large process can take this long to exit after an OOM kill
_CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP")
_MAX_MESSAGE_LENGTH = 2000


@dataclass
class ProcessResult:
    """The outcome of a request, and the memory peaks that the parent observed."""

    status: Status = "ok"
    response: Any = None
    failure: Failure | None = None
    invalid_input: bool = False
    phase: str = "setup"
    epoch: int = 0
    peak_ram: int = 0
    peak_anonymous: int = 0
    dependencies: dict[str, str] = field(default_factory=dict)
    history: History = field(default_factory=History)  # of a failed trial
    output: bytes = b""

    def apply_event(self, event: Event) -> None:
        match event:
            case PhaseEvent():
                self.phase, self.epoch = event.phase, event.epoch
            case DependenciesEvent():
                self.dependencies = event.dependencies
            case ResponseEvent():
                self.status, self.failure, self.response = "ok", None, event.response
            case FailureEvent():
                self.invalid_input, self.history = event.invalid_input, event.history
                status: Status = "oom" if event.out_of_memory else "error"
                external = event.external and not event.out_of_memory
                self.set_failure(status, event.message, external, event.traceback)

    def set_failure(
        self, status: Status, message: str, external: bool = False, traceback: str = ""
    ) -> None:
        """Record a failure, unless a response or an earlier failure is present."""
        if self.response is None and self.failure is None:
            self.status = status
            self.failure = Failure(
                phase=self.phase,
                message=message[:_MAX_MESSAGE_LENGTH],
                traceback=traceback,
                external=external,
            )


class ProcessMonitor:
    """Applies a timeout and a RAM limit to a process and its descendants."""

    def __init__(self, pid: int, timeout_s: float, max_ram: float) -> None:
        self.pid, self.timeout_s, self.max_ram = pid, timeout_s, max_ram
        self.start_time = self.last_scan_time = time.monotonic()
        self.children: list[psutil.Process] = []
        window = int(_OOM_KILL_WINDOW_S / _CHILD_SCAN_INTERVAL_S)
        self.oom_kill_counts = deque([get_oom_kill_count()], window)

    def _measure_memory(self) -> MemoryUsage:
        try:
            process = psutil.Process(self.pid)
            if time.monotonic() - self.last_scan_time > _CHILD_SCAN_INTERVAL_S:
                self.children = process.children(recursive=True)
                self.last_scan_time = time.monotonic()
                self.oom_kill_counts.append(get_oom_kill_count())
            resident, anonymous, peak = get_memory_usage(process)
        except psutil.Error:
            return MemoryUsage(0, 0, 0)
        for child in self.children:
            with suppress(psutil.Error):
                private_bytes = child.memory_full_info().uss
                resident += private_bytes
                anonymous += private_bytes
        return MemoryUsage(resident, anonymous, max(peak, resident))

    def enforce_limits(self, result: ProcessResult) -> MemoryUsage:
        """Return the current memory usage. Above a limit, kill the process and fail `result`."""
        usage = self._measure_memory()
        if usage.anonymous > self.max_ram:
            used, limit = format_bytes(usage.anonymous), format_bytes(self.max_ram)
            result.set_failure("oom", f"anonymous memory reached {used}, above max_ram ({limit})")
            self.kill_processes()
        elif time.monotonic() - self.start_time > self.timeout_s:
            limit = format_duration(self.timeout_s)
            result.set_failure("timeout", f"the run time exceeded timeout ({limit})")
            self.kill_processes()
        return usage

    def kill_processes(self) -> None:
        kill_process_tree(self.pid)
        for child in self.children:  # orphans that left the process group
            with suppress(psutil.Error):
                child.kill()

    def classify_exit(self, result: ProcessResult, exit_code: int) -> None:
        """Fail `result` according to `exit_code`, if the process sent no response or failure."""
        if exit_code >= 0:
            result.set_failure("error", f"the process exited with status {exit_code}")
        elif exit_code == -signal.SIGKILL and get_oom_kill_count() > self.oom_kill_counts[0]:
            result.set_failure("oom", OOM_KILLER_MESSAGE)
        else:
            number = -exit_code
            crashed = any(number == getattr(signal, name) for name in _CRASH_SIGNALS)
            message = f"the process was terminated by signal {number} ({signal.strsignal(number)})"
            result.set_failure("killed", message, external=not crashed)
