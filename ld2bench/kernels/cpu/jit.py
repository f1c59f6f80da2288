"""Numba kernels with fixed signatures, so that all can be compiled before timing starts."""

import time
from collections.abc import Callable
from typing import Any, Literal

import numba
import torch
from numba import types


def make_readonly_type(
    dtype: Any, dimension_count: int = 1, layout: Literal["C", "A"] = "C"
) -> Any:
    """Return the numba type of an input array. It also matches read-only memory maps."""
    return types.Array(dtype, dimension_count, layout, readonly=True)


OFFSETS = make_readonly_type(types.int64)
IDS = make_readonly_type(types.int32)
FLOATS = make_readonly_type(types.float32)


class Kernel:
    """A function that is compiled, or loaded from numba's cache, on first use."""

    def __init__(self, function: Callable, signatures: tuple[tuple, ...], parallel: bool) -> None:
        self.function = function
        self.signatures = signatures
        self.parallel = parallel
        self.compilation_seconds = 0.0
        self._dispatcher: Callable | None = None

    def compile(self) -> Callable:
        """Return the numba dispatcher, compiling every signature on the first call."""
        if self._dispatcher is None:
            start_time, thread_count = time.perf_counter(), torch.get_num_threads()
            self._dispatcher = numba.njit(
                list(self.signatures),
                cache=True,
                nogil=True,
                parallel=self.parallel,
                error_model="numpy",
            )(self.function)
            # Starting numba's OpenMP pool overwrites the thread count, which torch also uses.
            torch.set_num_threads(thread_count)
            self.compilation_seconds = time.perf_counter() - start_time
        return self._dispatcher

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self.compile()
        if self.parallel:
            numba.set_num_threads(get_thread_count())
        return dispatcher(*arguments)


_KERNELS: list[Kernel] = []


def register_kernel(*signatures: tuple, parallel: bool = False) -> Callable[[Callable], Kernel]:
    """Return a decorator that turns a function into a kernel for `compile_kernels` to load."""

    def register_function(function: Callable) -> Kernel:
        kernel = Kernel(function, signatures, parallel)
        _KERNELS.append(kernel)
        return kernel

    return register_function


def get_thread_count() -> int:
    """Return the kernels' thread count, which follows `torch.set_num_threads`."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def get_compilation_seconds() -> float:
    """Return the time that this process has spent compiling and loading kernels."""
    return sum(kernel.compilation_seconds for kernel in _KERNELS)


def compile_kernels(parallel: bool) -> None:
    """Load the serial or the parallel kernels. Forking is unsafe after loading parallel ones."""
    for kernel in _KERNELS:
        if kernel.parallel == parallel:
            kernel.compile()
