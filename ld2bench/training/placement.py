"""Where a trial keeps its inputs: resident on the device, or streamed from the host."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ld2bench.kernels.arrays import HOST, to_device
from ld2bench.models.inputs import Input
from ld2bench.records import DatasetInfo
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import map_nested

# Fractions of the device's memory budget.
_INPUT_FRACTION = 1 / 2  # the remainder is for the network and its activations
_GRAPH_FRACTION = 1 / 4
_BLOCK_FRACTION = 1 / 16  # a polynomial needs four blocks

_MAX_BLOCK_BYTES = 1 << 30
_NODE_BYTES = 256  # four blocks of the minimum width
_ARC_BYTES = 8
_DIRECTED_ARC_BYTES = 40  # a transpose sorts the arcs
_PREFETCHED_BATCH_COUNT = 2


def get_device_budget(device: torch.device, max_gpu_bytes: int | None) -> float:
    """Return the bytes of `device` that a trial may plan with: at most the free memory."""
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else float("inf")
    return min(free_bytes, max_gpu_bytes or float("inf"))


def can_keep_inputs(input_bytes: float, budget_bytes: float) -> bool:
    """Return True if inputs of this size are resident, and False if they are streamed."""
    return input_bytes <= _INPUT_FRACTION * budget_bytes


def add_device(
    workspace: Workspace, device: torch.device, budget_bytes: float, info: DatasetInfo
) -> Workspace:
    """Return a workspace that computes on `device`, or `workspace` if the graph does not fit."""
    arc_bytes = _DIRECTED_ARC_BYTES if info.directed else _ARC_BYTES
    graph_bytes = _NODE_BYTES * info.nodes + arc_bytes * info.arcs
    if device == HOST or graph_bytes > _GRAPH_FRACTION * budget_bytes:
        return workspace
    return replace(
        workspace,
        device=device,
        device_bytes=_INPUT_FRACTION * budget_bytes,
        block_bytes=int(min(_BLOCK_FRACTION * budget_bytes, _MAX_BLOCK_BYTES)),
    )


class DeviceTransfer:
    """Copies the tensors and sparse matrices of a nested value to the device.

    Streamed batches are copied from pinned buffers on a separate CUDA stream, while the previous
    step runs.

    Attributes:
        device: The device of the network.
        storage_device: The device of the inputs and of sampling: `device`, or `HOST` if streamed.
    """

    def __init__(self, device: torch.device, *, is_streamed: bool = False) -> None:
        self.device = device
        self.storage_device = HOST if is_streamed else device
        is_overlapped = is_streamed and device.type == "cuda"
        self._copy_stream = torch.cuda.Stream(device) if is_overlapped else None
        self._pending_events: deque[torch.cuda.Event] = deque()

    @classmethod
    def for_inputs(
        cls, device: torch.device, inputs: Iterable[Mapping[str, Input]], budget_bytes: float
    ) -> "DeviceTransfer":
        """Choose the placement of `inputs`, which has one item for each distinct graph."""
        input_bytes = sum(value.nbytes for mapping in inputs for value in mapping.values())
        return cls(device, is_streamed=not can_keep_inputs(input_bytes, budget_bytes))

    @property
    def is_streamed(self) -> bool:
        return self.storage_device != self.device

    @property
    def placement(self) -> str | None:
        """The value of `Environment.placement`."""
        if self.device == HOST:
            return None
        return "streamed" if self.is_streamed else "resident"

    def __call__(self, value: Any) -> Any:
        return value if self.device == HOST else map_nested(self._copy_to_device, value)

    def limit_prefetching(self) -> None:
        """Wait until few earlier batches are queued, which bounds their memory on both sides."""
        if self._copy_stream is not None:
            self._pending_events.append(torch.cuda.current_stream(self.device).record_event())
            if len(self._pending_events) >= _PREFETCHED_BATCH_COUNT:
                self._pending_events.popleft().synchronize()

    def _copy_to_device(self, item: Any) -> Any:
        if not isinstance(item, Tensor) or item.layout != torch.strided:
            return item.to(self.device) if hasattr(item, "to") else item
        if self._copy_stream is None or not item.is_cpu:
            return to_device(item, self.device)
        with torch.cuda.stream(self._copy_stream):
            device_tensor = to_device(item, self.device)
        compute_stream = torch.cuda.current_stream(self.device)
        compute_stream.wait_stream(self._copy_stream)
        device_tensor.record_stream(compute_stream)
        return device_tensor
