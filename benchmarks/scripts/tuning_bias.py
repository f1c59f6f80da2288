"""Measure the bias of tuning on split 0, against tuning on each split.

Usage: python benchmarks/scripts/tuning_bias.py [--dataset NAME] [--model NAME] [--splits 10]

The validation nodes of split 0 are partly test nodes of the other splits. On each other split, the
script compares the test score of split 0's best settings with that of the split's own. Both
searches start from the defaults and have equal budgets. A positive difference is an optimistic
bias. The same command resumes from the results in --out.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import pandas

import ld2bench


def load_split(dataset: ld2bench.Dataset, index: int) -> ld2bench.Dataset:
    """Return `dataset` with split `index` as its only split."""
    info = dataset.info
    return ld2bench.load(
        dataset.adjacency(),
        name=f"{info.name}-split-{index}",
        features=dataset.features,
        labels=dataset.labels,
        split=dataset.split(index, 0),
        directed=info.directed,
        metric=info.metric,
        standardize=info.standardize,
    )


def measure_differences(
    dataset: ld2bench.Dataset,
    models: list[str],
    split_count: int,
    candidate_count: int,
    options: dict[str, Any],
) -> list[dict]:
    """Return a row for each model and each split but the first, with both test scores."""
    rows, shared_settings = [], {}
    for index in range(split_count):
        graph = load_split(dataset, index)
        searches = ld2bench.tune(graph, models, trials=candidate_count, **options)
        own_settings = dict(zip(searches["model"], searches["settings"], strict=True))
        if index == 0:
            shared_settings = own_settings
            continue
        shared_scores, own_scores = (
            ld2bench.run(graph, models, runs=1, settings=settings, **options).set_index("model")
            for settings in (shared_settings, own_settings)
        )
        rows += [
            {
                "dataset": dataset.info.name,
                "model": model,
                "split": index,
                "tuned_on_split_0": 100 * shared_scores["score"][model],
                "tuned_on_own_split": 100 * own_scores["score"][model],
            }
            for model in own_settings
        ]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dataset", action="append")
    parser.add_argument("--model", action="append")
    parser.add_argument("--mode", default="full")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/tuning-bias"))
    arguments = parser.parse_args()
    if arguments.splits < 3:
        parser.error(f"--splits must be at least 3; got {arguments.splits}.")
    options = {
        "modes": arguments.mode,
        "presets": False,
        "set": dict(assignment.split("=", 1) for assignment in arguments.set),
        "out": arguments.out,
    }
    models = arguments.model or ["mlp", "gcn", "ld2"]
    rows = []
    for name in arguments.dataset or ["chameleon-filtered", "squirrel-filtered"]:
        dataset = ld2bench.load(name)
        rows += measure_differences(dataset, models, arguments.splits, arguments.trials, options)
    frame = pandas.DataFrame(rows)
    frame["bias"] = frame["tuned_on_split_0"] - frame["tuned_on_own_split"]
    means = frame.drop(columns="split").groupby(["dataset", "model"]).mean()
    means["standard_error"] = frame.groupby(["dataset", "model"])["bias"].sem()
    print(means.round(2).to_string())
    # The models of one split share its test nodes, so they count as one observation.
    biases = frame.groupby(["dataset", "split"])["bias"].mean()
    print(f"Mean bias: {statistics.fmean(biases):+.2f} ± {biases.sem():.2f} points")


if __name__ == "__main__":
    main()
