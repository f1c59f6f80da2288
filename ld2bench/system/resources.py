"""CPU, RAM and disk resources: from /proc and cgroups on Linux, and from psutil elsewhere."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

# LD2BENCH_PORTABLE=1 selects the code path of other systems on Linux.
LINUX = sys.platform == "linux" and os.environ.get("LD2BENCH_PORTABLE") != "1"

PROC_DIRECTORY = Path("/proc")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


class MemoryUsage(NamedTuple):
    resident: int
    anonymous: int  # not backed by a file, so the kernel cannot reclaim it
    peak: int  # of resident bytes, since `reset_peak_ram`


def _read_kernel_file(path: Path) -> str:
    """Return the file's text, or an empty string if it does not exist."""
    with suppress(OSError):
        return path.read_text(errors="replace").strip() if LINUX else ""
    return ""


def _read_kernel_fields(path: Path) -> dict[str, str]:
    """Parse a file of "name value" or "name: value" lines."""
    lines = _read_kernel_file(path).splitlines()
    pairs = (line.split(":" if ":" in line else " ", 1) for line in lines)
    return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}


def _write_process_file(name: str, value: str) -> None:
    if LINUX:
        with suppress(OSError):
            (PROC_DIRECTORY / "self" / name).write_text(value)


def _iter_cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, in cgroup v1 or v2."""
    for line in _read_kernel_file(PROC_DIRECTORY / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUP_DIRECTORY / controller if controllers else CGROUP_DIRECTORY
            leaf = root / name.lstrip("/")
            yield from (path for path in (leaf, *leaf.parents) if path.is_relative_to(root))


def get_cpu_name() -> str:
    fields = _read_kernel_fields(PROC_DIRECTORY / "cpuinfo")
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A hypervisor may report one name, such as "AMD EPYC", for several generations of a processor.
    if fields.keys() >= {"cpu family", "model"}:
        return f"{name} (family {fields['cpu family']}, model {fields['model']})"
    return name


def get_cpu_affinity() -> list[int]:
    return sorted(os.sched_getaffinity(0) if LINUX else range(os.cpu_count() or 1))


def get_cpu_count() -> int:
    """Return the number of cores that CPU affinity and cgroup quotas allow."""
    cpu_count = len(get_cpu_affinity())
    for cgroup in _iter_cgroups("cpu"):
        quota, period = _read_kernel_file(cgroup / "cpu.max").split() or (
            _read_kernel_file(cgroup / "cpu.cfs_quota_us"),
            _read_kernel_file(cgroup / "cpu.cfs_period_us"),
        )
        if quota.isdigit():
            cpu_count = min(cpu_count, max(1, int(quota) // int(period)))
    return cpu_count


def get_available_ram() -> int:
    """Return the bytes that a new process can allocate, within cgroup limits."""
    available = psutil.virtual_memory().available
    for cgroup in _iter_cgroups("memory"):
        limit = _read_kernel_file(cgroup / "memory.max") or _read_kernel_file(
            cgroup / "memory.limit_in_bytes"
        )
        if limit.isdigit():
            usage = _read_kernel_fields(cgroup / "memory.stat")
            anonymous = int(usage.get("anon", usage.get("total_rss", 0)))
            available = min(available, int(limit) - anonymous)
    return max(available, 0)


def get_memory_usage(process: psutil.Process) -> MemoryUsage:
    if not LINUX:
        info = process.memory_info()
        return MemoryUsage(info.rss, info.rss, getattr(info, "peak_wset", info.rss))
    status = _read_kernel_fields(PROC_DIRECTORY / f"{process.pid}/status")
    resident, file_backed, swapped, peak = (
        1024 * int(status.get(name, "0").split()[0])
        for name in ("VmRSS", "RssFile", "VmSwap", "VmHWM")
    )
    return MemoryUsage(resident, resident - file_backed + swapped, max(peak, resident))


def reset_peak_ram() -> None:
    _write_process_file("clear_refs", "5")


def raise_oom_score() -> None:
    """Make this process the OOM killer's first choice."""
    _write_process_file("oom_score_adj", "1000")


def get_oom_kill_count() -> int:
    """Return the OOM kills in the nearest cgroup that counts them, else on the host."""
    file_names = ("memory.events", "memory.oom_control")
    paths = [cgroup / name for cgroup in _iter_cgroups("memory") for name in file_names]
    paths.append(PROC_DIRECTORY / "vmstat")
    counts = (_read_kernel_fields(path).get("oom_kill") for path in paths)
    return int(next(filter(None, counts), 0))


def reserve_disk_space(file: IO[bytes], size: int) -> None:
    """Allocate `size` bytes now, since writing to a memory map on a full disk raises SIGBUS."""
    if LINUX:
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.truncate(size)
