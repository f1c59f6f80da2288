"""Scheduling of concurrent trials, on a simulated host whose trials start no process."""

import threading
import time
from pathlib import Path

import pytest
from helpers.records import make_dataset, make_record

from ld2bench.executors import concurrent, local
from ld2bench.executors.base import ignore_progress
from ld2bench.executors.concurrent import ConcurrentExecutor
from ld2bench.executors.local import LocalExecutor
from ld2bench.executors.monitor import ProcessResult
from ld2bench.ipc.requests import (
    EnvironmentRequest,
    EnvironmentResponse,
    MemoryEstimate,
    MemoryEstimateRequest,
    ResourceLimits,
    TrialRequest,
    TrialResponse,
    TuningOptions,
)
from ld2bench.registry.source import ModelSource

GIB = 1 << 30
LARGE_DATASET = make_dataset(nodes=10**6, edges=10**7)


class SimulatedExecutor(LocalExecutor):
    """Each trial needs `ram_bytes`, and lasts until the scheduler could have started another."""

    def __init__(self, gpu_count=0, ram_bytes=GIB, gpu_bytes=GIB, **limits):
        super().__init__(ResourceLimits(**limits))
        self.gpu_count, self.ram_bytes, self.gpu_bytes = gpu_count, ram_bytes, gpu_bytes
        self.running_devices, self.snapshots, self.estimate_statuses = [], [], []
        self.mutex = threading.Lock()

    def _send_with_retry(self, request, timeout_s, max_ram, on_progress):
        if isinstance(request, EnvironmentRequest):
            return ProcessResult(response=self.describe_device(request.device).model_dump())
        if isinstance(request, MemoryEstimateRequest):
            if self.estimate_statuses:
                return ProcessResult(status=self.estimate_statuses.pop())
            estimate = MemoryEstimate(
                ram_bytes=self.ram_bytes, min_ram_bytes=0, gpu_bytes=self.gpu_bytes
            )
            return ProcessResult(response=estimate.model_dump())
        with self.mutex:
            self.running_devices.append(request.limits.device)
            self.snapshots.append(sorted(self.running_devices))
        time.sleep(0.15)
        with self.mutex:
            self.running_devices.remove(request.limits.device)
        if self.ram_bytes > max_ram:
            return ProcessResult(status="oom")
        record = make_record()
        response = TrialResponse(measures=record.measures, history=record.history)
        return ProcessResult(response=response.model_dump())

    def describe_device(self, device):
        if not self.gpu_count:
            return EnvironmentResponse(environment=make_record().environment)
        device = device if ":" in device else "cuda:0"
        return EnvironmentResponse(
            environment=make_record(device=device, gpu="Test GPU").environment,
            gpu_id=device,
            gpu_count=self.gpu_count,
            free_gpu_bytes=10 * GIB,
        )

    @property
    def peak_devices(self):
        return max(self.snapshots, key=len)


@pytest.fixture(autouse=True)
def _simulate_host(monkeypatch):
    monkeypatch.setattr(local, "get_available_ram", lambda: 16 * GIB)
    for module in (local, concurrent):
        monkeypatch.setattr(module, "get_cpu_count", lambda: 4)


def make_job(run=0, dataset=None, search=None):
    return TrialRequest(
        trial=make_record(run=run, dataset=dataset).trial,
        label="MLP",
        settings_source="default",
        model=ModelSource(name="mlp"),
        dataset_directory=Path(),
        search=search,
    )


def run_jobs(executor, job_count, trial_count=4, **options):
    jobs = (make_job(run, **options) for run in range(trial_count))
    results = ConcurrentExecutor(executor, job_count).run_all(jobs, lambda _: ignore_progress)
    records = [record for _, record in results]
    assert sorted(record.trial.run for record in records) == list(range(trial_count))
    return records


def test_shared_device_reports_scores_without_costs():
    executor = SimulatedExecutor()
    for record in run_jobs(executor, 2):
        assert (record.environment.shared_device, record.environment.threads) == (True, 2)
        assert (record.measures.score, record.history.val_score) == (0.7, [0.3, 0.6, 0.5])
        assert record.measures.train_s is record.measures.peak_ram_bytes is None
        assert not record.history.train_s
    assert executor.peak_devices == ["cpu"] * 2


def test_one_job_for_each_gpu_reports_costs():
    executor = SimulatedExecutor(gpu_count=2)
    assert [record.measures.train_s for record in run_jobs(executor, 2)] == [2.0] * 4
    assert all(len(set(devices)) == len(devices) for devices in executor.snapshots)
    assert executor.peak_devices == ["cuda:0", "cuda:1"]


def test_device_index_restricts_jobs_to_one_gpu():
    executor = SimulatedExecutor(gpu_count=2, device="cuda:1")
    assert all(record.environment.shared_device for record in run_jobs(executor, 2))
    assert executor.peak_devices == ["cuda:1"] * 2


@pytest.mark.parametrize(
    "host", [{"ram_bytes": 5 * GIB}, {"gpu_count": 1, "gpu_bytes": 3 * GIB}], ids=["ram", "gpu"]
)
def test_estimates_limit_concurrency(host):
    executor = SimulatedExecutor(**host)
    run_jobs(executor, 4, dataset=LARGE_DATASET)
    assert len(executor.peak_devices) == 2


def test_trial_above_its_reservation_runs_again_alone():
    executor = SimulatedExecutor(ram_bytes=10 * GIB)
    assert [record.status for record in run_jobs(executor, 2, trial_count=2)] == ["ok", "ok"]
    assert executor.snapshots[-2:] == [["cpu"], ["cpu"]]


@pytest.mark.parametrize("job_count", [1, 3, None])
@pytest.mark.parametrize(("dataset", "expected"), [(None, 1), (LARGE_DATASET, 4)])
def test_search_thread_count_is_independent_of_job_count(job_count, dataset, expected):
    executor = SimulatedExecutor()
    records = run_jobs(executor, job_count, 2, dataset=dataset, search=TuningOptions())
    assert [record.environment.threads for record in records] == [expected] * 2
    assert len(executor.peak_devices) * expected <= 4


def test_timed_out_estimate_is_requested_again():
    executor = SimulatedExecutor()
    executor.estimate_statuses = ["timeout"]
    assert executor.estimate_memory(make_job(), on_gpu=False) is None
    assert executor.estimate_memory(make_job(), on_gpu=False).ram_bytes == GIB
