"""`tune`."""

import json
import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from ld2bench.cli import options
from ld2bench.cli.output import print_rows
from ld2bench.cli.parsing import parse_assignments, parse_variants
from ld2bench.runner.options import DEFAULT_CANDIDATE_COUNT, DEFAULT_SEARCH_RUNS, RunOptions

logger = logging.getLogger(__name__)


def tune_models(
    suite: options.Suite = None,
    datasets: options.Datasets = None,
    models: options.Models = None,
    variants: options.Variants = None,
    modes: options.Modes = None,
    protocol: options.Protocol = None,
    metric: options.Metric = None,
    candidate_count: Annotated[
        int | None,
        typer.Option(
            "--trials",
            metavar="N",
            help="Candidates for each model, dataset and mode. "
            f"[default: the suite's, or {DEFAULT_CANDIDATE_COUNT}]",
        ),
    ] = None,
    runs: Annotated[
        int,
        typer.Option("--runs", metavar="N", help="Splits that each candidate is averaged over."),
    ] = DEFAULT_SEARCH_RUNS,
    seed: options.Seed = None,
    assignments: options.Set = None,
    settings: options.Settings = None,
    presets: options.Presets = None,
    device: options.Device = RunOptions.device,
    threads: options.Threads = RunOptions.threads,
    precision: options.Precision = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_ram: options.MaxRam = None,
    max_gpu_memory: options.MaxGpuMemory = None,
    jobs: options.Jobs = None,
    scale: options.Scale = None,
    out: options.Out = options.DEFAULT_OUT,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            metavar="FILE.toml",
            help="The file for the best settings. [default: OUT/settings.toml]",
        ),
    ] = None,
    retry_failed: options.RetryFailed = RunOptions.retry_failed,
    scheduler: options.Scheduler = RunOptions.scheduler,
    offline: options.Offline = False,
) -> None:
    """Search settings on validation scores, and write a TOML file for `run --settings`.

    A setting that --set assigns is fixed, and neither searched nor stored.
    """
    # These imports are too slow for --help.
    from ld2bench.api import tune_experiment  # noqa: PLC0415
    from ld2bench.runner.tuning import SearchSummary  # noqa: PLC0415

    options.apply_offline_flag(offline)
    run_options = RunOptions(
        suite=suite,
        datasets=datasets,
        models=models,
        variants=parse_variants(variants),
        modes=modes,
        protocol=protocol,
        metric=metric,
        runs=runs,
        seed=seed,
        set=parse_assignments(assignments),
        settings=settings,
        presets=presets,
        tune=candidate_count,
        device=device,
        threads=threads,
        precision=precision,
        timeout=timeout,
        max_ram=max_ram,
        max_gpu_memory=max_gpu_memory,
        jobs=jobs,
        scale=scale,
        out=out,
        retry_failed=retry_failed,
        scheduler=scheduler,
    )
    result = tune_experiment(run_options.build_search_experiment(), output_path)
    if result.summaries:
        rows = [
            {column: _format_value(value) for column, value in summary._asdict().items()}
            for summary in result.summaries
        ]
        print_rows(rows, SearchSummary._fields)
    if result.tables:
        # The file holds only searched values, so the other settings must be passed again.
        paths = dict.fromkeys([*(settings or []), result.path])
        flags = [("--settings", str(path)) for path in paths]
        flags += [("--set", assignment) for assignment in assignments or []]
        command = shlex.join(word for flag in flags for word in flag)
        if presets is False:
            command += " --no-presets"
        logger.info("Run the best candidates with: ld2bench run %s ...", command)
    raise typer.Exit(0 if result.is_complete else 1)


def _format_value(value: Any) -> Any:
    """Format a score as a percentage, and settings as KEY=VALUE pairs."""
    if isinstance(value, dict):
        pairs = (
            f"{name}={json.dumps(item, separators=(',', ':'))}" for name, item in value.items()
        )
        return " ".join(pairs) or None
    return f"{100 * value:.2f}" if isinstance(value, float) else value
