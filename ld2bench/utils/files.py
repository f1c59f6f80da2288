"""TOML reading, atomic file writes, and removal of stale temporary files."""

import os
import platform
import re
import shutil
import time
import tomllib
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ld2bench.errors import InputError

_TEMPORARY_NAME_PATTERN = re.compile(r"\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]+\.part")
# A process on another host cannot be checked, so its temporary files expire by age.
_MAX_TEMPORARY_AGE_S = 7 * 86_400


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file with an optional byte order mark, or raise InputError."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _get_host_id() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def get_temporary_path(directory: Path, token: str) -> Path:
    """Return a hidden path that encodes the host, the process id and a hexadecimal `token`."""
    return directory / f".{_get_host_id()}-{os.getpid()}-{token}.part"


def sync_file(path: Path) -> None:
    """Flush the contents of `path` to disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is synced and renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path.parent, uuid.uuid4().hex)
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write, e.g. ENOSPC, has no file name
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8 with LF line endings."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def remove_path(path: Path) -> None:
    """Delete a file, or a directory with its contents."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary paths under `directory` that expired or whose process has exited."""
    import psutil  # noqa: PLC0415  # slow to import for --help

    for parent, subdirectory_names, file_names in os.walk(directory):
        for name in subdirectory_names + file_names:
            match = _TEMPORARY_NAME_PATTERN.fullmatch(name)
            if not match:
                continue
            path = Path(parent, name)
            is_orphan = match["host"] == _get_host_id() and not psutil.pid_exists(int(match["pid"]))
            with suppress(OSError):  # another process may delete the path first
                if is_orphan or time.time() - path.stat().st_mtime > _MAX_TEMPORARY_AGE_S:
                    remove_path(path)
