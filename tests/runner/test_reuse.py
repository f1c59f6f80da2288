"""The rules for reusing a record under other hardware and memory limits."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers.records import make_record

from ld2bench.executors.base import MemoryLimits
from ld2bench.ipc.requests import ResourceLimits, TrialRequest
from ld2bench.records import Failure
from ld2bench.records.store import RecordStore
from ld2bench.registry.source import ModelSource
from ld2bench.runner.reuse import RerunReason, ReusePolicy


def find_reason(record, memory=(None, None), is_sequential=True, **limits):
    executor = SimpleNamespace(
        limits=ResourceLimits(**limits),
        is_sequential=is_sequential,
        get_memory_limits=lambda on_gpu: MemoryLimits(*memory),
    )
    job = TrialRequest(
        trial=record.trial,
        label=record.label,
        settings_source="default",
        model=ModelSource(name="mlp"),
        dataset_directory=Path(),
    )
    return ReusePolicy(RecordStore(Path()), executor, False).find_rerun_reason(record, job)


@pytest.mark.parametrize(
    ("stored_device", "limits", "is_reused"),
    [
        ("cpu", {}, True),
        ("cpu", {"device": "cpu", "threads": 2}, True),
        ("cpu", {"threads": 1}, False),
        ("cpu", {"device": "cuda"}, False),
        ("cuda:1", {"device": "cuda"}, True),
        ("cuda:1", {"device": "cuda:0"}, False),
        ("cuda:1", {"device": "cpu"}, False),
    ],
)
def test_named_hardware_must_match(stored_device, limits, is_reused):
    expected = None if is_reused else RerunReason.OTHER_HARDWARE
    assert find_reason(make_record(device=stored_device, threads=2), **limits) is expected


@pytest.mark.parametrize(
    ("message", "memory", "limits", "is_retried"),
    [
        ("MemoryError", (105, 100), {}, False),
        ("MemoryError", (120, 100), {}, True),
        ("MemoryError", (100, 200), {}, False),
        ("MemoryError", (101, 100), {"max_ram_bytes": 101}, True),
        ("CUDA out of memory", (200, 105), {}, False),
        ("CUDA out of memory", (100, 120), {}, True),
        ("CUDA out of memory", (100, 101), {"max_gpu_bytes": 101}, True),
    ],
)
def test_oom_is_retried_with_more_of_exhausted_memory(message, memory, limits, is_retried):
    failure = Failure(phase="train", message=message)
    record = make_record(status="oom", failure=failure, max_ram_bytes=100, max_gpu_bytes=100)
    assert find_reason(record, memory, **limits) is (RerunReason.FAILED if is_retried else None)


def test_shared_device_is_measured_again_by_one_job_only():
    record = make_record(shared_device=True)
    assert find_reason(record) is RerunReason.NO_COSTS
    assert find_reason(record, is_sequential=False) is None


def test_unknown_dependencies_are_stale():
    assert find_reason(make_record(dependencies=None)) is RerunReason.STALE
