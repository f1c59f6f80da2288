"""The data that fusion derives from a graph, cached by the graph's contents."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.cpu import edge_list

# An entry outlives this many calls that do not use it: training and validation calls alternate.
_MAX_IDLE_CALL_COUNT = 1
_PREFIX_BYTE_COUNT = 4096


@dataclass(eq=False)
class Constant:
    """A private, immutable copy of a tensor. Equal tensors share one instance.

    Attributes:
        tensor: The contiguous copy.
        first_call: The index of the module call that created it.
        last_call: The index of the latest module call that used it.
    """

    tensor: Tensor
    first_call: int
    last_call: int

    @cached_property
    def index_range(self) -> tuple[int, int]:
        """The minimum and the maximum of a non-empty index tensor."""
        minimum, maximum = self.tensor.aminmax()
        return int(minimum), int(maximum)


class _IssuedCopy(NamedTuple):
    reference: weakref.ref
    version: int
    constant: Constant


class GraphCache:
    """Constants and the values derived from them, evicted when recent calls did not use them.

    A tensor is compared with its copy once in every module call, because edits through `.data` or
    NumPy do not change its version counter. Within a call, the version counter is trusted. So
    is that of a tensor that the cache itself issued, until the module takes such an alias.
    """

    def __init__(self) -> None:
        self.constants: list[Constant] = []
        self.entries: dict[Hashable, tuple[Any, int]] = {}
        self._call_index = 0
        self._verified: dict[Hashable, tuple[weakref.ref, Constant]] = {}
        self._issued: dict[int, _IssuedCopy] = {}
        self._trusts_versions = True

    def intern(self, tensor: Tensor) -> Constant:
        """Return the constant with the current contents of the strided `tensor`."""
        base = tensor if tensor._base is None else tensor._base
        key = None
        # The storage of a tensor that shares its memory with another library is not resizable.
        is_tracked = not tensor.is_inference() and tensor.untyped_storage().resizable()
        if self._trusts_versions and is_tracked:
            if constant := self._find_issued_constant(tensor, base):
                return constant
            key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor._version
            if key in self._verified and self._verified[key][0]() is base:
                return self._verified[key][1]
        constant = self._find_or_add_constant(tensor.detach().contiguous())
        if key is not None:
            self._verified[key] = weakref.ref(base), constant
        return constant

    def issue_copy(self, constant: Constant) -> Tensor:
        """Return a copy of `constant` that the module may edit."""
        copy = constant.tensor.clone()
        if self._trusts_versions:
            self._issued[id(copy)] = _IssuedCopy(weakref.ref(copy), copy._version, constant)
        return copy

    def _find_issued_constant(self, tensor: Tensor, base: Tensor) -> Constant | None:
        """Return the constant of `tensor`, if it is a contiguous part of an unedited copy."""
        issued = self._issued.get(id(base))
        if issued is None or issued.reference() is not base or issued.version != tensor._version:
            return None
        base_constant = issued.constant
        if not tensor.is_contiguous() or tensor.dtype != base_constant.tensor.dtype:
            return None
        base_constant.last_call = self._call_index
        if tensor.shape == base_constant.tensor.shape:
            return base_constant
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        view_constant = self.get_or_compute(
            (base_constant, layout),
            lambda: Constant(base_constant.tensor.as_strided(*layout), base_constant.first_call, 0),
        )
        view_constant.last_call = self._call_index
        return view_constant

    def _find_or_add_constant(self, tensor: Tensor) -> Constant:
        for constant in reversed(self.constants):
            if _are_identical(constant.tensor, tensor):
                constant.last_call = self._call_index
                return constant
        copy = tensor.clone(memory_format=torch.contiguous_format)
        self.constants.append(Constant(copy, self._call_index, self._call_index))
        return self.constants[-1]

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value stored under `key`, calling `compute` if there is none."""
        value = self.entries[key][0] if key in self.entries else compute()
        self.entries[key] = value, self._call_index
        return value

    def distrust_versions(self) -> None:
        """Compare contents on every lookup, until the current module call ends."""
        self._trusts_versions = False
        self._issued.clear()

    def finish_call(self) -> None:
        """End a module call, and evict what has been idle for too long."""
        oldest_call = self._call_index - _MAX_IDLE_CALL_COUNT
        self.constants = [item for item in self.constants if item.last_call >= oldest_call]
        self.entries = {key: item for key, item in self.entries.items() if item[1] >= oldest_call}
        self._issued = {
            key: item for key, item in self._issued.items() if item.reference() is not None
        }
        self._verified.clear()
        self._trusts_versions = True
        self._call_index += 1


def _are_identical(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if not first.is_cpu or first.numel() < 2:
        return torch.equal(first, second)
    # DLPack, unlike `numpy()`, leaves the storage resizable.
    first_bytes, second_bytes = (
        np.from_dlpack(tensor.view(-1).view(torch.uint8)) for tensor in (first, second)
    )
    prefix = slice(_PREFIX_BYTE_COUNT)
    if first_bytes[prefix].tobytes() != second_bytes[prefix].tobytes():
        return False
    return not edge_list.count_different_blocks(first_bytes, second_bytes)
