"""Time `ld2bench report` and `ld2bench export` on synthetic records.

Usage: python benchmarks/scripts/reporting.py [--results 10000] [--runs 10] [--epochs 200]

The targets for 10,000 results are 10 s for the tables and 30 s with the plots.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ld2bench.records import DatasetInfo, Environment, History, Measures, Record, Trial
from ld2bench.records.store import RecordStore
from ld2bench.reporting.labels import MODEL_ORDER

ENVIRONMENT = Environment(device="cpu", cpu="Synthetic CPU", threads=2, system="Linux", versions={})


def make_dataset_info(index: int) -> DatasetInfo:
    is_binary = index % 2 == 0
    return DatasetInfo(
        name=f"synthetic-{index}",
        digest=f"{index:020}",
        origin="generated",
        protocol="standard",
        task="binary" if is_binary else "multiclass",
        metric="roc_auc" if is_binary else "accuracy",
        nodes=1000 * (index + 1),
        edges=9000 * (index + 1),
        features=64,
        classes=2 if is_binary else 5,
        unlabelled=0,
        directed=False,
        inductive=False,
        official_splits=0,
        standardize=False,
        homophily_1hop=0.2,
        homophily_2hop=0.4,
        majority_accuracy=0.5,
    )


def iter_synthetic_records(run_count: int, epoch_count: int) -> Iterator[Record]:
    """Yield `run_count` records per built-in model, for an infinite sequence of datasets."""
    rng = np.random.default_rng(0)
    settings = {
        "lr": 0.01,
        "hidden": 256,
        "layers": 2,
        "dropout": 0.5,
        "epochs": epoch_count,
        "hops": 2,
    }
    epoch_numbers = np.arange(1, epoch_count + 1)
    for dataset in map(make_dataset_info, itertools.count()):
        for model_index, model in enumerate(MODEL_ORDER):
            mean_score = rng.uniform(0.5, 0.7) + model_index / 200
            epoch_s = 10 ** rng.uniform(-2.5, -0.5)
            peak_ram_bytes = 2 ** rng.uniform(28.5, 32)
            for run in range(run_count):
                val_scores = (
                    mean_score
                    - 0.3 * np.exp(-epoch_numbers / 20)
                    + rng.normal(0, 0.005, epoch_count)
                )
                score = mean_score + rng.normal(0, 0.01)
                yield Record(
                    trial=Trial(
                        dataset=dataset,
                        model=model,
                        model_digest="0" * 20,
                        settings=settings,
                        mode="full",
                        precision="fp32",
                        seed=0,
                        run=run,
                    ),
                    label=model.upper(),
                    settings_source="default",
                    status="ok",
                    timeout_s=3600,
                    max_ram_bytes=2**34,
                    finished="2025-01-01T00:00:00+00:00",
                    measures=Measures(
                        score=score,
                        val_score=score,
                        accuracy=score,
                        roc_auc=score,
                        majority_score=0.5,
                        majority_accuracy=0.5,
                        precompute_s=30 * epoch_s if model_index % 2 else 0.0,
                        train_s=epoch_count * epoch_s,
                        validate_s=epoch_count * epoch_s / 5,
                        infer_s=epoch_s / 4,
                        epochs=epoch_count,
                        peak_ram_bytes=int(peak_ram_bytes),
                        baseline_ram_bytes=2**28,
                        parameters=10**5,
                        model_bytes=4 * 10**5,
                    ),
                    history=History(
                        train_s=(epoch_numbers * epoch_s).tolist(),
                        loss=(1 - val_scores).tolist(),
                        val_score=val_scores.tolist(),
                        lr=[0.01] * epoch_count,
                    ),
                    environment=ENVIRONMENT,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results_directory:
        store = RecordStore(Path(results_directory))
        records = iter_synthetic_records(options.runs, options.epochs)
        for record in itertools.islice(records, options.results):
            store.save_record(record)
        commands = {
            "tables": ["report", results_directory, "--no-plots"],
            "tables and plots": ["report", results_directory],
            "unchanged results": ["report", results_directory],
            "export": ["export", results_directory],
        }
        for name, arguments in commands.items():
            start = time.perf_counter()
            command = [sys.executable, "-m", "ld2bench", *arguments]
            subprocess.run(command, check=True, capture_output=True)
            print(f"{name}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
