"""The device of a precomputation, and the allocator for its large results."""

import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ld2bench.kernels.arrays import HOST, Array, to_device
from ld2bench.system.resources import reserve_disk_space


@dataclass
class Workspace:
    """Allocates arrays on the device, then in RAM, then in mapped files, as the budgets allow."""

    device: torch.device = HOST
    ram_bytes: float = float("inf")  # the remaining budget
    directory: Path | None = None  # for mapped files; None selects the system's default
    mapped_bytes: int = 0  # cumulative: freeing an array does not reduce it
    device_bytes: float = float("inf")  # the remaining budget
    block_bytes: int = 1 << 29  # the size of a temporary block of columns

    @property
    def is_on_device(self) -> bool:
        return self.device != HOST

    def allocate_result(self, row_count: int, column_count: int) -> Array:
        """Allocate an uninitialized float32 matrix: a tensor if it fits on the device."""
        if not self._fits_on_device(4 * row_count * column_count):
            return self.allocate_matrix(row_count, column_count)
        return self._track_tensor(torch.empty(row_count, column_count, device=self.device))

    def move_matrix(self, matrix: Array) -> Array:
        """Copy a dense matrix to the device if it fits there. Return any other unchanged."""
        if not isinstance(matrix, np.ndarray) or not self._fits_on_device(matrix.nbytes):
            return matrix
        return self._track_tensor(to_device(matrix, self.device))

    def allocate_matrix(self, row_count: int, column_count: int) -> np.ndarray:
        """Allocate an uninitialized float32 matrix on the host."""
        shape = row_count, column_count
        byte_count = 4 * row_count * column_count
        if byte_count <= self.ram_bytes or not byte_count:
            array = np.empty(shape, np.float32)
            self.ram_bytes -= byte_count
            weakref.finalize(array, self._release_ram, byte_count)
            return array
        self.mapped_bytes += byte_count
        # The file is unlinked, so the OS reclaims it even if the process is killed.
        with tempfile.TemporaryFile(dir=self.directory) as file:
            reserve_disk_space(file, byte_count)
            return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))

    def _fits_on_device(self, byte_count: int) -> bool:
        return self.is_on_device and byte_count <= self.device_bytes

    def _track_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        self.device_bytes -= tensor.nbytes
        weakref.finalize(tensor.untyped_storage(), self._release_device_memory, tensor.nbytes)
        return tensor

    def _release_ram(self, byte_count: int) -> None:
        self.ram_bytes += byte_count

    def _release_device_memory(self, byte_count: int) -> None:
        self.device_bytes += byte_count
