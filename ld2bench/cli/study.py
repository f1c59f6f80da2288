"""`study`."""

import logging
from typing import Annotated

import typer

from ld2bench.cli import options
from ld2bench.cli.output import log_unavailable_count
from ld2bench.cli.parsing import parse_assignments
from ld2bench.runner.options import RunOptions
from ld2bench.studies import STUDIES

logger = logging.getLogger(__name__)


def run_parameter_study(
    name: Annotated[str, typer.Argument(metavar="NAME", help=", ".join(STUDIES))],
    suite: options.Suite = None,
    datasets: options.Datasets = None,
    models: options.Models = None,
    modes: options.Modes = None,
    protocol: options.Protocol = None,
    runs: options.Runs = None,
    seed: options.Seed = None,
    assignments: options.Set = None,
    settings: options.Settings = None,
    device: options.Device = RunOptions.device,
    threads: options.Threads = RunOptions.threads,
    precision: options.Precision = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_ram: options.MaxRam = None,
    max_gpu_memory: options.MaxGpuMemory = None,
    scale: options.Scale = None,
    out: options.Out = options.DEFAULT_OUT,
    retry_failed: options.RetryFailed = RunOptions.retry_failed,
    scheduler: options.Scheduler = RunOptions.scheduler,
    offline: options.Offline = False,
) -> None:
    """Run a parameter study, print its tables and write OUT/studies/NAME/.

    The defaults of a study replace those below: the paper's datasets and protocol, or for
    homophily, every model in full batch. --set also replaces the values of a sweep, as in
    --set hops=2,4,8. Only convergence and homophily accept --model.
    """
    # These imports are too slow for --help.
    from ld2bench.reporting.report import render_for_terminal  # noqa: PLC0415
    from ld2bench.studies.execution import run_study  # noqa: PLC0415

    options.apply_offline_flag(offline)
    run_options = RunOptions(
        suite=suite,
        datasets=datasets,
        models=models,
        modes=modes,
        protocol=protocol,
        runs=runs,
        seed=seed,
        set=parse_assignments(assignments),
        settings=settings,
        device=device,
        threads=threads,
        precision=precision,
        timeout=timeout,
        max_ram=max_ram,
        max_gpu_memory=max_gpu_memory,
        scale=scale,
        out=out,
        retry_failed=retry_failed,
        scheduler=scheduler,
    )
    study_result = run_study(name, run_options)
    if study_result.tables:
        typer.echo(render_for_terminal(study_result.tables))
        logger.info("The study is in %s", study_result.directory)
    log_unavailable_count(len(study_result.results.unavailable))
    raise typer.Exit(study_result.results.exit_status)
