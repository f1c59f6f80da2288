"""Atomic creation and lookup of prepared datasets in a cache that processes may use at once."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ld2bench.data.dataset import MANIFEST_FILE_NAME, Dataset, Manifest, open_dataset
from ld2bench.data.encoding import ENCODING_FILE_NAME
from ld2bench.data.eviction import evict_cache_entries, mark_in_use
from ld2bench.utils.files import get_temporary_path
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.paths import get_cache_directory

logger = logging.getLogger(__name__)

# Increment when the same source would produce different prepared files.
PREPARATION_VERSION = 5
# These files affect no score.
_FILES_EXCLUDED_FROM_DIGEST = {"ids.npy", "ids.json", "looped.npy", ENCODING_FILE_NAME}


class DatasetWriter:
    """Writes the files of one prepared dataset and records their SHA-256 checksums.

    File names are hashed into the dataset digest, and so into every trial id.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.checksums: dict[str, str] = {}

    def write_array(self, stem: str, array: np.ndarray) -> None:
        self.write_blocks(stem, array.dtype, array.shape, [array])

    def write_blocks(
        self, stem: str, dtype: Any, shape: tuple[int, ...], blocks: Iterable[np.ndarray]
    ) -> None:
        """Stream consecutive row `blocks` into one .npy file of the full `shape`."""
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
        checksum = hashlib.sha256(json.dumps(header).encode())
        with (self.directory / f"{stem}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for block in blocks:
                content = np.ascontiguousarray(block, dtype).reshape(-1).data
                checksum.update(content)
                file.write(content)
        self.checksums[f"{stem}.npy"] = checksum.hexdigest()

    def write_text(self, file_name: str, text: str) -> None:
        content = text.encode()
        (self.directory / file_name).write_bytes(content)
        self.checksums[file_name] = hashlib.sha256(content).hexdigest()

    def link_file(self, dataset: Dataset, file_name: str) -> None:
        """Hard-link a file of `dataset`, or copy it if the file system cannot link it."""
        source_path, target_path = dataset.directory / file_name, self.directory / file_name
        try:
            target_path.hardlink_to(source_path)
        except OSError:
            shutil.copyfile(source_path, target_path)
        self.checksums[file_name] = dataset.manifest.checksums[file_name]

    def compute_digest(self) -> str:
        """Return the dataset digest of the files written so far."""
        file_names = self.checksums.keys() - _FILES_EXCLUDED_FROM_DIGEST
        return compute_digest({file_name: self.checksums[file_name] for file_name in file_names})


def load_or_build_dataset(
    name: str,
    cache_key: Any,
    build_dataset: Callable[[DatasetWriter], Manifest],
    source_key: Any = None,
) -> Dataset:
    """Open the dataset cached under `name` and `cache_key`, calling `build_dataset` on a miss.

    A new dataset supersedes those with the same `source_key`, which identifies its source files
    regardless of their content.
    """
    stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:60]
    key_digest = compute_digest([PREPARATION_VERSION, name, cache_key])
    source_prefix = f"{stem}-{compute_digest(source_key or key_digest)[:8]}"
    directory = get_cache_directory("prepared") / f"{source_prefix}-{key_digest}"
    mark_in_use(directory)
    if dataset := _open_if_complete(directory):
        return dataset

    from filelock import FileLock  # noqa: PLC0415  # slow to import, and unused on a cache hit

    with FileLock(get_cache_directory("locks") / key_digest):
        if dataset := _open_if_complete(directory):
            return dataset
        logger.info("Preparing %s", name)
        shutil.rmtree(directory, ignore_errors=True)
        temporary_directory = get_temporary_path(directory.parent, key_digest)
        temporary_directory.mkdir(parents=True, exist_ok=True)
        try:
            manifest = build_dataset(DatasetWriter(temporary_directory))
            manifest_json = manifest.model_dump_json(indent=1)
            (temporary_directory / MANIFEST_FILE_NAME).write_text(manifest_json, encoding="utf-8")
            temporary_directory.rename(directory)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    evict_cache_entries(superseded_prefix=source_prefix)
    return open_dataset(directory)


def _open_if_complete(directory: Path) -> Dataset | None:
    try:
        dataset = open_dataset(directory)
        # A truncated array fails to open, but JSON files are parsed only when they are used.
        for file_name, checksum in dataset.manifest.checksums.items():
            if file_name.endswith(".json"):
                content = (directory / file_name).read_bytes()
                if hashlib.sha256(content).hexdigest() != checksum:
                    return None
    except (FileNotFoundError, ValueError, EOFError):
        return None
    return dataset


def compute_array_digest(*values: Any) -> str:
    """Return the SHA-256 of `values`: dense arrays, SciPy sparse matrices or None."""
    checksum = hashlib.sha256()
    for value in values:
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            matrix_digest = compute_array_digest(matrix.data, matrix.indices, matrix.indptr)
            checksum.update(repr([matrix.shape, matrix_digest]).encode())
            continue
        array = np.asarray(value)
        checksum.update(repr([array.shape, array.dtype.str]).encode())
        if array.dtype.hasobject:
            checksum.update(repr(array.tolist()).encode())
        else:
            checksum.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()
