"""The report directory, the terminal summary and the `report` command."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from helpers.records import make_dataset, make_grid, make_record, make_runs, store_records
from typer.testing import CliRunner

from ld2bench.cli import app
from ld2bench.errors import InputError
from ld2bench.records.store import RecordStore
from ld2bench.reporting import contents
from ld2bench.reporting.report import render_summary, write_report

RECORDS = make_grid(["mlp", "sgc", "linkx"], [make_dataset("a"), make_dataset("b")], 3)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def build_command_without(modules, *arguments):
    """Return an ld2bench command line that fails if it imports one of `modules`."""
    script = (
        "import sys; from ld2bench.cli import app; app(standalone_mode=False);"
        f"assert not {modules} & set(sys.modules)"
    )
    return [sys.executable, "-c", script, *arguments]


@pytest.mark.integration
def test_concurrent_reports_are_identical_without_torch(tmp_path):
    results = store_records(tmp_path / "results", RECORDS)
    (tmp_path / "matplotlibrc").write_text("font.size: 30\naxes.facecolor: red\n")
    processes = [
        subprocess.Popen(
            build_command_without({"torch", "numba"}, "report", results),
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.DEVNULL,
        )
        for seed in "12"
    ]
    write_report(RECORDS[::-1] + RECORDS[:2], tmp_path / "expected")
    assert [process.wait() for process in processes] == [0, 0]
    assert read_files(results / "report") == read_files(tmp_path / "expected")
    assert len(list(tmp_path.glob("expected/plots/*"))) == 14


@pytest.mark.integration
def test_up_to_date_report_imports_no_heavy_library(tmp_path):
    write_report(RECORDS, store_records(tmp_path, RECORDS) / "report", plots=False)
    command = build_command_without(
        {"matplotlib", "pandas", "scipy"}, "report", tmp_path, "--no-plots"
    )
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.integration
def test_report_without_plots_skips_matplotlib_and_scipy_stats(tmp_path):
    modules = {"matplotlib", "pandas", "scipy.stats"}
    command = build_command_without(
        modules, "report", store_records(tmp_path, RECORDS), "--no-plots"
    )
    subprocess.run(command, check=True, capture_output=True)


def test_report_is_rebuilt_only_after_change(tmp_path, monkeypatch):
    spy = Mock(wraps=contents.build_document)
    monkeypatch.setattr(contents, "build_document", spy)

    def triggers_rebuild(records):
        spy.reset_mock()
        write_report(records, tmp_path, plots=False)
        return spy.called

    assert triggers_rebuild(RECORDS)
    expected = read_files(tmp_path)
    assert not triggers_rebuild(RECORDS[::-1])
    (tmp_path / "report.html").unlink()
    assert triggers_rebuild(RECORDS)
    (tmp_path / "report.md").unlink()
    assert triggers_rebuild(RECORDS)
    assert read_files(tmp_path) == expected
    assert triggers_rebuild([make_record("mlp", 0.123, dataset=make_dataset("a")), *RECORDS[1:]])


def test_report_removes_only_stale_generated_files(tmp_path):
    output_directory = tmp_path / "out"
    write_report([make_record(mode="full")], output_directory, plots=False)
    user_paths = [
        output_directory / "tables" / "mine.csv",
        output_directory / "notes.md",
        tmp_path / "outside.txt",
    ]
    for path in user_paths:
        path.write_text("mine")
    with (output_directory / ".files").open("a") as manifest:
        manifest.write("../outside.txt\n")
    write_report([make_record()], output_directory, plots=False)
    assert not list(output_directory.glob("tables/*full*"))
    assert list(output_directory.glob("tables/*minibatch*"))
    assert [path.read_text() for path in user_paths] == ["mine"] * 3


@pytest.mark.integration
def test_killed_report_is_completed_by_next_report(tmp_path):
    script = (
        "import itertools, os; from ld2bench.cli import main; writes = itertools.count();"
        "os.fsync = lambda file: next(writes) == 6 and os._exit(9); main()"
    )
    arguments = ["report", store_records(tmp_path, RECORDS), "--no-plots"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 9
    for name in ("report", "expected"):
        write_report(RECORDS[:1], tmp_path / name, plots=False)
    assert read_files(tmp_path / "report") == read_files(tmp_path / "expected")


def test_report_never_overwrites_user_file(tmp_path):
    (tmp_path / "report.tex").write_text("my thesis")
    with pytest.raises(InputError, match=r"report\.tex, which ld2bench did not write"):
        write_report(RECORDS, tmp_path, plots=False)
    assert (tmp_path / "report.tex").read_text() == "my thesis"
    assert not (tmp_path / "report.md").exists()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], "No results."),
        (
            [
                make_record(model, status="error", dataset=make_dataset(name))
                for model in "xyz"
                for name in "ab"
            ],
            "6 error",
        ),
        (
            [make_record(score=None, val_score=None, train_s=None, peak_ram_bytes=None)],
            "(undefined)",
        ),
        (
            [
                make_record(model, dataset=make_dataset(name), train_s=0.0)
                for model in "xyz"
                for name in "ab"
            ],
            "Average rank",
        ),
    ],
)
def test_report_handles_empty_failed_and_tied_results(tmp_path, records, expected):
    write_report(records, tmp_path)
    assert expected in (tmp_path / "report.md").read_text("utf-8")
    assert "nan" not in render_summary(records)


@pytest.mark.parametrize("train_s", [None, 2.0])
def test_cost_tables_require_measured_times(tmp_path, train_s):
    write_report([make_record(train_s=train_s)], tmp_path, plots=False)
    prefixes = {path.name.split("-")[0] for path in tmp_path.glob("tables/*")}
    assert "scores" in prefixes
    assert prefixes & {"efficiency", "costs"} == ({"efficiency", "costs"} if train_s else set())


def test_report_names_corrupt_file(tmp_path):
    corrupt_path = RecordStore(store_records(tmp_path, RECORDS)).get_path(RECORDS[0].trial)
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:200])
    result = run_cli("report", tmp_path, "--no-plots")
    assert str(corrupt_path) in result.stderr
    assert "(n=2)" in result.stdout
    assert corrupt_path.name in (tmp_path / "report" / "report.html").read_text("utf-8")


def test_report_rejects_path_without_results(tmp_path):
    (tmp_path / "rows.csv").write_text("dataset,model\n")
    (tmp_path / "rows.jsonl").write_text('{"dataset": "a"}\n')
    (tmp_path / "new.jsonl").write_text('{"format": 99}\n')
    messages = {
        "": "contains no results",
        "missing": "does not exist",
        "rows.csv": "neither a results directory nor a bundle",
        "rows.jsonl": "No result could be read",
        "new.jsonl": "newer ld2bench",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            run_cli("report", tmp_path / name)
    assert not (tmp_path / "report").exists()


def test_summary_fits_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    datasets = [make_dataset(f"graph-{index}") for index in range(8)]
    records = [
        record
        for dataset in datasets
        for model in ("mlp", "sgc")
        for record in make_runs(model, [len(model) / 5, 0.7], dataset)
    ]
    lines = render_summary(records + make_runs("linkx", [0.9, 0.8], datasets[0])).splitlines()
    table_lines = [line for line in lines if line.startswith("|")]
    assert max(map(len, table_lines)) <= 80
    assert sum(line.count("65.00 ± 7.07") for line in table_lines) == 16
