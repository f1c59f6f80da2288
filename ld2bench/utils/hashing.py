"""Digests of values and of source code, and derived random seeds."""

import hashlib
import json
from functools import cache
from typing import Any

from ld2bench.utils.paths import PACKAGE_DIRECTORY


def compute_digest(value: Any) -> str:
    """Return 20 hexadecimal digits of the SHA-256 of a JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def derive_seed(*components: object) -> int:
    """Return a 63-bit seed for the random stream named by `components`, e.g. (0, 1, "split")."""
    digest = hashlib.sha256("/".join(map(str, components)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


@cache
def compute_package_digest() -> str:
    """Return a digest of every source and data file of the package, for use in cache keys."""
    digest = hashlib.sha256()
    for directory, subdirectories, file_names in PACKAGE_DIRECTORY.walk():
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for file_name in sorted(file_names):
            digest.update((directory / file_name).read_bytes())
    return digest.hexdigest()
