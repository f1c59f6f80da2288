"""Measure the peak RAM of one full-batch training step on a large generated graph.

Usage: python benchmarks/scripts/large_step.py [--model NAME ...] [--dataset NAME] [--threads N]

The defaults are GGCN and GloGNN++ on a graph of arxiv-year's size. The exit status is 1 if a model
fails or exceeds 8 GiB.
"""

import argparse
import sys
import tempfile

import ld2bench

MAX_RAM_GIB = 8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=["ggcn", "glognn"])
    parser.add_argument("--dataset", default="synth-arxiv-year")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as output_directory:
        trials = ld2bench.run(
            arguments.dataset,
            arguments.model,
            modes="full",
            runs=1,
            set={"epochs": 1},
            device="cpu",
            threads=arguments.threads,
            max_ram=MAX_RAM_GIB << 30,
            out=output_directory,
        )
    trials["peak_gib"] = trials["peak_ram_bytes"] / 2**30
    trials["passed"] = (trials["status"] == "ok") & (trials["peak_gib"] <= MAX_RAM_GIB)
    columns = ["model", "status", "parameters", "train_s", "peak_gib", "passed"]
    print(trials[columns].to_string(index=False, float_format="{:.2f}".format))
    return 0 if trials["passed"].all() else 1


if __name__ == "__main__":
    sys.exit(main())
