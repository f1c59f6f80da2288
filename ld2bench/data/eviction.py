"""Removal of cache entries that are superseded or unused. Downloads are never removed."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ld2bench.utils.files import get_temporary_path, remove_path, remove_stale_temporary_files
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.paths import get_cache_directory

MAX_UNUSED_AGE_S = 30 * 86_400


def mark_in_use(directory: Path) -> None:
    """Protect a prepared dataset from eviction while this process lives, and reset its age."""
    marker = get_temporary_path(get_cache_directory("locks"), compute_digest(directory.name))
    with suppress(OSError):  # the dataset may not exist yet, and the cache may be read-only
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        os.utime(directory)


def evict_cache_entries(superseded_prefix: str) -> None:
    """Delete the entries that expired or start with `superseded_prefix`, unless they are in use."""
    lock_directory = get_cache_directory("locks")
    remove_stale_temporary_files(lock_directory)
    tokens_in_use = {path.stem.rpartition("-")[2] for path in lock_directory.glob(".*.part")}
    for subdirectory in ("prepared", "embeddings", "inspections", "models"):
        for path in get_cache_directory(subdirectory).glob("[!.]*"):
            with suppress(OSError):  # another process may delete the entry first
                is_expired = time.time() - path.stat().st_mtime > MAX_UNUSED_AGE_S
                is_obsolete = is_expired or path.name.startswith(superseded_prefix)
                if is_obsolete and compute_digest(path.name) not in tokens_in_use:
                    remove_path(path)
