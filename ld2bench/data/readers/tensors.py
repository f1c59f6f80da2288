"""Edges, features and labels as three saved torch tensors or .npy arrays (wiki)."""

from pathlib import Path
from pickle import UnpicklingError
from zipfile import is_zipfile

import numpy as np
import torch

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph, build_raw_graph
from ld2bench.errors import InputError
from ld2bench.system.out_of_memory import is_out_of_memory


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    return build_raw_graph(
        _load_tensor(paths["edges"]), _load_tensor(paths["features"]), _load_tensor(paths["labels"])
    )


def _load_tensor(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
            return np.load(path, mmap_mode="r")  # GLI's copy of wiki
    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except (RuntimeError, UnpicklingError) as error:
        if is_out_of_memory(error):  # torch raises no MemoryError
            raise MemoryError(str(error)) from None
        tensor = None
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{path} is truncated, or does not contain exactly one tensor.")
    return tensor.detach().numpy()
