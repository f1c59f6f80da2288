"""Locations of bundled files, user data and the cache."""

import os
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]

CacheSubdirectory = Literal[
    "", "downloads", "prepared", "embeddings", "inspections", "models", "locks", "tmp"
]


def get_bundled_directory(name: Literal["baselines", "datasets"]) -> Path:
    """Return a directory that is beside the package in a checkout and inside it in a wheel."""
    installed = PACKAGE_DIRECTORY / f"_{name}"
    return installed if installed.is_dir() else PACKAGE_DIRECTORY.parent / name


def get_data_directory() -> Path | None:
    value = os.environ.get("LD2BENCH_DATA")
    return Path(value).expanduser().resolve() if value else None


def get_cache_directory(subdirectory: CacheSubdirectory = "") -> Path:
    value = os.environ.get("LD2BENCH_CACHE")
    root = Path(value).expanduser().resolve() if value else user_cache_path("ld2bench")
    return root / subdirectory


def is_offline() -> bool:
    return os.environ.get("LD2BENCH_OFFLINE", "").lower() not in ("", "0", "false", "no")


def get_suite_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted((PACKAGE_DIRECTORY / "suites").glob("*.toml"))}
