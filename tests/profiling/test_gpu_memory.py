"""GpuMemoryProfiler against mocks of NVML and torch.cuda."""

import os
from types import SimpleNamespace

import pynvml
import pytest
import torch

from ld2bench.profiling.gpu_memory import GpuMemoryProfiler, get_gpu_uuid

GIB = 2**30
CAPACITY_BY_UUID = {"GPU-aaaa": 24 * GIB, "GPU-bbbb": 8 * GIB, "MIG-cccc": 5 * GIB}
DEVICE = torch.device("cuda:0")
PID = os.getpid()


def make_failing_function(error_code):
    def raise_error(*_):
        raise pynvml.NVMLError(error_code)

    return raise_error


def get_mock_handle(uuid):
    if uuid not in CAPACITY_BY_UUID:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    return uuid


@pytest.fixture
def profile_gpu(monkeypatch):
    def profile(visible="1", uuid="bbbb", cuda_gib=7.8, usage=((PID, 2 * GIB),), **nvml_overrides):
        """Return the measures and notes of one GPU. `usage` holds NVML's (pid, bytes) pairs."""
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        cuda_results = {
            "get_device_properties": SimpleNamespace(uuid=uuid, total_memory=int(cuda_gib * GIB)),
            "reset_peak_memory_stats": None,
            "max_memory_allocated": GIB // 2,
            "max_memory_reserved": GIB,
            "memory_reserved": GIB,
            "memory_allocated": 0,
        }
        for name, result in cuda_results.items():
            monkeypatch.setattr(torch.cuda, name, lambda _, result=result: result)
        processes = [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in usage]
        nvml_functions = {
            "nvmlInit": lambda: None,
            "nvmlDeviceGetHandleByUUID": get_mock_handle,
            "nvmlDeviceGetMemoryInfo": lambda uuid: SimpleNamespace(total=CAPACITY_BY_UUID[uuid]),
            "nvmlDeviceGetComputeRunningProcesses": lambda _: processes,
        }
        for name, function in (nvml_functions | nvml_overrides).items():
            monkeypatch.setattr(pynvml, name, function)

        profiler = GpuMemoryProfiler(DEVICE)
        profiler.sample_process_memory()
        measures = profiler.get_measures()
        assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
        assert (measures.peak_gpu_bytes, measures.reserved_gpu_bytes) == (GIB // 2, GIB)
        return measures, profiler.get_notes()

    return profile


@pytest.mark.parametrize("visible", ["1", "GPU-bbbb", "GPU-bb"])
def test_profiler_finds_gpu_exposed_by_index_or_uuid(profile_gpu, visible):
    measures, notes = profile_gpu(visible, usage=[(1, 5 * GIB), (PID, 2 * GIB)])
    assert (measures.gpu_capacity_bytes, measures.process_gpu_bytes) == (8 * GIB, 2 * GIB)
    assert not notes
    assert get_gpu_uuid(DEVICE) == "GPU-bbbb"


@pytest.mark.parametrize(
    "usage",
    [[(1, 5 * GIB)], [], [(PID, 0)], [(PID, None)], [(PID, GIB // 8)]],
    ids=["host_pids", "no_processes", "zero", "wddm", "pid_collision"],
)
def test_process_memory_is_none_without_valid_nvml_entry(profile_gpu, usage):
    measures, notes = profile_gpu(usage=usage)
    assert (measures.gpu_capacity_bytes, measures.process_gpu_bytes) == (8 * GIB, None)
    assert "unavailable" in notes[0]


@pytest.mark.parametrize(
    ("visible", "uuid"),
    [("MIG-cccc", "aaaa"), ("0", "cccc"), ("0", "aaaa")],
    ids=["uuid_in_environment", "cuda_reports_instance", "cuda_reports_parent"],
)
def test_capacity_is_that_of_mig_instance(profile_gpu, visible, uuid):
    measures, _ = profile_gpu(visible, uuid, cuda_gib=5)
    assert measures.gpu_capacity_bytes == 5 * GIB


@pytest.mark.parametrize(
    ("function_names", "error_code", "message"),
    [
        (
            ["nvmlDeviceGetMemoryInfo", "nvmlDeviceGetComputeRunningProcesses"],
            pynvml.NVML_ERROR_NO_PERMISSION,
            "Insufficient Permissions",
        ),
        (["nvmlInit"], pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "Library Not Found"),
    ],
)
def test_nvml_error_leaves_only_allocator_peaks(profile_gpu, function_names, error_code, message):
    overrides = dict.fromkeys(function_names, make_failing_function(error_code))
    measures, notes = profile_gpu(**overrides)
    assert (measures.gpu_capacity_bytes, measures.process_gpu_bytes) == (None, None)
    assert message in notes[0]
