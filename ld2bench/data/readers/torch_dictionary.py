"""A dictionary of tensors that `torch.save` wrote. No code in the file is executed."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.arrays import build_graph
from ld2bench.errors import InputError

_SAVE_HINT = "Save a dictionary of tensors, as `torch.save(data.to_dict(), path)` does."


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    path = paths["graph"]
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, UnpicklingError):
        raise InputError(
            f"{path} is truncated, or contains objects other than tensors, which could run code "
            f"when loaded. {_SAVE_HINT}"
        ) from None
    if not isinstance(contents, Mapping):
        raise InputError(f"{path} contains a {type(contents).__name__}. {_SAVE_HINT}")
    try:
        return build_graph(_flatten_dictionary(contents), description, source=path.name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _flatten_dictionary(contents: Mapping[Any, Any]) -> dict[str, Any]:
    """Move nested entries, such as OGB's `split_idx["train"]`, to the top level."""
    arrays = {str(key): value for key, value in contents.items() if not isinstance(value, Mapping)}
    for outer_key, nested in contents.items():
        if isinstance(nested, Mapping):
            for key, value in _flatten_dictionary(nested).items():
                arrays[f"{outer_key}.{key}" if key in arrays else key] = value
    return arrays
