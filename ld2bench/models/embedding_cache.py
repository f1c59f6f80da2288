"""A disk cache of embeddings, shared by the trials of one hyperparameter search."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from ld2bench.kernels.arrays import Array, to_host
from ld2bench.sparse.filters import Operator
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.utils.files import write_atomically
from ld2bench.utils.hashing import compute_digest

# An embedding is cached only if the free disk space is at least this multiple of its size.
_MIN_FREE_DISK_RATIO = 10


def load_or_compute_embedding(directory: Path, key: object, compute: Callable[[], Array]) -> Array:
    """Return the array cached in `directory` under the JSON value `key`, else `compute()`."""
    path = directory / f"{compute_digest(key)}.npy"
    if not path.exists():
        embedding = compute()
        directory.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(directory).free < _MIN_FREE_DISK_RATIO * embedding.nbytes:
            return embedding
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, to_host(embedding))
    return np.load(path, mmap_mode="r")


def compute_arrays_digest(arrays: Iterable[Array]) -> str:
    """Return the SHA-256 of the lengths and contents of `arrays`."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(len(array).to_bytes(8))
        digest.update(np.ascontiguousarray(to_host(array)).data)
    return digest.hexdigest()


def compute_operator_digest(operator: Operator) -> str:
    """Return the SHA-256 of the structure and values of every matrix in `operator`."""
    arrays = []
    for matrix in [operator] if isinstance(operator, SparseMatrix) else operator:
        arrays += [matrix.pattern.indptr, matrix.pattern.indices]
        arrays += [matrix.values, matrix.left, matrix.right, matrix.diagonal]
    return compute_arrays_digest(arrays)
