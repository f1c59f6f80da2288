import os
import subprocess
import sys

import pytest
from helpers.records import make_record

import ld2bench
from ld2bench.records.store import RecordStore


@pytest.mark.integration
def test_run_raises_if_all_datasets_are_unavailable(tmp_path, monkeypatch):
    monkeypatch.setenv("LD2BENCH_DATA", str(tmp_path))
    with pytest.raises(ld2bench.DatasetUnavailable):
        ld2bench.run("pokec", "mlp", out=tmp_path)


@pytest.mark.integration
@pytest.mark.parametrize("setup_code", ["", "import logging; logging.basicConfig()"])
def test_run_works_and_logs_once_in_script_without_main_guard(setup_code, tmp_path):
    (tmp_path / "script.py").write_text(
        f"{setup_code}\n"
        "import ld2bench\n"
        "graph = ld2bench.load('synth-hetero', scale=0.1)\n"
        "frame = ld2bench.run([graph], ['sgc'], runs=2, set={'epochs': 2}, threads=1)\n"
        "print(frame.run.tolist(), frame.epochs.tolist())\n"
    )
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (0, "[0, 1] [2, 2]\n"), process.stderr
    assert process.stderr.count("[2/2]") == 1


def test_debug_runs_first_trial_in_this_process_and_stores_nothing(easy_dataset, tmp_path, capfd):
    (tmp_path / "verbose.py").write_text(
        "import os, torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, in_channels, out_channels):\n"
        "        super().__init__(in_channels, out_channels)\n"
        "    def forward(self, x, edge_index):\n"
        "        print('pid', os.getpid())\n"
        "        return super().forward(x)\n"
    )
    frame = ld2bench.run(
        easy_dataset,
        [tmp_path / "verbose.py", "mlp"],
        set={"epochs": 2},
        device="cpu",
        threads=1,
        out=tmp_path / "results",
        save_predictions=True,
        debug=True,
    )
    assert frame[["model", "status"]].values.tolist() == [["verbose", "ok"]]
    assert frame.settings[0]["epochs"] == 2
    assert f"pid {os.getpid()}" in capfd.readouterr().out
    assert not (tmp_path / "results").exists()


def test_tune_rejects_argument_of_run_only():
    with pytest.raises(ld2bench.InputError, match="Unknown argument 'sweep'"):
        ld2bench.tune(sweep={"lr": [0.1]})


def test_report_filters_and_renames_rows(tmp_path):
    for model in ("mlp", "sgc", "gcn"):
        RecordStore(tmp_path).save_record(make_record(model))
    directory = ld2bench.report(
        str(tmp_path), models=["sgc", "mlp"], rename={"mlp": "Baseline"}, plots=False
    )
    [path] = directory.glob("tables/scores-*.csv")
    labels = [line.split(",")[0] for line in path.read_text("utf-8").splitlines()[1:]]
    assert (directory, labels) == (tmp_path / "report", ["SGC", "Baseline", "Majority class"])
