"""Measure the validation scores, CPU time and peak RAM of models at their defaults, with no preset.

Usage: python benchmarks/scripts/ld2_defaults.py DATASET... [--model ld2] [--runs 1] [--set K=V]

To measure another release, put its source tree in PYTHONPATH. Trials run in this process on one
thread, so the peak RAM is valid for the first trial only. With --inputs, nothing is trained: the
output is the number of rare indicator columns, which LD² does not standardize.
"""

import argparse
import json
import statistics
import time

import ld2bench
from ld2bench.ipc.requests import ResourceLimits, SettingsQuery, TrialRequest
from ld2bench.models.loading import load_model
from ld2bench.records import Trial
from ld2bench.registry.source import find_model
from ld2bench.training.precompute import build_graph
from ld2bench.trial.execute import run_trial
from ld2bench.trial.inspection import resolve_settings


def measure_model(dataset: ld2bench.Dataset, name: str, run_count: int, settings: dict) -> dict:
    """Run the first `run_count` splits in minibatch mode, and summarize them."""
    source = find_model(name)
    query = SettingsQuery(dataset=dataset.info, mode="minibatch", settings=settings)
    resolved = resolve_settings(load_model(source), name, query)
    if reason := resolved.invalid or resolved.unsupported:
        raise SystemExit(f"{name}: {reason}")
    start_time = time.process_time()
    results = []
    for run_index in range(run_count):
        trial = Trial(
            dataset=dataset.info,
            model=name,
            model_digest=source.digest,
            settings=resolved.settings,
            mode="minibatch",
            precision="fp32",
            seed=0,
            run=run_index,
        )
        request = TrialRequest(
            trial=trial,
            label=name,
            settings_source="default",
            model=source,
            dataset_directory=dataset.directory,
            limits=ResourceLimits(device="cpu", threads=1),
        )
        results.append(run_trial(request).measures)
    scores = [100 * measures.val_score for measures in results]
    return {
        "val_score": round(statistics.fmean(scores), 2),
        "val_scores": [round(score, 2) for score in scores],
        "epochs": [measures.epochs for measures in results],
        "cpu_s": round(time.process_time() - start_time, 1),
        "peak_ram_gib": round(results[0].peak_ram_bytes / 2**30, 2),
    }


def count_rare_columns(dataset: ld2bench.Dataset) -> dict:
    from ld2bench.ld2.inputs import find_rare_indicators  # noqa: PLC0415  # older releases lack it

    is_rare = find_rare_indicators(build_graph(dataset))
    return {"columns": len(is_rare), "rare_columns": int(is_rare.sum())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("datasets", nargs="+", metavar="DATASET")
    parser.add_argument("--model", action="append")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--inputs", action="store_true")
    arguments = parser.parse_args()
    settings = dict(assignment.split("=", 1) for assignment in arguments.set)
    for dataset_name in arguments.datasets:
        dataset = ld2bench.load(dataset_name)
        if arguments.inputs:
            print(json.dumps({"dataset": dataset_name} | count_rare_columns(dataset)))
            continue
        for name in arguments.model or ["ld2"]:
            summary = measure_model(dataset, name, arguments.runs, settings)
            print(json.dumps({"dataset": dataset_name, "model": name} | summary), flush=True)


if __name__ == "__main__":
    main()
