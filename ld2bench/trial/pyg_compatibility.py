"""Workarounds for PyG 2.8."""

import inspect
import typing
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def patch_pyg_inspector() -> None:
    """Give `typing._eval_type` a default for `type_params`, where it has none.

    PyG's inspector omits that argument, which Python 3.15 requires, so every `MessagePassing`
    constructor raises. Patching the callee also covers a PyG that is imported later.
    """
    eval_type = typing._eval_type  # type: ignore[attr-defined]
    parameter = inspect.signature(eval_type).parameters.get("type_params")
    if parameter and parameter.default is parameter.empty:
        eval_type.__defaults__ = ((),)


@contextmanager
def guard_pyg_import() -> Iterator[None]:
    """Keep an import of PyG from initializing CUDA, and from warning about `torch.jit.script`.

    PyG looks for "USE_MKL=OFF" in `torch.__config__.show()`, which queries the CUDA driver.
    """
    show_config = torch.__config__.show
    mkl_flag = "USE_MKL=ON" if torch.backends.mkl.is_available() else "USE_MKL=OFF"
    torch.__config__.show = lambda: mkl_flag
    warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)
    try:
        yield
    finally:
        torch.__config__.show = show_config
