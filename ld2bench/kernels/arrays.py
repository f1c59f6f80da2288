"""Arrays on the host are NumPy arrays, and arrays on a device are tensors.

Only `HOST` selects NumPy. `torch.device("cpu:0")` therefore runs the device code on CPU tensors,
which is how it is tested without a GPU.
"""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

type Array = Any  # a NumPy array or a tensor

HOST = torch.device("cpu")
_UPLOAD_CHUNK_BYTES = 1 << 25


def get_namespace(array: Array) -> Any:
    """Return `torch` or `numpy`, for the functions that have one signature in both."""
    return torch if isinstance(array, Tensor) else np


def view_as_tensor(array: Array) -> Tensor:
    """Return a tensor that shares memory with `array`. A read-only array must not be modified."""
    if isinstance(array, Tensor):
        return array
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "is not writable"
        return torch.from_numpy(array)


def to_host(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, copying it only from a GPU."""
    return array.numpy(force=True) if isinstance(array, Tensor) else array


def to_device(array: Array, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. An upload does not synchronize the device."""
    source = view_as_tensor(array)
    if device.type != "cuda" or not source.is_cpu or not source.ndim:
        return source.to(device)
    if torch.cuda.is_current_stream_capturing():  # a replay would read a reused buffer
        raise RuntimeError("A CUDA graph cannot contain an upload.")
    target = torch.empty(source.shape, dtype=source.dtype, device=device)
    step = max(1, _UPLOAD_CHUNK_BYTES // (source.itemsize * max(1, math.prod(source.shape[1:]))))
    for source_rows, target_rows in zip(source.split(step), target.split(step), strict=True):
        # All threads fill a pinned buffer while the previous one is in transit. Torch reuses a
        # buffer once its transfer has finished.
        buffer = torch.empty(source_rows.shape, dtype=source.dtype, pin_memory=True)
        target_rows.copy_(buffer.copy_(source_rows), non_blocking=True)
    return target


def move_array(array: Array, device: torch.device) -> Array:
    """Return `array` as a NumPy array if `device` is `HOST`, and else as a tensor on `device`."""
    return to_host(array) if device == HOST else to_device(array, device)


def convert_like(array: Array, reference: Array) -> Array:
    """Return `array` with the library and the device of `reference`."""
    return to_device(array, reference.device) if isinstance(reference, Tensor) else to_host(array)


def find_nonzero(mask: Array) -> Array:
    """Return the indices of the true elements of a vector. This synchronizes a GPU."""
    return get_namespace(mask).where(mask)[0]


def sort_values(values: Array) -> Array:
    """Return a sorted copy of a vector."""
    return values.sort().values if isinstance(values, Tensor) else np.sort(values)
