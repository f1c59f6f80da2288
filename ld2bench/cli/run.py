"""`run`."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from ld2bench.cli import options
from ld2bench.cli.output import log_unavailable_count, print_rows
from ld2bench.cli.parsing import parse_assignments, parse_sweeps, parse_variants
from ld2bench.errors import InputError
from ld2bench.runner.options import RunOptions

if TYPE_CHECKING:
    from ld2bench.runner.experiment import Experiment

logger = logging.getLogger(__name__)


def run_benchmark(
    suite: options.Suite = None,
    datasets: options.Datasets = None,
    models: options.Models = None,
    variants: options.Variants = None,
    modes: options.Modes = None,
    protocol: options.Protocol = None,
    metric: options.Metric = None,
    runs: options.Runs = None,
    seed: options.Seed = None,
    assignments: options.Set = None,
    settings: options.Settings = None,
    presets: options.Presets = None,
    sweeps: Annotated[
        list[str] | None,
        typer.Option(
            "--sweep",
            metavar="[MODEL.]KEY=V1,V2,...",
            help="Run every value, and report a table and a plot. Repeat it for a grid.",
        ),
    ] = None,
    candidate_count: Annotated[
        int | None,
        typer.Option(
            "--tune",
            metavar="N",
            help="Search N candidates for every model and dataset, then run the best. "
            "0 skips the search of a suite.",
        ),
    ] = None,
    device: options.Device = RunOptions.device,
    threads: options.Threads = RunOptions.threads,
    precision: options.Precision = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_ram: options.MaxRam = None,
    max_gpu_memory: options.MaxGpuMemory = None,
    jobs: options.Jobs = None,
    scale: options.Scale = None,
    out: options.Out = options.DEFAULT_OUT,
    retry_failed: options.RetryFailed = RunOptions.retry_failed,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the trials and their estimated memory.")
    ] = False,
    debug: Annotated[
        bool,
        typer.Option("--debug", help="Run the first trial in this process, and store nothing."),
    ] = RunOptions.debug,
    save_predictions: Annotated[
        bool, typer.Option("--save-predictions", help="Write OUT/predictions/*.csv.")
    ] = RunOptions.save_predictions,
    save_models: Annotated[
        bool, typer.Option("--save-models", help="Write OUT/models/, for `ld2bench predict`.")
    ] = RunOptions.save_models,
    scheduler: options.Scheduler = RunOptions.scheduler,
    offline: options.Offline = False,
) -> None:
    """Run datasets × models × runs, print the tables and write OUT/report/.

    Without --suite and --dataset, this runs the quick suite on generated graphs.
    """
    if dry_run and (candidate_count or debug):
        raise InputError("--dry-run must not be combined with --tune or --debug, which run trials.")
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
        sweep=parse_sweeps(sweeps),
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
        save_predictions=save_predictions,
        save_models=save_models,
        scheduler=scheduler,
        debug=debug,
    )
    experiment = run_options.build_experiment()
    raise typer.Exit(_print_dry_run(experiment) if dry_run else _run_and_print_summary(experiment))


def _print_dry_run(experiment: "Experiment") -> int:
    from ld2bench.runner.dry_run import DryRunRow, list_trials  # noqa: PLC0415  # slow for --help

    result = list_trials(experiment)
    print_rows([row._asdict() for row in result.rows], DryRunRow._fields)
    return result.exit_status


def _run_and_print_summary(experiment: "Experiment") -> int:
    from ld2bench.api import run_experiment  # noqa: PLC0415  # too slow for --help
    from ld2bench.records.store import RecordStore  # noqa: PLC0415
    from ld2bench.reporting.report import render_summary  # noqa: PLC0415

    result = run_experiment(experiment)
    if result.records:
        typer.echo(render_summary(result.records))
    report_directory = experiment.out / "report"
    if report_directory.is_dir() and not experiment.debug:
        logger.info("The report is in %s", report_directory)
    store = RecordStore(experiment.out)
    for name, directory in result.best_models.items() if experiment.save_models else ():
        link = store.get_best_model_link(name)
        logger.info("The model chosen on validation scores is %s -> %s", link, directory.name)
    log_unavailable_count(len(result.unavailable))
    return result.exit_status
