"""Both ends of the copy of a prepared dataset from the client to a Dask worker."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client

from ld2bench.data.dataset import MANIFEST_FILE_NAME, Manifest, open_dataset
from ld2bench.utils.files import get_temporary_path
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.paths import get_cache_directory

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 24


def compute_dataset_key(directory: Path) -> str:
    """Hash a prepared `directory`, with its node ids and class names, independently of the host."""
    manifest = Manifest.model_validate_json((directory / MANIFEST_FILE_NAME).read_bytes())
    return compute_digest(manifest.model_dump(include={"info", "checksums", "class_names"}))


def find_dataset(dataset_key: str) -> Path | None:
    """Return the complete prepared directory with `dataset_key` in this host's cache."""
    for manifest_path in get_cache_directory("prepared").glob(f"*/{MANIFEST_FILE_NAME}"):
        directory = manifest_path.parent
        with suppress(OSError, ValueError):
            if directory.suffix != ".part" and compute_dataset_key(directory) == dataset_key:
                return directory
    return None


def send_dataset(client: Client, directory: Path, worker_address: str) -> str | None:
    """Copy a prepared `directory` to a worker. Return the reason if the transfer fails."""

    def call_worker(function: Callable, *arguments: Any) -> Any:
        responses = client.run(function, *arguments, workers=[worker_address], on_error="return")
        return responses[worker_address]

    dataset_key, dataset = compute_dataset_key(directory), open_dataset(directory)
    # A path means that a worker with the same cache has just received the dataset, and an
    # exception that the worker has disconnected.
    if call_worker(find_dataset, dataset_key):
        return None
    logger.info("Sending %s to %s", dataset.info.name, worker_address)
    for file_name in [*dataset.manifest.checksums, MANIFEST_FILE_NAME]:
        with (directory / file_name).open("rb") as file:
            while chunk := file.read(-1 if file_name == MANIFEST_FILE_NAME else _CHUNK_BYTES):
                offset = file.tell() - len(chunk)
                if error := call_worker(receive_chunk, dataset_key, file_name, offset, chunk):
                    return f"it could not receive {dataset.info.name}: {error}"
    return None


def receive_chunk(dataset_key: str, file_name: str, offset: int, chunk: bytes) -> None:
    """Write `chunk` on a worker. The manifest arrives last, as one chunk, and commits the copy."""
    prepared_directory = get_cache_directory("prepared")
    temporary_directory = get_temporary_path(prepared_directory, dataset_key)
    temporary_directory.mkdir(parents=True, exist_ok=True)
    path = temporary_directory / file_name
    try:
        path.touch()
        with path.open("rb+") as file:
            file.seek(offset)
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
        if file_name == MANIFEST_FILE_NAME:
            temporary_directory.rename(prepared_directory / f"received-{dataset_key}")
    except OSError:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        # The rename also fails if a worker with the same cache has committed its copy first.
        if not find_dataset(dataset_key):
            raise
