"""A restricted unpickler for dataset files, which constructs only arrays and containers."""

import codecs
import collections
import pickle
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from ld2bench.data.splits import assign_splits_from_indices
from ld2bench.errors import InputError

# Keyed by top-level package and name.
_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    # __reduce__ returns these two constructors without an import from a private NumPy module.
    ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy", "scalar"): np.int64(0).__reduce__()[0],
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("scipy", "csr_matrix"): sparse.csr_matrix,
    ("collections", "defaultdict"): collections.defaultdict,
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
    ("_codecs", "encode"): codecs.encode,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        constructor = _ALLOWED_GLOBALS.get((module.partition(".")[0], name))
        if constructor is None:
            raise pickle.UnpicklingError(
                f"the pickle references {module}.{name}, which is not an allowed data type"
            )
        return constructor


def load_pickle(file: IO[bytes]) -> Any:
    return _RestrictedUnpickler(file, encoding="latin1").load()


def read_linkx_splits(paths: dict[str, Path], node_count: int) -> np.ndarray | None:
    """Read the split assignments in `paths["splits"]`, or return None without that file role.

    A LINKX split file is an .npy object array of pickled dicts, one for each split.
    """
    if "splits" not in paths:
        return None
    with paths["splits"].open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        splits = [[split["train"], split["valid"], split["test"]] for split in load_pickle(file)]
    try:
        return assign_splits_from_indices(splits, node_count)
    except InputError as error:
        raise InputError(f"{paths['splits']}: {error}") from None
