"""The interface of the sparse products, and the choice of its implementation."""

import logging
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels import reference
from ld2bench.kernels.cpu import backend as numba_backend
from ld2bench.kernels.operands import CsrStructure, FactoredCsr

logger = logging.getLogger(__name__)

_MAX_RELATIVE_ERROR = 1e-4


class Backend(Protocol):
    """A module of sparse products. It moves sparse operands to the device of the dense ones."""

    NAME: str

    def evaluate_polynomial(
        self, factors: Sequence[FactoredCsr], x: Tensor, coefficients: Sequence[float]
    ) -> Tensor:
        """Return Σ_k coefficients[k] · Tᵏ x, for the product T of `factors` and a degree ≥ 1."""

    def compute_edge_dots(self, pattern: CsrStructure, at_row: Tensor, at_column: Tensor) -> Tensor:
        """Return at_row[u] · at_column[v] for every stored entry (u, v)."""


class BackendChoice(NamedTuple):
    backend: Backend
    fallback_reason: str | None = None  # why the reference backend replaces Triton


def get_backend(device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Return the backend for dense operands of `device` and `dtype`."""
    return select_backend(device).backend if dtype == torch.float32 else reference


@cache
def select_backend(device: torch.device) -> BackendChoice:
    """Choose the float32 backend. On a GPU, this compiles and checks every Triton kernel."""
    if device.type == "cpu":
        return BackendChoice(numba_backend)
    if device.type != "cuda":
        return BackendChoice(reference)
    if device.index is None:
        return select_backend(torch.device("cuda", torch.cuda.current_device()))
    with torch.cuda.device(device):
        return load_triton_backend(device)


def load_triton_backend(device: torch.device) -> BackendChoice:
    """Return the Triton backend if it equals the reference on `device`, and else the reference."""
    try:
        backend: Any = import_module("ld2bench.kernels.cuda.spmm")
        check_backend(backend, device, backend.CHECKED_WIDTHS)
    except Exception as error:  # no Triton, no C compiler, an unsupported GPU or a wrong result
        detail = str(error).strip().partition("\n")[0]
        reason = f"Sparse products use torch.sparse. Triton: {type(error).__name__}: {detail}"
        logger.warning("%s", reason)
        return BackendChoice(reference, reason)
    return BackendChoice(backend)


def check_backend(backend: Backend, device: torch.device, widths: Sequence[int]) -> None:
    """Raise ArithmeticError unless `backend` on `device` equals the float64 reference on a CPU."""
    generator = np.random.default_rng(0)
    node_count = 48
    # The densities give an empty row, short rows, and a row that is split into segments.
    densities = np.array([0, 1, *[0.1] * (node_count - 2)])
    is_stored = generator.random((node_count, node_count)) < densities[:, None]
    indices = is_stored.nonzero()[1].astype(np.int32)
    pattern = CsrStructure(np.append(0, is_stored.sum(1).cumsum()), indices, node_count)
    scalings = 0.5 + generator.random((3, node_count), np.float32)
    values = generator.standard_normal(len(indices), np.float32)
    factors = [FactoredCsr(pattern, values, *scalings), FactoredCsr(pattern)]

    def compute_products(backend: Backend, x: Tensor) -> list[Tensor]:
        return [
            backend.evaluate_polynomial(factors, x, (0.5, -2.0)),
            backend.compute_edge_dots(pattern, x, x.flip(0)),
        ]

    for width in widths:
        x = torch.from_numpy(generator.standard_normal((node_count, width), np.float32))
        outputs = compute_products(backend, x.to(device))
        for actual, expected in zip(outputs, compute_products(reference, x.double()), strict=True):
            error = float((actual.cpu() - expected).norm() / expected.norm())
            if not error <= _MAX_RELATIVE_ERROR:
                raise ArithmeticError(f"the relative error at width {width} is {error:.2g}")
