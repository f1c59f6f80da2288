"""Measure the scores, time and memory of the boosted-tree baselines.

Usage: python benchmarks/scripts/trees.py [--dataset NAME ...] [--model NAME ...] [--runs N]
                                          [--scale FACTOR] [--threads N] [--set KEY=VALUE ...]

The defaults are the ten official splits of tolokers and minesweeper. For the largest graph, use
`--dataset synth-pokec --runs 1`. The exit status is 1 if a trial fails or exceeds 8 GB.
"""

import argparse
import sys
import tempfile
import tomllib

import ld2bench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", default=["tolokers", "minesweeper"])
    parser.add_argument("--model", nargs="+", default=["gbdt", "gbdt_nfa", "gbdt_labels"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--set", nargs="+", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as output_directory:
        trials = ld2bench.run(
            arguments.dataset,
            arguments.model,
            modes="full",
            runs=arguments.runs,
            scale=arguments.scale,
            set=tomllib.loads("\n".join(arguments.set)),
            device="cpu",
            threads=arguments.threads,
            max_ram="8GB",
            out=output_directory,
        )
    trials[["val_score", "score"]] *= 100
    trials["total_s"] = trials[["precompute_s", "train_s", "validate_s", "infer_s"]].sum(axis=1)
    trials["peak_gb"] = trials["peak_ram_bytes"] / 1e9
    summary = trials.groupby(["dataset", "model"], sort=False).agg(
        val_score=("val_score", "mean"),
        score=("score", "mean"),
        score_sd=("score", "std"),
        epochs=("epochs", "mean"),
        precompute_s=("precompute_s", "mean"),
        total_s=("total_s", "mean"),
        peak_gb=("peak_gb", "max"),
    )
    print(summary.to_string(float_format="{:.2f}".format))
    return 0 if (trials["status"] == "ok").all() else 1


if __name__ == "__main__":
    sys.exit(main())
