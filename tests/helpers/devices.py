"""Run the device code on a GPU, and on CPU tensors where there is none."""

import numpy as np
import pytest
import torch
from helpers.trials import make_trial_request

from ld2bench.ipc.requests import ResourceLimits
from ld2bench.kernels import backend, reference
from ld2bench.kernels.arrays import move_array
from ld2bench.trial.execute import run_trial

EMULATED_DEVICE = torch.device("cpu:0")  # see ld2bench/kernels/arrays.py
GPU_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]
on_devices = pytest.mark.parametrize(
    "device", [EMULATED_DEVICE, pytest.param(torch.device("cuda:0"), marks=GPU_MARKS)], ids=str
)


class HostDraws:
    """A sampler's generator that draws equal values for every device."""

    def __init__(self, seed, device):
        self._generator, self._device = np.random.default_rng(seed), device

    def __getattr__(self, name):
        draw = getattr(self._generator, name)
        return lambda *args, **kwargs: move_array(draw(*args, **kwargs), self._device)


def use_torch_kernels(monkeypatch):
    """Replace the numba kernels, which view CPU tensors as NumPy arrays, with torch operations."""
    monkeypatch.setattr(backend, "select_backend", lambda _: backend.BackendChoice(reference))
    monkeypatch.setattr("ld2bench.kernels.cpu.fused.can_fuse", lambda _: False)


def run_trial_on(device, dataset, model, *, max_gpu_bytes=None, **options):
    """Return the TrialResponse of one trial on `device`, in this process."""
    limits = ResourceLimits.model_construct(device=str(device), max_gpu_bytes=max_gpu_bytes)
    request = make_trial_request(dataset, model, **options)
    return run_trial(request.model_copy(update={"limits": limits}))
