"""Measure the throughput of `ld2bench tune` on small graphs, with default and with one job.

Usage: python benchmarks/scripts/search.py [--baseline CHECKOUT] [--trials 32] [--dataset NAME]

CHECKOUT is the source tree of another release, which is timed with its own defaults. The exit
status is 1 if the best settings depend on --jobs, or if the speedup is below the target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TARGET_SPEEDUP = 2.0


class SearchMeasurement(NamedTuple):
    wall_s: float
    candidate_count: int
    epoch_count: int  # releases sample and prune different candidates, so their work differs
    best_settings: dict[str, Any]


def run_search(checkout: Path, flags: list[str], cache_directory: Path) -> SearchMeasurement:
    """Time one `tune` command of `checkout`, including start-up, in an empty output directory."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "LD2BENCH_CACHE": str(cache_directory)}
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "ld2bench", "tune", *flags, "--out", output_directory]
        start_time = time.perf_counter()
        process = subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True
        )
        wall_s = time.perf_counter() - start_time
        if process.returncode:
            sys.exit(process.stderr)
        paths = Path(output_directory).glob("tuning/trials/*.json")
        epochs = [json.loads(path.read_bytes())["measures"]["epochs"] or 0 for path in paths]
        settings = tomllib.loads(Path(output_directory, "settings.toml").read_text("utf-8"))
    return SearchMeasurement(wall_s, len(epochs), sum(epochs), settings)


def measure_search(checkout: Path, flags: list[str], candidate_count: int) -> SearchMeasurement:
    """Time a search, after one that prepares the datasets and compiles the kernels."""
    with tempfile.TemporaryDirectory() as cache_directory:
        warm_up_flags = ["--trials", "1", "--set", "epochs=2"]
        run_search(checkout, [*flags, *warm_up_flags], Path(cache_directory))
        flags = [*flags, "--trials", str(candidate_count)]
        return run_search(checkout, flags, Path(cache_directory))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--dataset", action="append", help="default: synth-hetero")
    parser.add_argument("--model", action="append", help="default: mlp, sgc and linkx")
    parser.add_argument("--skip-one-job", action="store_true", help="omit the run with --jobs 1")
    arguments = parser.parse_args()
    flags = ["--device=cpu"]
    flags += [f"--dataset={name}" for name in arguments.dataset or ["synth-hetero"]]
    flags += [f"--model={name}" for name in arguments.model or ["mlp", "sgc", "linkx"]]
    commands = {"default": (ROOT, flags)}
    if not arguments.skip_one_job:
        commands["--jobs 1"] = (ROOT, [*flags, "--jobs=1"])
    if arguments.baseline:
        commands["baseline"] = (arguments.baseline.resolve(), flags)

    print(f"{'':10}{'seconds':>9}{'candidates':>12}{'per minute':>12}{'epochs':>9}")
    results = {}
    for name, (checkout, command_flags) in commands.items():
        result = results[name] = measure_search(checkout, command_flags, arguments.trials)
        rate = 60 * result.candidate_count / result.wall_s
        counts = f"{result.candidate_count:12}{rate:12.1f}{result.epoch_count:9}"
        print(f"{name:10}{result.wall_s:9.1f}{counts}", flush=True)
    default, exit_status = results["default"], 0
    if "--jobs 1" in results and results["--jobs 1"].best_settings != default.best_settings:
        print("The best settings depend on --jobs.")
        exit_status = 1
    if "baseline" in results:
        speedup = results["baseline"].wall_s / default.wall_s
        print(f"Speedup over the baseline: {speedup:.2f}, target {TARGET_SPEEDUP}")
        if speedup < TARGET_SPEEDUP:
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
