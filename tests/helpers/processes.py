"""Build commands for the fault injection model, and inspect their processes."""

import runpy
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil

from ld2bench.runner.options import RunOptions

FAULT_MODEL_PATH = Path(__file__).with_name("fault_injection_model.py")
MIB = 2**20

soak = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "scripts" / "soak.py"))
)
filter_running_processes = soak.filter_running_processes
list_child_processes = soak.list_child_processes
wait_until = soak.wait_until


def build_experiment(dataset, out, *, set=(), **options):
    """Return an experiment of two one-step epochs, by default of the fault injection model."""
    options = {"models": [FAULT_MODEL_PATH], "runs": 1, "device": "cpu", "threads": 1} | options
    settings = {"epochs": 2, "batch_size": 4096} | {
        key: str(value) if isinstance(value, Path) else value for key, value in dict(set).items()
    }
    return RunOptions(datasets=[dataset], out=out, set=settings, **options).build_experiment()


def build_arguments(dataset, out, *flags, **settings):
    """Return the command-line arguments of the same experiment."""
    settings = {"epochs": 2, "batch_size": 4096} | settings
    return [
        *(
            "run",
            "--dataset",
            dataset.directory,
            "--model",
            FAULT_MODEL_PATH,
            "--runs",
            1,
            "--out",
            out,
        ),
        *("--device", "cpu", "--threads", 1, *flags),
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]


def start_cli(arguments, **options):
    """Start the command in a new process group, as a shell does."""
    return psutil.Popen(
        [sys.executable, "-m", "ld2bench", *map(str, arguments)],
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
    )


def read_fault_pids(pid_file):
    """Return the ids of the processes in which a fault was injected."""
    return [int(line) for line in pid_file.read_text().split()] if pid_file.exists() else []
