"""Access to zip members without extraction, so that no member path is ever written to."""

from pathlib import PurePosixPath
from typing import IO
from zipfile import ZipFile

from ld2bench.errors import InputError


def find_member(archive: ZipFile, pattern: str) -> str | None:
    """Return the name of the first member whose path ends with the glob `pattern`."""
    names = (name for name in archive.namelist() if not name.startswith("__MACOSX"))
    return next((name for name in names if PurePosixPath(name).match(pattern)), None)


def open_member(archive: ZipFile, pattern: str) -> IO[bytes]:
    name = find_member(archive, pattern)
    if name is None:
        raise InputError(f"{archive.filename} has no member that matches {pattern}.")
    return archive.open(name)
