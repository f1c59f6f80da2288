"""Arrays that precomputation fits on the training graph, and reuses on every later graph."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ld2bench.errors import InputError
from ld2bench.kernels.arrays import Array, to_host
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import iter_row_slices

_BLOCK_BYTES = 1 << 20


@dataclass
class Recording:
    """The fitted arrays of one trial, by key.

    Attributes:
        arrays: "values/NAME" holds any array. "rows/NAME" holds one row for each node of the graph
            that it was fitted on. If that was a subgraph, "nodes/NAME" holds its node indices.
        directory: The directory of the mapped files. None selects the system's default.
        is_complete: Whether the arrays come from a saved model, so that none may be added.
        elapsed_seconds: The time spent on copying arrays, which belongs to no measured phase.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    directory: Path | None = None
    is_complete: bool = False
    elapsed_seconds: float = 0.0

    def add_array(self, key: str, array: Array) -> None:
        """Store a copy of `array`. A large matrix goes to a file, and adds nothing to peak RAM."""
        if isinstance(array, Tensor) and array.is_cuda:
            torch.cuda.synchronize(array.device)  # the queued work belongs to the running phase
        start_time = time.perf_counter()
        if array.ndim != 2 or array.nbytes <= _BLOCK_BYTES:
            self.arrays[key] = np.array(to_host(array), order="C")
        else:
            with tempfile.TemporaryFile(dir=self.directory) as file:
                for rows in iter_row_slices(array, _BLOCK_BYTES):
                    block = np.ascontiguousarray(to_host(array[rows]))
                    file.write(block.data)
                file.flush()
                self.arrays[key] = np.memmap(file, block.dtype, "r", shape=tuple(array.shape))
        self.elapsed_seconds += time.perf_counter() - start_time


@dataclass(frozen=True, eq=False)
class FittedState:
    """A recording, as one graph sees it. The first request for a name computes its array.

    Attributes:
        recording: The arrays. If it is None, every request computes its array.
        training_indices: For each node of this graph, its index in the trial's full graph, or -1
            for a new node. None if the trial has one graph, and this is it.
        prefix: The prefix of every name.
    """

    recording: Recording | None = None
    training_indices: np.ndarray | None = None
    prefix: str = ""

    def add_prefix(self, name: str) -> "FittedState":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def select_nodes(self, nodes: np.ndarray) -> "FittedState":
        """Return the state of the graph whose node i is node `nodes[i]` of this graph."""
        indices = nodes if self.training_indices is None else self.training_indices[nodes]
        return replace(self, training_indices=indices)

    def get_recording_seconds(self) -> float:
        return self.recording.elapsed_seconds if self.recording else 0.0

    def fit_values(self, name: str, compute: Callable[[], Array]) -> Array:
        """Return a NumPy copy of the recorded array `name`, or else `compute()`."""
        stored = self._find_array(f"values/{self.prefix}{name}")
        if stored is not None:
            return np.array(stored)
        values = compute()
        if self.recording:
            self.recording.add_array(f"values/{self.prefix}{name}", values)
        return values

    def fit_named_values(
        self, name: str, compute: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Like `fit_values`, for any number of arrays."""
        if self.recording and self.recording.is_complete:
            prefix, arrays = f"values/{self.prefix}{name}.", self.recording.arrays
            return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}
        return {
            key: self.fit_values(f"{name}.{key}", array.view) for key, array in compute().items()
        }

    def fit_rows(
        self,
        name: str,
        compute: Callable[[], Array],
        extend: Callable[[np.ndarray], Array] | None,
        workspace: Workspace,
    ) -> Array:
        """Return the recorded matrix `name` in this graph's node order, or else `compute()`.

        `extend` receives the matrix with zero rows for the nodes that the recording lacks. It
        returns a matrix of the same shape, which supplies those rows.
        """
        name = self.prefix + name
        stored = self._find_array(f"rows/{name}")
        if stored is None:
            rows = compute()
            if self.recording:
                self.recording.add_array(f"rows/{name}", rows)
                if self.training_indices is not None:
                    self.recording.add_array(f"nodes/{name}", self.training_indices)
            return rows

        row_indices = self._find_row_indices(name, len(stored))
        is_new = row_indices < 0
        if is_new.any() and extend is None:
            raise InputError(
                f"The fitted rows {name!r} exist only for the nodes of the training graph, and "
                f"fit_rows has no `extend` function; got {is_new.sum():,} other nodes."
            )
        rows = workspace.allocate_matrix(len(row_indices), stored.shape[1])
        for block in iter_row_slices(rows):
            rows[block] = stored[row_indices[block]]
        if extend and is_new.any():
            rows[is_new] = 0
            rows[is_new] = to_host(extend(rows))[is_new]
        return rows

    def _find_array(self, key: str) -> np.ndarray | None:
        if self.recording is None:
            return None
        if key not in self.recording.arrays and self.recording.is_complete:
            raise InputError(
                f"The saved model has no fitted array {key!r}, which the model's code requests."
            )
        return self.recording.arrays.get(key)

    def _find_row_indices(self, name: str, row_count: int) -> np.ndarray:
        """Return the row of each node of this graph in the recorded matrix `name`, or -1."""
        assert self.recording
        row_nodes = self.recording.arrays.get(f"nodes/{name}")
        nodes = np.arange(row_count) if self.training_indices is None else self.training_indices
        if row_nodes is None:
            return nodes
        row_by_node = np.full(max(row_nodes.max(), nodes.max()) + 2, -1)  # the last is for -1
        row_by_node[row_nodes] = np.arange(row_count)
        return row_by_node[nodes]
