"""Benchmarks of one epoch per model family, and of complete trials."""

import tempfile

import ld2bench
from ld2bench.records import Measures, Mode
from ld2bench.runner.experiment import open_runner
from ld2bench.runner.options import RunOptions

from .setups import build_training_setup


class Epoch:
    timeout = 300
    params = (["ld2", "mlp", "pprgo", "linkx", "gcnjk", "gprgnn", "resgat"], ["minibatch", "full"])
    param_names = ["model", "mode"]

    def setup(self, model: str, mode: Mode) -> None:
        self.training_setup = build_training_setup(
            ld2bench.load("synth-tolokers", scale=0.5), model, mode
        )
        self.training_setup.train_epoch()

    def time_epoch(self, model: str, mode: Mode) -> None:
        self.training_setup.train_epoch()


class Trial:
    """Peak RAM and test error of complete trials.

    Peak RAM is read from the trial process, because asv's `peakmem_` benchmarks include setup and
    exclude child processes. The score is tracked as an error, because asv treats lower as better.
    """

    timeout = 600
    params = ["ld2", "linkx", "gcnjk"]
    param_names = ["model"]

    def setup_cache(self) -> dict[str, Measures]:
        with tempfile.TemporaryDirectory() as output_directory:
            options = RunOptions(
                datasets=["synth-hetero"],
                models=self.params,
                runs=1,
                set={"epochs": 40},
                out=output_directory,
            )
            with open_runner(options.build_experiment()) as runner:
                records = runner.run(runner.plan()).records
        return {record.trial.model: record.measures for record in records}

    def track_peak_ram(self, measures: dict[str, Measures], model: str) -> int:
        return measures[model].peak_ram_bytes

    def track_test_error(self, measures: dict[str, Measures], model: str) -> float:
        return 100 * (1 - measures[model].score)

    track_peak_ram.unit = "bytes"  # type: ignore[attr-defined]
    track_test_error.unit = "%"  # type: ignore[attr-defined]
