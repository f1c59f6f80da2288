"""The CUDA calls behind captured steps."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

_MAX_MEMORY_FRACTION = 0.25


@cache
def get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return a stream that can be captured, which the default stream cannot."""
    return torch.cuda.Stream(device)


class GraphRecorder:
    """Records functions as CUDA graphs.

    The graphs share one memory pool, so they must run in turn, and the output of one must be used
    before the next runs.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool: Any = None

    @property
    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def has_spare_memory(self) -> bool:
        """Return True if the pool, which eager steps cannot use, is no risk."""
        capacity_bytes = torch.cuda.get_device_properties(self._device).total_memory
        peak_bytes = torch.cuda.max_memory_allocated(self._device)
        return peak_bytes <= _MAX_MEMORY_FRACTION * capacity_bytes

    def capture_call[T](self, function: Callable[[], T]) -> Callable[[], T]:
        """Return a function that replays the kernels of `function`, which are not run now."""
        # A graph holds raw addresses, so a cache must not free a tensor that the graph reads.
        live_tensors = [item for item in gc.get_objects() if type(item) is Tensor and item.is_cuda]
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()  # the pool cannot reuse the blocks that eager steps have cached
        with torch.cuda.stream(get_capture_stream(self._device)):
            graph.capture_begin(self._pool)
            try:
                output = function()
            finally:
                graph.capture_end()
        self._pool = graph.pool()

        def replay_graph(_retained_tensors: list[Tensor] = live_tensors) -> T:
            graph.replay()
            return output

        return replay_graph

    def save_random_state(self) -> Callable[..., None]:
        """Return a function that restores the state of the device's generator."""
        generator = torch.cuda.default_generators[self._device.index or 0]
        saved_generator = generator.clone_state()

        def restore_random_state(after_failure: bool) -> None:
            if after_failure:  # a failed capture leaves the state object unusable
                generator.graphsafe_set_state(saved_generator)
            else:
                generator.set_state(saved_generator.get_state())

        return restore_random_state


def make_graph_recorder(device: torch.device) -> GraphRecorder | None:
    return GraphRecorder(device) if device.type == "cuda" else None
