"""Device resolution, warm-up, and the description of hardware and libraries."""

import os
import platform
from importlib.metadata import version

import torch

from ld2bench import __version__
from ld2bench.errors import InputError
from ld2bench.ipc.requests import EnvironmentRequest, EnvironmentResponse
from ld2bench.kernels.backend import select_backend
from ld2bench.kernels.cpu.jit import compile_kernels
from ld2bench.profiling.gpu_memory import get_gpu_uuid
from ld2bench.records import Environment
from ld2bench.settings import Config
from ld2bench.system.resources import get_cpu_name
from ld2bench.trial.gpu_warm_up import warm_up_gpu

_LIBRARIES = ("torch", "torch_geometric", "numba", "numpy", "scipy")


def hide_gpus() -> None:
    """Hide every GPU from this process. Otherwise an optimizer initializes CUDA on a CPU too."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def resolve_device(device: str) -> str:
    """Return "cpu" or "cuda:N" for `device`. Raise InputError if torch cannot use that GPU."""
    if device == "cpu":
        return device
    gpu_count = torch.cuda.device_count()
    if device == "auto" and not gpu_count:
        return "cpu"
    index = int(device.partition(":")[2] or 0)
    if index >= gpu_count:
        raise InputError(
            f"There is no device {device}: torch {torch.__version__} sees {gpu_count} GPUs."
        )
    try:
        # NVML also counts GPUs whose driver is too old or whose architecture is unsupported.
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"torch {torch.__version__} cannot use cuda:{index}: {reason}") from None
    return f"cuda:{index}"


def describe_environment(device: str, thread_count: int) -> Environment:
    """Describe the hardware and libraries. `device` is "cpu" or "cuda:N"."""
    versions = {"python": platform.python_version(), "ld2bench": __version__}
    return Environment(
        device=device,
        cpu=get_cpu_name(),
        gpu=None if device == "cpu" else torch.cuda.get_device_name(device),
        threads=thread_count,
        system=f"{platform.system()} {platform.machine()}",
        versions=versions | {name: version(name) for name in _LIBRARIES},
    )


def probe_environment(request: EnvironmentRequest) -> EnvironmentResponse:
    fallback_reason = None
    try:
        device = resolve_device(request.device)
    except InputError as error:
        if request.device != "auto":
            raise
        device, fallback_reason = "cpu", str(error)
    # A first compilation would add to a trial's RAM.
    if device == "cpu":
        compile_kernels(parallel=True)
    else:
        select_backend(torch.device(device))
    return EnvironmentResponse(
        environment=describe_environment(device, request.threads),
        gpu_id=None if device == "cpu" else get_gpu_uuid(torch.device(device)),
        fallback_reason=fallback_reason,
    )


def warm_up(device: torch.device, config: Config, thread_count: int | None) -> None:
    """Run every lazy initialization, so that no timed phase includes one."""
    if thread_count:
        torch.set_num_threads(thread_count)
    if device.type == "cuda":
        # The few CPU kernels that a GPU trial may need are loaded on use, off the clock.
        warm_up_gpu(device, deterministic=config.deterministic)
        return
    compile_kernels(parallel=False)
    compile_kernels(parallel=True)
    layer = torch.nn.Conv2d(16, 16, 1, stride=2)
    optimizer = torch.optim.AdamW(layer.parameters(), fused=True)
    image = layer(torch.ones(1, 16, 32, 64))[0, 0]
    (image @ image.T).sum().backward()
    optimizer.step()
