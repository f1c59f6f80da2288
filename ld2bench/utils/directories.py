"""Atomic replacement of whole directories."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ld2bench.utils.files import get_temporary_path, sync_file


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that is synced and replaces `directory` if the block succeeds.

    At any time, `directory` is absent or complete.
    """
    temporary_directory, previous_directory = (
        get_temporary_path(directory.parent, uuid.uuid4().hex) for _ in range(2)
    )
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        for path in filter(Path.is_file, temporary_directory.rglob("*")):
            sync_file(path)
        with suppress(FileNotFoundError):
            directory.rename(previous_directory)
        temporary_directory.rename(directory)
    finally:
        if previous_directory.exists() and not directory.exists():  # between the two renames
            previous_directory.rename(directory)
        shutil.rmtree(temporary_directory, ignore_errors=True)
        shutil.rmtree(previous_directory, ignore_errors=True)


def copy_directory(source_directory: Path, target_directory: Path) -> None:
    """Replace `target_directory` with a copy of `source_directory`, atomically."""
    with write_directory_atomically(target_directory) as temporary_directory:
        shutil.copytree(source_directory, temporary_directory, dirs_exist_ok=True)
