"""The files that a trial loaded, under keys that remain valid when a project is moved.

A key is `ROOT:RELATIVE_PATH`. docs/results.md lists the roots.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ld2bench.registry.source import ModelSource
from ld2bench.utils.paths import PACKAGE_DIRECTORY

MISSING_DIGEST = "missing"


class FileSignature(NamedTuple):
    inode: int
    size: int
    modification_time_ns: int
    change_time_ns: int


def get_file_signature(path: str | Path) -> FileSignature | None:
    """Return a value that changes when `path` is written, or None if it is not a regular file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileSignature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def compute_file_digest(path: str | Path) -> str:
    """Return the digest of the file's content, or MISSING_DIGEST if it cannot be read."""
    signature = get_file_signature(path)
    try:
        return _hash_file(os.fspath(path), signature) if signature else MISSING_DIGEST
    except OSError:
        return MISSING_DIGEST


@lru_cache(maxsize=4096)
def _hash_file(path: str, signature: FileSignature) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def make_dependency_key(root: str, directory: Path, path: str | Path) -> str:
    """Return the key of `path`, relative to the `directory` that `root` stands for."""
    try:
        return f"{root}:{Path(os.path.relpath(path, directory)).as_posix()}"
    except ValueError:  # on another Windows drive
        return f"{root}:{Path(path).as_posix()}"


def get_model_directory(model: ModelSource) -> Path:
    return model.path.parent if model.path else Path.cwd()


def resolve_dependency(key: str, model: ModelSource) -> Path:
    """Return the file that a trial of `model` would load for `key` now."""
    root, _, relative_path = key.partition(":")
    if root == "ld2bench":
        return PACKAGE_DIRECTORY / relative_path
    if root == "model":
        return get_model_directory(model) / relative_path
    if root == "import":
        for directory in [str(get_model_directory(model)), *filter(None, sys.path)]:
            if (path := Path(directory, relative_path)).is_file():
                return path
    return Path(relative_path)


class DependencyChecker:
    """Compares recorded digests with the files on disk, and reads each file once."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, Path | None], str] = {}

    def find_change(self, dependencies: Mapping[str, str] | None, model: ModelSource) -> str | None:
        """Return the reason why `dependencies` are out of date, or None if they are current."""
        if dependencies is None:
            return "an earlier release did not record which files it loaded"
        for key, digest in dependencies.items():
            if (key, model.path) not in self._digests:
                self._digests[key, model.path] = compute_file_digest(resolve_dependency(key, model))
            if digest != self._digests[key, model.path]:
                return f"{os.path.normpath(resolve_dependency(key, model))} has changed"
        return None
