"""A repeated command runs the missing trials, and never reuses the record of another trial."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.processes import FAULT_MODEL_PATH, build_experiment, read_fault_pids

import ld2bench
from ld2bench.data.generators import block_model
from ld2bench.executors.local import LocalExecutor
from ld2bench.records.store import RecordStore
from ld2bench.reporting.runs import group_runs
from ld2bench.runner.experiment import Runner, open_runner
from ld2bench.utils.files import write_atomically


@pytest.fixture
def flag_path(tmp_path):
    """Create the file whose existence enables the injected fault."""
    path = tmp_path / "flag_file"
    path.touch()
    return path


@pytest.fixture
def store(tmp_path):
    return RecordStore(tmp_path / "results")


def read_modification_times(store):
    return {path.name: path.stat().st_mtime_ns for path in store.directory.glob("trials/*")}


@pytest.mark.parametrize(("fault", "status"), [("sigkill", "killed"), ("disk_full", "error")])
def test_resume_repeats_only_externally_failed_trial(run, store, flag_path, fault, status):
    options = {"models": ["mlp", FAULT_MODEL_PATH], "set": {"fault": fault, "flag_file": flag_path}}
    assert [record.status for record in run(**options)] == ["ok", status]
    initial_times = read_modification_times(store)
    flag_path.unlink()
    assert [record.status for record in run(**options)] == ["ok", "ok"]
    [(rewritten_name, _)] = read_modification_times(store).items() - initial_times.items()
    assert "fault-injection-model" in rewritten_name
    assert rewritten_name in initial_times


@pytest.mark.parametrize("fault", ["raise", "segfault", "cuda_oom"])
def test_model_failure_is_reused_without_retry_failed(run, flag_path, fault):
    settings = {"fault": fault, "flag_file": flag_path}
    failed_records = run(set=settings)
    flag_path.unlink()
    assert run(set=settings) == failed_records
    assert run(set=settings, retry_failed=True)[0].status == "ok"


def test_timeout_is_reused_until_limit_increases(run, flag_path):
    settings = {"fault": "hang", "flag_file": flag_path}
    failed_records = run(set=settings, timeout=1)
    flag_path.unlink()
    assert run(set=settings, timeout=1) == failed_records
    assert run(set=settings, timeout=60)[0].status == "ok"


@pytest.mark.parametrize("higher_limit", ["4G", None])
def test_oom_is_reused_until_limit_increases(run, higher_limit):
    [failed_record] = run(max_ram="10M")
    assert failed_record.status == "oom"
    assert run(max_ram="5M") == [failed_record]
    assert run(max_ram=higher_limit)[0].status == "ok"


def test_completed_experiment_starts_no_process(run, tiny_dataset, store, monkeypatch):
    records = run(runs=2)
    monkeypatch.setattr("ld2bench.executors.local.ForkServerClient", None)
    with open_runner(build_experiment(tiny_dataset, store.directory, runs=2)) as runner:
        assert runner.run(runner.plan()).records == records


@pytest.mark.parametrize("corruption", ["empty", "truncated", "other_trial"])
def test_corrupt_record_is_logged_and_recomputed(run, store, caplog, corruption):
    first, second = run(runs=2)
    assert first.status == "ok"
    path = store.get_path(first.trial)
    contents = {
        "empty": b"",
        "truncated": path.read_bytes()[:500],
        "other_trial": store.get_path(second.trial).read_bytes(),
    }
    path.write_bytes(contents[corruption])
    assert run(runs=2)[0].history.loss == first.history.loss
    assert str(path) in caplog.text
    assert store.load_record(first.trial).trial == first.trial


def test_failed_rerun_for_predictions_preserves_record(run, store, flag_path):
    settings = {"fault": "sigkill", "flag_file": flag_path}
    flag_path.unlink()
    [expected] = run(set=settings)
    flag_path.touch()
    assert run(set=settings, save_predictions=True)[0].status == "killed"
    assert store.load_record(expected.trial) == expected


def test_full_disk_loses_only_current_trial(build_runner, run, store, monkeypatch):
    experiment_runner = build_runner(runs=3)
    plan, original_fsync = experiment_runner.plan(), os.fsync

    def fail_after_first_record(descriptor):
        if any(not name.endswith(".part") for name in read_modification_times(store)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_first_record)
        with pytest.raises(OSError, match=r"No space left on device: .*trials.*\.json"):
            experiment_runner.run(plan)
    initial_times = read_modification_times(store)
    assert len(initial_times) == 1
    assert [record.status for record in run(runs=3)] == ["ok"] * 3
    assert read_modification_times(store).items() > initial_times.items()


def test_cleanup_removes_temporary_files_of_dead_processes_only(run, store):
    trial_directory = store.directory / "trials"
    code = (
        "import os, pathlib, sys\n"
        "from ld2bench.utils.files import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path:\n"
        "    path.write_text('{')\n"
        "    os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, trial_directory / "a.json"], check=True)
    assert len(list(trial_directory.glob(".*"))) == 1
    recent_remote_path = trial_directory / ".00000000-1-ab.part"
    expired_remote_path = trial_directory / ".00000000-2-ab.part"
    recent_remote_path.touch()
    expired_remote_path.touch()
    os.utime(expired_remote_path, (0, 0))
    with write_atomically(trial_directory / "b.txt") as active_path:
        active_path.touch()
        run()
        assert set(trial_directory.glob(".*")) == {active_path, recent_remote_path}


def test_concurrent_runners_run_every_trial_once(build_runner, tmp_path, store):
    pid_path = tmp_path / "pids"
    first_runner = build_runner(runs=6, set={"fault": "sleep", "amount": 0.1, "pid_file": pid_path})
    plan = first_runner.plan()
    with LocalExecutor(first_runner.experiment.limits) as executor, ThreadPoolExecutor() as pool:
        assert executor.environment_response  # starts the fork server, so that the runs overlap
        second_runner = Runner(first_runner.experiment, executor, executor)
        first, second = pool.map(Runner.run, [first_runner, second_runner], [plan, plan])
    assert first.records == second.records
    assert len(read_fault_pids(pid_path)) == len(store.load_records()[0]) == 6


def test_changed_input_gets_separate_record_and_cell(run, tiny_dataset, store, tmp_path):
    model_path = shutil.copy(FAULT_MODEL_PATH, tmp_path)

    def load_graph(**changes):
        arrays = {
            "features": tiny_dataset.features,
            "labels": tiny_dataset.labels,
            "split": tiny_dataset.split(0, 0),
        }
        return ld2bench.load(tiny_dataset.adjacency(), name="custom", **arrays | changes)

    base_options = {"dataset": load_graph(), "models": [model_path]}
    variants = [
        {},
        {"set": {"lr": 0.5}},
        {"dataset": load_graph(features=np.flip(tiny_dataset.features, 0))},
        {"dataset": load_graph(split=tiny_dataset.split(1, 0))},
        {"dataset": block_model(nodes=200, edges=700, features=8, classes=3, name="custom")},
    ]
    records = [run(**base_options | variant)[0] for variant in variants]
    (tmp_path / FAULT_MODEL_PATH.name).write_text(
        FAULT_MODEL_PATH.read_text().replace("else 1)", "else 2)")
    )
    records += run(**base_options)
    assert len({tuple(record.history.loss) for record in records}) == 6
    assert [len(group.records) for group in group_runs(store.load_records()[0])] == [1] * 6


def test_record_fields_suffice_to_reproduce_trial(run, tmp_path, store):
    for seed in (3, 4):
        run(models=["gcnjk"], runs=2, seed=seed, set={"hidden": 8, "lr": 0.05})
    records, _ = store.load_records()
    seeds_and_runs = {(record.trial.seed, record.trial.run) for record in records}
    assert seeds_and_runs == {(3, 0), (3, 1), (4, 0), (4, 1)}
    for expected in records:
        trial = expected.trial
        assert {"python", "torch", "ld2bench"} <= expected.environment.versions.keys()
        options = {"models": [trial.model], "set": trial.settings, "seed": trial.seed}
        actual = run(**options, runs=trial.run + 1, out=tmp_path / "reproduced")[-1]
        assert actual.trial == trial  # includes the digests of the dataset and the model
        assert actual.measures.score == expected.measures.score
        assert actual.history.loss == expected.history.loss


def test_predictions_are_independent_of_model_order(run, tmp_path):
    def compute_predictions(models):
        output_directory = tmp_path / models[0]
        records = run(models=models, out=output_directory, save_predictions=True)
        assert all(record.environment.deterministic for record in records)
        return {path.name: path.read_bytes() for path in output_directory.glob("predictions/*.csv")}

    expected = compute_predictions(["ld2", "linkx", "gcnjk"])
    assert len(expected) == 3
    assert compute_predictions(["gcnjk", "linkx", "ld2"]) == expected
