"""A failure affects one trial, and is recorded with its cause and phase."""

import itertools
import re
from contextlib import suppress

import psutil
import pytest
from helpers.processes import (
    FAULT_MODEL_PATH,
    MIB,
    filter_running_processes,
    list_child_processes,
    read_fault_pids,
    wait_until,
)

from ld2bench.executors import monitor
from ld2bench.executors.base import ignore_progress
from ld2bench.executors.concurrent import ConcurrentExecutor
from ld2bench.runner.experiment import ExperimentResult


@pytest.mark.parametrize(
    ("fault", "phase", "status", "expected_text"),
    [
        ("raise", "precompute", "error", "ValueError: invalid ? text"),
        ("raise", "validate", "error", "ValueError"),
        ("exit", "train", "error", "exited with status 0"),
        ("segfault", "train", "killed", "Segmentation fault"),
        ("sigkill", "infer", "killed", "signal 9"),
        ("kill_fork_server", "train", "killed", "signal 9"),
        ("cuda_oom", "infer", "oom", "CUDA out of memory"),
        ("huge_tensor", "precompute", "oom", "allocate"),
    ],
)
def test_failure_does_not_affect_other_models(run, fault, phase, status, expected_text):
    records = run(
        models=["mlp", FAULT_MODEL_PATH, "sgc"], set={"fault": fault, "fault_phase": phase}
    )
    assert [record.status for record in records] == ["ok", status, "ok"]
    failed = records[1]
    assert failed.failure.phase == phase
    assert expected_text in failed.failure.message
    assert failed.measures.score is None
    assert failed.trial.settings["batch_size"] == 4096
    assert ExperimentResult(records, []).exit_status == (status != "oom")


def test_nan_loss_is_error(run):
    [record] = run(set={"fault_phase": "nan"})
    assert (record.status, record.failure.phase) == ("error", "train")
    assert "the loss is nan in epoch 1" in record.failure.message


def test_nan_loss_keeps_earlier_history(run, tmp_path):
    model_path = tmp_path / "late_nan.py"
    condition = 'self.config.fault_phase == "nan"'
    model_path.write_text(
        FAULT_MODEL_PATH.read_text()
        .replace(condition, "self.evaluation_count == 2")
        .replace("(torch.nan if", "(torch.nan if self.training and")
    )
    [record] = run(models=[model_path], set={"epochs": 5})
    assert record.status == "error"
    assert len(record.history.loss) == len(record.history.val_score) == 2


def test_failure_shows_user_frames_and_log_path(run, tmp_path, caplog):
    [record] = run(set={"fault": "raise", "fault_phase": "train"})
    assert set(re.findall(r'File "(.*)"', record.failure.traceback)) == {str(FAULT_MODEL_PATH)}
    assert "in forward" in caplog.text
    [log_path] = tmp_path.glob("results/logs/*.log")
    assert f"Full log: {log_path}" in caplog.text
    assert "execute.py" in log_path.read_text()


def test_hang_at_import_obeys_timeout(run, tmp_path, monkeypatch):
    monkeypatch.setattr("ld2bench.runner.inspection._MIN_TIMEOUT_S", 0)
    model_path = tmp_path / "hanging.py"
    model_path.write_text("import time\ntime.sleep(1000)")
    [record] = run(models=[model_path], timeout=0.3)
    assert "exceeded timeout (0.3s)" in record.failure.message


def test_crash_log_keeps_output_and_traceback(run, caplog):
    [record] = run(set={"fault": "segfault"})
    assert "output before the crash" in record.failure.log
    assert "fault_injection_model.py" in record.failure.log
    assert "fault_injection_model.py" in caplog.text


def test_log_size_is_bounded(run, tmp_path):
    [record] = run(set={"fault": "flood_output", "amount": 60})
    assert record.failure.log.rstrip().endswith("ZeroDivisionError: division by zero")
    [log_path] = tmp_path.glob("results/logs/*.log")
    assert log_path.stat().st_size < 20 * MIB


def test_unbounded_allocation_is_killed_near_max_ram(run):
    [record] = run(set={"fault": "allocate_until_killed", "fault_phase": "train"}, max_ram="2G")
    assert (record.status, record.failure.phase) == ("oom", "train")
    assert "above max_ram (2.0 GiB)" in record.failure.message
    assert 1500 * MIB < record.measures.peak_ram_bytes < 3000 * MIB


def test_max_ram_covers_child_processes(run):
    [baseline] = run()
    limit = baseline.measures.peak_anonymous_bytes + 200 * MIB
    [record] = run(set={"fault": "allocate_in_child", "amount": 400}, max_ram=limit)
    assert record.status == "oom"


def test_timeout_kills_native_hang_with_its_children(build_runner, tmp_path):
    pid_file, processes = tmp_path / "pid_file", set()
    trial_runner = build_runner(
        set={"fault": "hang_with_child", "fault_phase": "validate", "pid_file": pid_file},
        timeout="2s",
    )

    def on_progress(phase, epoch):
        if read_fault_pids(pid_file):
            with suppress(psutil.NoSuchProcess):
                trial = psutil.Process(read_fault_pids(pid_file)[0])
                processes.update([trial, *list_child_processes([trial])])

    record = trial_runner.local_executor.run(trial_runner.plan().jobs[0], on_progress)
    assert (record.status, record.failure.phase) == ("timeout", "validate")
    assert len(processes) == 2
    wait_until(
        lambda: not filter_running_processes(processes), "the trial and its child to end", 10
    )


def test_sigkill_is_oom_when_kernel_counts_oom_kill(run, monkeypatch):
    monkeypatch.setattr(monitor, "get_oom_kill_count", itertools.count().__next__)
    [record] = run(set={"fault": "sigkill"})
    assert (record.status, record.failure.message) == (
        "oom",
        "the kernel's OOM killer terminated the process",
    )


def test_interrupted_trial_leaves_no_events_for_next_trial(build_runner):
    trial_runner = build_runner(set={"fault": "sleep", "amount": 0.2}, runs=2)
    first, second = trial_runner.plan().jobs
    expected = trial_runner.local_executor.run(second).history.loss

    def interrupt(phase, epoch):
        if phase == "precompute":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trial_runner.local_executor.run(first, interrupt)
    assert trial_runner.local_executor.run(second).history.loss == expected


def test_interrupt_kills_all_concurrent_trials(build_runner, tmp_path):
    pid_file = tmp_path / "pids"
    trial_runner = build_runner(set={"fault": "hang", "pid_file": pid_file}, runs=2)

    def iter_jobs():
        yield from trial_runner.plan().jobs
        wait_until(lambda: len(read_fault_pids(pid_file)) == 2, "both trials to hang")
        raise KeyboardInterrupt

    executor = ConcurrentExecutor(trial_runner.local_executor, 3)
    with pytest.raises(KeyboardInterrupt):
        list(executor.run_all(iter_jobs(), lambda _: ignore_progress))
    pids = read_fault_pids(pid_file)
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), "the trials to end", 10)
