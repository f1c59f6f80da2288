"""Complete trials: the largest graphs, growth with size, harness overhead and bfloat16 scores."""

import statistics
import tempfile
from functools import partial
from typing import Any

import numpy as np
import torch

import ld2bench
from ld2bench.records import Record
from ld2bench.reporting.export import frame
from ld2bench.runner.experiment import open_runner
from ld2bench.runner.options import RunOptions

from .measuring import ResultTable, time_call

GB = 1e9


def run_trials(**options: Any) -> list[Record]:
    """Run trials with `RunOptions` in a temporary directory, and raise if any fails."""
    with tempfile.TemporaryDirectory() as output_directory:
        run_options = RunOptions(threads=torch.get_num_threads(), out=output_directory, **options)
        with open_runner(run_options.build_experiment()) as runner:
            records = runner.run(runner.plan()).records
    for record in records:
        if record.failure:
            raise RuntimeError(f"{record.status}: {record.failure.message}")
    return records


def _run_ld2(dataset: Any, max_ram: int | None = None, **settings: Any) -> Record:
    (record,) = run_trials(
        datasets=[dataset], models=["ld2"], runs=1, set=settings, max_ram=max_ram
    )
    return record


def _measure_large_graph(
    name: str, *, published_gb: float, target_gb: float, **overrides: int
) -> ResultTable:
    table = ResultTable(
        f"LD² on {name}",
        f"{'The settings below' if overrides else 'The preset'}, with all four default channels: "
        "precomputation, one epoch and inference, with `--max-ram` at the target. Peak RAM counts "
        "the pages of mapped files that were resident, the dataset's too; the kernel can drop "
        "those, and not the anonymous ones. The paper's figure is published, for the real graph, "
        "with training on a GPU.",
    )
    record = _run_ld2(name, int(target_gb * GB), epochs=1, **overrides)
    measures, settings = record.measures, record.trial.settings
    assert measures.peak_ram_bytes and measures.peak_anonymous_bytes
    peak_ram_gb = measures.peak_ram_bytes / GB
    table.add_row(
        {key.capitalize(): settings[key] for key in ("rank", "hops", "hidden")}
        | {
            "Batch": settings["batch_size"],
            "Precompute, s": measures.precompute_s,
            "Epoch, s": measures.train_s,
            "Peak RAM, GB": peak_ram_gb,
            "Anonymous, GB": measures.peak_anonymous_bytes / GB,
            "Spilled to disk, GB": measures.diagnostics.get("mapped_bytes", 0) / GB,
            "Paper, GB": published_gb,
        }
    )
    table.add_max_target(f"Peak RAM of LD² on {name}", peak_ram_gb, target_gb, " GB")
    return table


def measure_pokec() -> ResultTable:
    return _measure_large_graph("synth-pokec", published_gb=10.7, target_gb=4.5)


def measure_snap_patents() -> ResultTable:
    return _measure_large_graph("synth-snap-patents", published_gb=35.1, target_gb=12)


def measure_wiki() -> ResultTable:
    return _measure_large_graph(
        "synth-wiki", published_gb=35.5, target_gb=16, rank=32, hops=2, hidden=128, batch_size=8192
    )


def measure_growth() -> ResultTable:
    table = ResultTable(
        "Growth with size",
        "LD² with `identity`, `two_hop` and `high_pass` on generated graphs of pokec's mean "
        "degree, one quantity at a time over a tenfold range. Memory is the peak above the "
        "baseline after imports.",
    )
    for scale in (0.05, 0.16, 0.5):
        table.add_row({"Varied": "edges"} | _measure_size(scale=scale))
    for feature_count in (32, 96, 320):
        table.add_row({"Varied": "features"} | _measure_size(feature_count=feature_count))
    for hops in (4, 12, 40):
        table.add_row({"Varied": "hops"} | _measure_size(hops=hops))
    return table


def _measure_size(scale: float = 0.2, feature_count: int = 32, hops: int = 4) -> dict[str, Any]:
    graph = ld2bench.load("synth-pokec", scale=scale)
    x = np.random.default_rng(0).standard_normal((graph.info.nodes, feature_count), np.float32)
    dataset = ld2bench.load(graph.adjacency(), features=x, labels=graph.labels, standardize=False)
    measures = _run_ld2(
        dataset, channels="identity,two_hop,high_pass", hops=hops, hidden=64, epochs=1
    ).measures
    assert measures.peak_ram_bytes and measures.baseline_ram_bytes
    return {
        "Edges": graph.info.edges,
        "Features": feature_count,
        "Hops": hops,
        "Precompute, s": measures.precompute_s,
        "Epoch, s": measures.train_s,
        "Memory, GB": (measures.peak_ram_bytes - measures.baseline_ram_bytes) / GB,
    }


def measure_overhead() -> ResultTable:
    table = ResultTable(
        "Harness overhead",
        "The wall time of 21 small trials less that of one, per trial, less their measured phases.",
    )
    run_mlp = partial(run_trials, datasets=["synth-hetero"], models=["mlp"], set={"epochs": 3})
    run_mlp(runs=1)  # warm-up
    _, first_trial_s = time_call(partial(run_mlp, runs=1))
    records, total_s = time_call(partial(run_mlp, runs=21))
    results = frame(records)
    phases_s = float((results.precompute_s + results.train_s + results.validate_s).mean())
    overhead_s = (total_s - first_trial_s) / 20 - phases_s
    table.add_row({"First trial, s": first_trial_s, "Each further trial, s": overhead_s})
    table.add_max_target("Harness overhead per trial after the first", overhead_s, 0.5, " s")
    return table


def measure_precision() -> ResultTable:
    table = ResultTable(
        "Scores in bfloat16",
        "LD² with its presets under the paper's protocol; test accuracy in percent over 5 runs.",
    )
    for name in ("chameleon", "cora", "minesweeper"):
        fp32_mean, fp32_std = _measure_score(name, "fp32")
        bf16_mean, bf16_std = _measure_score(name, "bf16")
        table.add_row(
            {
                "Graph": name,
                "fp32": f"{fp32_mean:.2f} ± {fp32_std:.2f}",
                "bf16": f"{bf16_mean:.2f} ± {bf16_std:.2f}",
                "Shift ÷ SD": abs(bf16_mean - fp32_mean) / fp32_std,
            }
        )
    max_shift = max(table.get_column("Shift ÷ SD"))
    table.add_max_target("Shift of the mean score in bf16: worst", max_shift, 1, " SD")
    return table


def _measure_score(name: str, precision: str) -> tuple[float, float]:
    """Return the mean and standard deviation of LD²'s test score, in percent."""
    records = run_trials(datasets=[name], models=["ld2"], protocol="paper", precision=precision)
    scores = (100 * frame(records).score).tolist()
    return statistics.fmean(scores), statistics.stdev(scores)
