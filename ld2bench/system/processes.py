"""Process lifetime: parent-death signals, killing process trees, and allocator settings."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from ld2bench.system.resources import LINUX

if sys.platform == "linux":
    import fcntl

# On macOS, a forked child can crash in system libraries that its parent has used.
CAN_FORK = LINUX

# Page faults can cost as much as a training step's arithmetic. These settings give large tensors
# huge pages, and make glibc retain up to 256 MiB of freed memory for the next step.
ALLOCATOR_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def get_thread_environment(thread_count: int) -> dict[str, str]:
    """Return the variables that size the thread pools of libraries that are not yet loaded."""
    return {
        f"{pool}_NUM_THREADS": str(thread_count) for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")
    }


def set_parent_death_signal(parent_death_fd: int) -> None:
    """Start a process group that the kernel kills when the parent exits.

    `parent_death_fd` is the read end of a pipe whose write end only the parent holds. The kernel
    sends SIGKILL when it closes, which also works while native code holds the GIL. On systems
    other than Linux, the parent calls `start_watchdog` instead.
    """
    if os.name == "posix":
        os.setpgid(0, 0)
    if LINUX:
        fcntl.fcntl(parent_death_fd, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent_death_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_death_fd, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            os.read(parent_death_fd, 1)  # returns only if the parent has already exited
            os._exit(1)


def start_watchdog(child_pid: int, environment: dict[str, str]) -> subprocess.Popen | None:
    """Start a process that kills `child_pid` when this one exits. Linux needs none."""
    if LINUX:
        return None
    command = [sys.executable, "-P", "-m", "ld2bench.system.watchdog", str(child_pid)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)


def kill_process_tree(pid: int) -> None:
    """Kill the process `pid`, its descendants and its process group."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()
    if os.name == "posix":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
