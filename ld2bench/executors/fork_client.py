"""The parent's connection to a fork server, which handles each request in a new process."""

import math
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from pydantic import TypeAdapter

from ld2bench.executors.base import ProgressCallback
from ld2bench.executors.monitor import ProcessMonitor, ProcessResult
from ld2bench.ipc.events import Event, ExitedEvent, StartedEvent
from ld2bench.ipc.requests import Request
from ld2bench.system.processes import (
    ALLOCATOR_ENVIRONMENT,
    CAN_FORK,
    get_thread_environment,
    kill_process_tree,
    start_watchdog,
)
from ld2bench.system.resources import LINUX

_POLL_INTERVAL_S = 0.02
_STARTUP_TIMEOUT_S = 1800  # covers imports from a slow disk and the first kernel compilation
_LOG_TAIL_BYTES = 8000
_MAX_LOG_BYTES = 1 << 24
_UNMEASURED_PHASES = ("setup", "save")
_EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Event)


def _build_environment(thread_count: int) -> dict[str, str]:
    # These override inherited values: Dask's nanny sets thread counts and allocator options.
    return {
        "DGLBACKEND": "pytorch",
        **os.environ,
        **ALLOCATOR_ENVIRONMENT,
        **get_thread_environment(thread_count),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",  # buffered output is lost if the trial crashes
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # else torch.cuda.is_available initializes CUDA
    }


class _OutputLog:
    """The output of a process, in an unnamed temporary file."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def limit_size(self) -> None:
        if os.fstat(self.file.fileno()).st_size > _MAX_LOG_BYTES:
            self.file.seek(0)  # the writer shares this offset
            self.file.truncate()
            with suppress(OSError):
                self.file.write(b"[Earlier output exceeded 16 MiB and was discarded.]\n")

    def read_content(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


class _ServerProcess:
    """A process of `ld2bench.trial.fork_server`, which is killed if this process exits."""

    def __init__(
        self, thread_count: int, modules: tuple[str, ...], log: _OutputLog, stdin: Any, stdout: Any
    ) -> None:
        self.log = log
        child_fd, parent_fd = os.pipe()
        self._parent_death_pipe = os.fdopen(parent_fd, "wb")
        environment = _build_environment(thread_count)
        command = [sys.executable, "-P", "-m", "ld2bench.trial.fork_server", str(child_fd)]
        self.process = subprocess.Popen(
            [*command, *modules],
            stderr=log.file,
            env=environment,
            pass_fds=[child_fd] if LINUX else [],
            stdin=stdin,
            stdout=stdout,
        )
        os.close(child_fd)
        self._watchdog = start_watchdog(self.process.pid, environment)

    def close(self) -> None:
        if self.process.poll() is None:
            kill_process_tree(self.process.pid)
        self._parent_death_pipe.close()
        self.process.wait()
        if self._watchdog:
            self._watchdog.communicate()


class _EventReader:
    """Parses the events in a pipe without blocking."""

    def __init__(self, stream: IO[bytes]) -> None:
        os.set_blocking(stream.fileno(), False)
        self._stream = stream
        self._pending = b""

    def iter_events(self) -> Iterator[Event]:
        while chunk := self._stream.read(1 << 20):
            *lines, self._pending = (self._pending + chunk).split(b"\n")
            for line in filter(None, lines):
                with suppress(ValueError):  # truncated when the trial was killed
                    yield _EVENT_ADAPTER.validate_json(line)


def _open_pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    read_fd, write_fd = os.pipe()
    return (
        stack.enter_context(os.fdopen(read_fd, "rb", buffering=0)),
        stack.enter_context(os.fdopen(write_fd, "wb")),
    )


class ForkServerClient:
    """Starts a fork server on demand. Several threads may send requests at once."""

    def __init__(self, thread_count: int, preloaded_modules: tuple[str, ...]) -> None:
        self._arguments = thread_count, preloaded_modules
        self._lock = threading.RLock()
        self._connection: tuple[_ServerProcess, socket.socket] | None = None

    def close(self) -> None:
        with self._lock:
            if self._connection:
                (server, client_socket), self._connection = self._connection, None
                server.close()
                client_socket.close()
                server.log.file.close()

    def send_request(
        self, request: Request, timeout_s: float, max_ram: int, on_progress: ProgressCallback
    ) -> ProcessResult:
        """Send `request`, and supervise its process until it exits."""
        with ExitStack() as stack:
            log = _OutputLog()
            stack.enter_context(log.file)
            request_reader, request_writer = _open_pipe(stack)
            event_reader, event_writer = _open_pipe(stack)
            if CAN_FORK:
                server = self._fork_process(request_reader, event_writer, log.file)
            else:
                server = _ServerProcess(*self._arguments, log, request_reader, event_writer)
                stack.callback(server.close)
            request_reader.close()
            event_writer.close()
            # A dead server is reported below, with its log.
            with suppress(OSError), request_writer:
                request_writer.write(request.model_dump_json().encode() + b"\n")
            events = _EventReader(event_reader)
            return _supervise_process(server, events, log, timeout_s, max_ram, on_progress)

    def _fork_process(self, *streams: IO[bytes]) -> _ServerProcess:
        """Ask the server for a process with the standard `streams`. Restart it if it has exited."""
        with self._lock:
            if not self._connection or self._connection[0].process.poll() is not None:
                self.close()
                client_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with server_socket:
                    server = _ServerProcess(
                        *self._arguments,
                        _OutputLog(),
                        stdin=server_socket,
                        stdout=subprocess.DEVNULL,
                    )
                self._connection = server, client_socket
            server, client_socket = self._connection
            with suppress(OSError):
                socket.send_fds(client_socket, [b"\0"], [stream.fileno() for stream in streams])
            return server


def _supervise_process(
    server: _ServerProcess,
    events: _EventReader,
    log: _OutputLog,
    timeout_s: float,
    max_ram: int,
    on_progress: ProgressCallback,
) -> ProcessResult:
    result, exit_code, has_started = ProcessResult(), None, False
    monitor = ProcessMonitor(server.process.pid, _STARTUP_TIMEOUT_S, math.inf)  # until the fork
    try:
        while exit_code is None:
            was_measured = result.phase not in _UNMEASURED_PHASES
            usage = monitor.enforce_limits(result)
            time.sleep(_POLL_INTERVAL_S)
            exit_code = server.process.poll()
            for event in events.iter_events():
                if isinstance(event, StartedEvent):
                    monitor, has_started = ProcessMonitor(event.pid, timeout_s, max_ram), True
                elif isinstance(event, ExitedEvent):
                    exit_code = event.exit_code
                else:
                    result.apply_event(event)
            # `usage` counts only if the phases before and after the reading are both measured.
            if was_measured and result.phase not in _UNMEASURED_PHASES:
                result.peak_ram = max(result.peak_ram, usage.peak)
                result.peak_anonymous = max(result.peak_anonymous, usage.anonymous)
            log.limit_size()
            on_progress(result.phase, result.epoch)
    finally:
        # Otherwise `monitor` has the server, whose child exits when the event pipe closes.
        if has_started:
            monitor.kill_processes()  # a canceled trial, or descendants that outlived the trial
    monitor.classify_exit(result, exit_code)
    with suppress(ValueError):  # another thread has closed the log of a dead server
        result.output = (log if has_started else server.log).read_content()
    if result.failure:
        tail = result.output[-_LOG_TAIL_BYTES:].decode(errors="replace")
        result.failure = result.failure.model_copy(update={"log": tail})
    return result
