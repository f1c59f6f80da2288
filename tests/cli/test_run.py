import json
import shlex
from types import SimpleNamespace

import pytest
from helpers.trials import run_cli

from ld2bench.records.store import RecordStore
from ld2bench.runner.suite import PAPER_MODELS

pytestmark = pytest.mark.integration

FLAGS = shlex.split("--dataset synth-hetero --scale 0.1 --runs 1 --threads 1 --set epochs=2")


def get_imported_modules(*arguments):
    process = run_cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert process.returncode == 0, process.stderr
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in modules
    return modules


def read_modification_times(directory):
    paths = [*directory.glob("trials/**/*.*"), *directory.glob("report/**/*.*")]
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    process = run_cli("run", *FLAGS, "--out", directory)
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(directory=directory, stdout=process.stdout, stderr=process.stderr)


@pytest.mark.parametrize("label", ["LD²", "GCNJK-GS", "Majority class", "Generated"])
def test_run_prints_summary_on_stdout(completed_run, label):
    assert label in completed_run.stdout


def test_run_prints_progress_on_stderr(completed_run):
    assert completed_run.stderr.count("[7/7]") == 1


def test_run_writes_plots(completed_run):
    assert list(completed_run.directory.glob("report/**/*.png"))


def test_repeated_run_only_reads(completed_run):
    expected_times = read_modification_times(completed_run.directory)
    modules = get_imported_modules("run", *FLAGS, "--out", completed_run.directory)
    assert modules.isdisjoint({"torch", "numba", "matplotlib"})
    assert read_modification_times(completed_run.directory) == expected_times


def test_export_prints_one_row_per_trial(completed_run):
    rows = json.loads(run_cli("export", completed_run.directory, "--format", "json").stdout)
    assert sorted(row["model"] for row in rows) == sorted(PAPER_MODELS)
    assert all(row["peak_gpu_bytes"] is None and 0 < row["score"] < 1 for row in rows)


@pytest.mark.parametrize("command", ["--help", "list models", "list datasets", "list suites"])
def test_help_and_lists_import_no_numerical_library(command):
    assert get_imported_modules(*command.split()).isdisjoint({"torch", "numba", "numpy", "pandas"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model mixhopp", "Did you mean mixhop"),
        ("--dataset tolokerz", "Did you mean tolokers"),
        ("--suite quik", "Did you mean quick"),
        ("--model mlp --set hiden=3", "Did you mean hidden"),
        ("--model mlp --set mlp.hops=3", "Unknown setting 'hops'"),
        ("--model mlp --set mpl.lr=3", "Did you mean mlp"),
        ("--model mlp --set lr=fast", "lr = 'fast'"),
        ("--model ld2 --set channels=spectrl", "Did you mean spectral"),
        ("--set epochs", "KEY=VALUE"),
        ("--mode fullbatch", "'minibatch' or 'full'"),
        ("--settings missing.toml", "missing.toml"),
    ],
)
def test_invalid_flags_exit_2_before_any_trial(flags, message, tmp_path):
    process = run_cli("run", *FLAGS, *flags.split(), "--out", tmp_path / "out")
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.rglob("*.json"))


def test_run_reports_unavailable_dataset_and_continues(tmp_path):
    process = run_cli("run", *FLAGS, "--dataset", "pokec", "--model", "mlp", "--out", tmp_path)
    assert process.returncode == 1
    assert "https://" in process.stderr
    assert "pokec.mat" in process.stderr
    records, _ = RecordStore(tmp_path).load_records()
    assert [record.trial.dataset.origin for record in records] == ["generated"]
