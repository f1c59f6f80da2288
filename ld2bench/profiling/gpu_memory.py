"""GPU memory: the peaks of torch's allocator, and the usage that NVML reports for this process."""

import os
from dataclasses import dataclass
from typing import Any

import pynvml
import torch


@dataclass(frozen=True)
class GpuMemoryMeasures:
    """The GPU fields of `Measures`. A value that was not measured is None."""

    peak_gpu_bytes: int | None = None
    reserved_gpu_bytes: int | None = None
    process_gpu_bytes: int | None = None
    gpu_capacity_bytes: int | None = None
    resident_input_bytes: int | None = None


def get_gpu_uuid(device: torch.device) -> str:
    """Return the UUID of `device`. NVML's indices differ from CUDA's, so only a UUID is safe."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if device.index < len(visible_devices):
        identifier = visible_devices[device.index].strip()
        # For a MIG instance, CUDA may report the UUID of the parent GPU.
        if identifier.startswith("MIG-"):
            return identifier
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def _get_nvml_handle(device: torch.device) -> Any:
    uuid = get_gpu_uuid(device)
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError_NotFound:  # CUDA's UUID does not show whether it is a MIG instance
        return pynvml.nvmlDeviceGetHandleByUUID("MIG-" + uuid[4:])


def _get_capacity_bytes(device: torch.device, handle: Any) -> int:
    nvml_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    cuda_bytes = torch.cuda.get_device_properties(device).total_memory
    # With the handle of a MIG instance's parent, NVML reports the capacity of the entire GPU.
    return cuda_bytes if nvml_bytes > 1.5 * cuda_bytes else nvml_bytes


class GpuMemoryProfiler:
    """Tracks the peak memory of one GPU. CUDA must be initialized, or resetting the peaks fails."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._process_bytes: int | None = None
        self._capacity_bytes: int | None = None
        self._error_message: str | None = None
        self._resident_input_bytes: int | None = None
        self._baseline_bytes = torch.cuda.memory_allocated(device)
        self._handle = None
        torch.cuda.reset_peak_memory_stats(device)
        try:
            pynvml.nvmlInit()
            self._handle = _get_nvml_handle(device)
            self._capacity_bytes = _get_capacity_bytes(device, self._handle)
        except pynvml.NVMLError as error:
            self._error_message = f"NVML: {error}"

    def finish_precomputation(self, model_bytes: int) -> int:
        """Record the size of the inputs, and restart the peak. Return the peak so far."""
        peak_bytes = torch.cuda.max_memory_allocated(self.device)
        allocated_bytes = torch.cuda.memory_allocated(self.device) - self._baseline_bytes
        self._resident_input_bytes = max(allocated_bytes - model_bytes, 0)
        self.sample_process_memory()
        torch.cuda.reset_peak_memory_stats(self.device)
        return peak_bytes

    def sample_process_memory(self) -> None:
        """Query NVML. Torch retains reserved memory, so a sample after a phase is its peak."""
        if self._handle is None:
            return
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        except pynvml.NVMLError as error:
            self._handle, self._error_message = None, f"NVML: {error}"
            return
        used_bytes = sum(
            process.usedGpuMemory or 0 for process in processes if process.pid == os.getpid()
        )
        # In a container NVML may list host PIDs, so a matching PID can be another process. A valid
        # value exceeds torch's reserved memory, because it includes the CUDA context.
        if used_bytes > torch.cuda.memory_reserved(self.device):
            self._process_bytes = max(used_bytes, self._process_bytes or 0)
        elif self._error_message is None:
            self._error_message = "NVML reports no memory usage for this process"

    def get_measures(self) -> GpuMemoryMeasures:
        return GpuMemoryMeasures(
            peak_gpu_bytes=torch.cuda.max_memory_allocated(self.device),
            reserved_gpu_bytes=torch.cuda.max_memory_reserved(self.device),
            process_gpu_bytes=self._process_bytes,
            gpu_capacity_bytes=self._capacity_bytes,
            resident_input_bytes=self._resident_input_bytes,
        )

    def get_notes(self) -> list[str]:
        """Return the reason why an NVML value is missing, if one is."""
        if self._error_message and None in (self._process_bytes, self._capacity_bytes):
            return [f"Device memory is unavailable. {self._error_message}."]
        return []
