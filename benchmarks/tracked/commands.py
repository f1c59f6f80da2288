"""Benchmarks of command start-up, dataset loading and report generation."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ld2bench
from ld2bench.records.store import RecordStore
from ld2bench.reporting.report import write_report


class StartUp:
    params = ["--help", "list models", "list datasets"]
    param_names = ["command"]

    def time_command(self, command: str) -> None:
        arguments = [sys.executable, "-m", "ld2bench", *command.split()]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


class _TemporaryDirectoryBenchmark:
    timeout = 300
    # One call per setup, because a second call would reuse the cached output of the first.
    number = 1
    warmup_time = 0

    def setup(self, *_: object) -> None:
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self.temporary_directory.name)

    def teardown(self, *_: object) -> None:
        self.temporary_directory.cleanup()


class Loading(_TemporaryDirectoryBenchmark):
    def setup(self, *_: object) -> None:
        super().setup()
        os.environ["LD2BENCH_CACHE"] = str(self.directory / "cache")
        rng = np.random.default_rng(0)
        node_count = 50_000
        edges = pd.DataFrame(
            rng.integers(node_count, size=(10 * node_count, 2)), columns=["from", "to"]
        )
        edges.to_csv(self.directory / "edges.csv", index=False)
        node_columns = {
            "id": range(node_count),
            "label": rng.integers(3, size=node_count),
            "x": rng.random(node_count),
        }
        pd.DataFrame(node_columns).to_csv(self.directory / "nodes.csv", index=False)
        ld2bench.load("synth-hetero")

    def time_prepare_csv(self) -> None:
        ld2bench.load(self.directory)

    def time_generate(self) -> None:
        ld2bench.load("synth-genius", scale=0.5)

    def time_open_prepared(self) -> None:
        ld2bench.load("synth-hetero")


class Reporting(_TemporaryDirectoryBenchmark):
    params = [False, True]
    param_names = ["plots"]

    def setup_cache(self) -> Path:
        ld2bench.run(models=["mlp", "sgc", "ld2"], set={"epochs": 5}, out="results")
        return Path("results").resolve()

    def time_report(self, results_directory: Path, plots: bool) -> None:
        records, _ = RecordStore(results_directory).load_records()
        write_report(records, self.directory, plots=plots)
