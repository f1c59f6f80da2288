"""A result is reused only while everything that its trial loaded is unchanged."""

import shutil
from dataclasses import replace

import pytest
from helpers.processes import FAULT_MODEL_PATH, build_experiment

import ld2bench
from ld2bench.executors.concurrent import ConcurrentExecutor
from ld2bench.executors.debug import DebugExecutor
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import Runner
from ld2bench.utils.paths import get_cache_directory

MODEL_SOURCE = """
import sys
from pathlib import Path

from torch import nn

from ld2bench import Model, settings

PROJECT = Path(__file__).parents[1]
sys.path.append(str(PROJECT / "library"))
import scaling

class Config(settings.Config):
    offset: int = scaling.OFFSET

class Net(Model):
    def __init__(self, config: Config, shape):
        super().__init__(config, shape)
        self.linear = nn.Linear(shape.features, shape.classes)
        self.scale = scaling.get_scale() * float((PROJECT / "scale.txt").read_text())
        (PROJECT / "output.txt").write_text((PROJECT / "output.txt").read_text() + "x")
        print("the scale is", self.scale)

    @staticmethod
    def precompute(graph, config):
        return {"x": graph.feature_rows()}

    def forward(self, x):
        return self.linear(x) * self.scale
"""
HELPER_SOURCE = "OFFSET = 0\ndef get_scale():\n    return 1 / 1\n"


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    files = {
        "models/net.py": MODEL_SOURCE,
        "library/scaling.py": HELPER_SOURCE,
        "scale.txt": "1",
        "output.txt": "",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture
def run_project(run, project):
    return lambda **options: run(models=[project / "models/net.py"], **options)


@pytest.fixture
def store(tmp_path):
    return RecordStore(tmp_path / "results")


def edit_file(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


@pytest.mark.parametrize(
    ("file_name", "old_text"), [("library/scaling.py", "1 / 1"), ("scale.txt", "1")]
)
def test_edit_of_loaded_file_replaces_every_run(run_project, project, store, file_name, old_text):
    first, _ = run_project(runs=2)
    edit_file(project / file_name, old_text, "3" + old_text[1:])
    [second] = run_project(runs=1)
    assert second.history.loss != first.history.loss
    assert store.load_records() == ([second], [])
    assert len(store.get_archive(first).load_records()[0]) == 2


def test_result_survives_failed_rerun_and_returns_after_revert(run_project, project, store):
    [expected] = run_project()
    edit_file(project / "library/scaling.py", "/ 1", "/ 0")
    run_project()
    assert store.load_record(expected.trial).status == "error"
    edit_file(project / "library/scaling.py", "/ 0", "/ 1")
    [actual] = run_project()
    assert (actual.finished, actual.measures) == (expected.finished, expected.measures)
    assert store.load_record(expected.trial) == actual


def test_moved_project_is_reused(run, run_project, project, tmp_path):
    expected = run_project()
    shutil.move(project, tmp_path / "moved")
    assert run(models=[tmp_path / "moved/models/net.py"]) == expected


def test_cached_inspection_follows_helper_module(build_runner, project):
    runner = build_runner(models=[project / "models/net.py"])
    assert runner.plan().jobs[0].trial.settings["offset"] == 0
    edit_file(project / "library/scaling.py", "OFFSET = 0", "OFFSET = 7")
    assert runner.plan().jobs[0].trial.settings["offset"] == 7


def test_truncated_inspection_cache_is_rebuilt(build_runner):
    expected = build_runner().plan().jobs
    for path in get_cache_directory("inspections").iterdir():
        path.write_bytes(path.read_bytes()[:40])
    assert build_runner().plan().jobs == expected


def test_file_that_native_code_reads_is_tracked(run_project, project):
    (project / "models/table.h5").write_text("1")
    edit_file(project / "models/net.py", "import scaling", "import scaling\nTABLE = 'table.h5'")
    assert "model:table.h5" in run_project()[0].dependencies


def test_baseline_depends_on_computing_modules_only(run):
    [record] = run(models=["mlp"])
    assert {"ld2bench:layers.py", "ld2bench:training/trainer.py"} <= record.dependencies.keys()
    unrelated_prefixes = tuple(f"ld2bench:{name}/" for name in ("ld2", "reporting", "records"))
    assert not [key for key in record.dependencies if key.startswith(unrelated_prefixes)]


def test_other_release_of_layers_runs_again(run, store):
    [record] = run(models=["mlp"])
    dependencies = record.dependencies | {"ld2bench:layers.py": "0" * 20}
    store.save_record(record.model_copy(update={"dependencies": dependencies}))
    assert run(models=["mlp"])[0].finished > record.finished


def test_source_and_output_are_stored(run_project, store):
    [record] = run_project()
    paths = store.get_source_directory(record.trial).rglob("*.py")
    expected = {"net.py": MODEL_SOURCE, "scaling.py": HELPER_SOURCE}
    assert {path.name: path.read_text() for path in paths} == expected
    assert "the scale is 1.0" in store.get_log_path(record.trial).read_text()


def test_reuse_after_other_settings_sets_selected(run, store):
    [first] = run()
    assert run()[0].selected is None
    [second] = run(set={"lr": 0.5})
    run()
    stored = store.load_record(first.trial)
    assert stored.finished == first.finished < second.finished < stored.selected


def test_replayed_failure_shows_reason_and_flag(run, caplog):
    run(set={"fault": "raise"})
    caplog.clear()
    run(set={"fault": "raise"})
    assert "ValueError: invalid" in caplog.text
    assert "--retry-failed" in caplog.text


@pytest.mark.parametrize("renamed_text", ["user", "spam"])
def test_predictions_follow_renamed_ids_and_classes(run, store, tmp_path, renamed_text):
    directory = tmp_path / "graph"
    directory.mkdir()
    nodes = [f"user{index:02},{['ham', 'spam'][index % 2]},{index % 7}" for index in range(40)]
    (directory / "nodes.csv").write_text("\n".join(["id,label,age", *nodes]))
    (directory / "edges.csv").write_text("source,target\nuser00,user01\nuser01,user02\n")
    [first] = run(dataset=ld2bench.load(directory), save_predictions=True)
    for path in directory.iterdir():
        edit_file(path, renamed_text, "renamed")
    [second] = run(dataset=ld2bench.load(directory), save_predictions=True)
    assert second.trial.id == first.trial.id
    assert "renamed" in store.get_predictions_path(second.trial).read_text()


def test_concurrent_trials_overlap_and_equal_sequential_ones(build_runner, tmp_path, run):
    # Each trial waits for the other one to start.
    model_path = tmp_path / "rendezvous.py"
    model_path.write_text(
        FAULT_MODEL_PATH.read_text()
        + "\ndef wait_for_two_pids(_):\n"
        + f"    while len(Path({str(tmp_path / 'pids')!r}).read_text().split()) < 2:\n"
        + "        time.sleep(0.01)\n"
        + "FAULTS['none'] = wait_for_two_pids\n"
    )
    options = {"models": [model_path], "runs": 2, "set": {"pid_file": tmp_path / "pids"}}
    runner = build_runner(timeout=20, **options)
    runner = replace(runner, executor=ConcurrentExecutor(runner.local_executor, 2))
    shared_records = runner.run(runner.plan()).records
    assert runner.run(runner.plan()).records == shared_records
    for shared, measured in zip(shared_records, run(**options), strict=True):
        assert shared.history.loss == measured.history.loss
        assert shared.measures.train_s is None
        assert measured.measures.train_s > 0


def test_debug_executor_runs_in_this_process_and_stores_nothing(
    tiny_dataset, project, tmp_path, monkeypatch, capsys
):
    edit_file(project / "models/net.py", "        print(", "        breakpoint()\n        print(")
    breakpoints = []
    monkeypatch.setattr("sys.breakpointhook", lambda: breakpoints.append(1))
    experiment = build_experiment(
        tiny_dataset, tmp_path / "results", models=[project / "models/net.py"]
    )
    with DebugExecutor(experiment.limits) as executor:
        [job] = Runner(experiment, executor, executor).plan().jobs
        assert executor.run(job).status == "ok"
        edit_file(project / "library/scaling.py", "1 / 1", "1.0 / 0")
        assert executor.run(job).status == "error"
    output = capsys.readouterr()
    assert breakpoints
    assert "the scale is 1.0" in output.out
    assert "ZeroDivisionError" in output.err
    assert not (tmp_path / "results").exists()
