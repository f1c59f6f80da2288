"""The flags that several commands share. Their defaults are in `RunOptions`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from ld2bench.runner.options import RunOptions

DEFAULT_TIMEOUT = str(RunOptions.timeout)
DEFAULT_OUT = Path(RunOptions.out)

Suite = Annotated[
    str | None,
    Option(
        "--suite", metavar="NAME|FILE.toml", help="A named experiment. Other flags override it."
    ),
]
Datasets = Annotated[list[str] | None, Option("--dataset", metavar="NAME|PATH", help="Repeatable.")]
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="NAME|FILE.py[:Class]",
        help="Repeatable; `all` is every built-in model. [default: the paper's seven]",
    ),
]
Variants = Annotated[
    list[str] | None,
    Option(
        "--variant",
        metavar="NAME=MODEL",
        help="Add MODEL under another name, for --set NAME.KEY=VALUE. Repeatable.",
    ),
]
Modes = Annotated[
    list[str] | None,
    Option("--mode", metavar="minibatch|full", help="Repeatable. [default: minibatch]"),
]
Protocol = Annotated[
    str | None,
    Option(
        "--protocol",
        metavar="standard|paper",
        help="Preprocessing, splits and metric. [default: standard]",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="NAME",
        help="accuracy, roc_auc, average_precision, f1, macro_f1 or micro_f1. It also selects "
        "epochs and candidates. [default: the dataset's]",
    ),
]
Runs = Annotated[int | None, Option("--runs", metavar="N", help="Run i uses split i. [default: 5]")]
Seed = Annotated[int | None, Option("--seed", metavar="S", help="[default: 0]")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="[MODEL.]KEY=VALUE", help="Override a setting. Repeatable."),
]
Settings = Annotated[
    list[Path] | None,
    Option("--settings", metavar="FILE.toml", help="Settings per model and dataset. Repeatable."),
]
Presets = Annotated[
    bool | None,
    Option(
        "--presets/--no-presets",
        help="Start from the built-in presets, or from each model's defaults. [default: presets]",
    ),
]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda[:N]")]
Threads = Annotated[
    int | None,
    Option("--threads", metavar="N", help="Per trial. [default: its share of the cores]"),
]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="fp32|bf16", help="For all models. [default: fp32]"),
]
Timeout = Annotated[
    str, Option("--timeout", metavar="TIME", help="Per trial. Exceeding it is a result.")
]
MaxRam = Annotated[
    str | None,
    Option(
        "--max-ram", metavar="SIZE", help="Per trial, such as 16G. [default: the available RAM]"
    ),
]
MaxGpuMemory = Annotated[
    str | None,
    Option(
        "--max-gpu-memory",
        metavar="SIZE",
        help="Per trial. Inputs that do not fit are streamed. [default: the free GPU memory]",
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        "--jobs",
        metavar="N",
        help="Concurrent trials, which record no costs. [default: 1; in a search, all that fit]",
    ),
]
Scale = Annotated[
    float | None,
    Option("--scale", metavar="F", help="The size factor of generated graphs. [default: 1]"),
]
Out = Annotated[
    Path, Option("--out", metavar="DIR", help="The output directory. A repeated command resumes.")
]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Repeat the trials that failed.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run the trials on a Dask cluster.")
]
Offline = Annotated[bool, Option("--offline", help="Never download.")]
AsJson = Annotated[bool, Option("--json", help="Print a JSON list of objects.")]


def apply_offline_flag(offline: bool) -> None:
    if offline:
        os.environ["LD2BENCH_OFFLINE"] = "1"
