"""Users' files and classes, run in real trial processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ld2bench
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import open_runner
from ld2bench.runner.options import RunOptions

pytestmark = pytest.mark.user_models

WRAPPER = """
from torch import nn
from {} import WIDTH

class Net(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(in_channels, WIDTH), nn.Linear(WIDTH, out_channels))

    def forward(self, x, edge_index):
        return self.mlp(x)
"""


def test_edited_import_reruns_model_while_invalid_files_fail_alone(tmp_path, easy_dataset, capfd):
    files = {
        "absolute.py": WRAPPER.format("sizes"),
        "relative.py": WRAPPER.format(".package.sizes"),
        "sizes.py": "WIDTH = 4",
        "package/sizes.py": "WIDTH = 3",
        "syntax.py": "class Net(:",
        "missing.py": "import a_package_that_is_not_installed",
        "crash.py": "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)",
        "exits.py": "raise SystemExit(0)",
    }
    (tmp_path / "package").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    load_errors = {
        "syntax": "SyntaxError",
        "missing": "ModuleNotFoundError",
        "crash": "the process was terminated by signal 11",
        "exits": "SystemExit",
    }

    experiment = RunOptions(
        datasets=[easy_dataset],
        models=[tmp_path / f"{name}.py" for name in [*load_errors, "absolute", "relative"]],
        modes=["full"],
        runs=1,
        set={"epochs": 2},
        threads=1,
        out=tmp_path / "results",
    ).build_experiment()

    def read_parameter_counts():
        records, _ = runner.store.load_records()
        return sorted((record.trial.model, record.measures.parameters) for record in records)

    with open_runner(experiment) as runner:
        results, stderr = runner.run(runner.plan()), " ".join(capfd.readouterr().err.split())
        assert [record.status for record in results.records] == ["error"] * 4 + ["ok"] * 2
        assert results.exit_status == 1
        for name, reason in load_errors.items():
            assert f"The model {name} could not be loaded: {reason}" in stderr
        assert read_parameter_counts() == [("absolute", 51), ("relative", 39)]

        # Keep the size and mtime, which are all that Python's bytecode cache checks.
        before = (tmp_path / "sizes.py").stat()
        (tmp_path / "sizes.py").write_text("WIDTH = 5")
        os.utime(tmp_path / "sizes.py", ns=(before.st_atime_ns, before.st_mtime_ns))
        runner.run(runner.plan())
        assert read_parameter_counts() == [("absolute", 51), ("absolute", 63), ("relative", 39)]


LIBRARY = """
from __future__ import annotations
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

class Mean(MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean")

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j: Tensor) -> Tensor:
        return x_j

class NAME(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, fault: str = "relu"):
        super().__init__()
        assert fault in {"relu", "gelu", "tanh", "elu"}
        self.mean, self.linear = Mean(), nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.linear(self.mean(x, edge_index))
"""
SCRIPT = (
    LIBRARY.replace("NAME", "InScript")
    + f"""
import sys
import ld2bench
from library import Imported

class Config(ld2bench.settings.Config):
    scale: float = 2.0

class Subclass(ld2bench.Model):
    def __init__(self, config: Config, shape):
        super().__init__(config, shape)
        self.scale, self.linear = config.scale, nn.Linear(shape.features, shape.classes)

    def forward(self, x):
        return self.scale * self.linear(x)

cell = {{"__name__": "__main__"}}
exec(compile({LIBRARY.replace("NAME", "InCell")!r}, f"<cell-{{sys.argv[2]}}>", "exec"), cell)
if sys.argv[2] == "1":  # PyG rewrites a layer's class once it is built
    from ld2bench.trial.pyg_compatibility import patch_pyg_inspector
    patch_pyg_inspector()
    InScript(2, 2), Imported(2, 2)

print("started")
frame = ld2bench.run(
    sys.argv[1], [InScript, Imported, Subclass, cell["InCell"]], modes="full", runs=1, threads=1,
    set={{"epochs": 30, "lr": 0.1}},
)
print(frame[["model", "status", "score", "train_s"]].to_json(orient="records"))
"""
)


def test_script_classes_run_and_resume_without_main_guard(tmp_path, easy_dataset):
    (tmp_path / "library.py").write_text(LIBRARY.replace("NAME", "Imported"))
    (tmp_path / "script.py").write_text(SCRIPT)
    outputs = []
    for attempt in "12":
        arguments = [sys.executable, "script.py", easy_dataset.directory, attempt]
        environment = os.environ | {"PYTHONHASHSEED": attempt}
        process = subprocess.run(
            arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert process.returncode == 0, process.stderr
        started, rows = process.stdout.splitlines()
        assert started == "started"
        outputs.append(json.loads(rows))
        assert [row["status"] for row in outputs[-1]] == ["ok"] * 4, process.stderr
    assert min(row["score"] for row in outputs[0]) > 0.8
    assert outputs[0] == outputs[1]  # equal times show that the results were reused
    assert len(RecordStore(tmp_path / "results").load_records()[0]) == 4


def test_model_file_sees_no_arguments_or_helper_processes(tmp_path, easy_dataset):
    (tmp_path / "sizes.py").write_text("WIDTH = 4")
    (tmp_path / "script_style.py").write_text(
        "import argparse, psutil\nargparse.ArgumentParser().parse_args()\n"
        + WRAPPER.format("sizes").replace(
            "return self.mlp(x)",
            "raise ValueError(psutil.Process().parent().children(recursive=True)[1:])",
        )
    )
    options = {"runs": 1, "threads": 1, "out": tmp_path / "results"}
    ld2bench.run(easy_dataset, tmp_path / "script_style.py", **options)
    [record], _ = RecordStore(tmp_path / "results").load_records()
    assert record.failure.message == "ValueError: []"
    assert record.failure.log.rstrip().endswith("ValueError: []")


def test_pyg_example_learns_in_both_modes(tmp_path, easy_dataset):
    example = Path(__file__).parents[2] / "examples" / "pyg_model.py"
    options = {"runs": 1, "threads": 1, "set": {"epochs": 15}, "out": tmp_path}
    frame = ld2bench.run(easy_dataset, example, modes=["minibatch", "full"], **options)
    assert list(frame.score > 0.9) == [True, True]
