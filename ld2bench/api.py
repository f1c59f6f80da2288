"""The Python entry points: `run`, `tune`, `predict` and `report`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ld2bench.errors import DatasetUnavailable, InputError, make_unknown_name_error
from ld2bench.reporting.export import frame
from ld2bench.reporting.options import ReportOptions
from ld2bench.reporting.report import write_report
from ld2bench.reporting.results import get_default_report_directory, read_results
from ld2bench.runner.best_models import link_best_models
from ld2bench.runner.console import log_to_stderr
from ld2bench.runner.experiment import (
    Experiment,
    ExperimentResult,
    debug_first_trial,
    open_runner,
)
from ld2bench.runner.options import DEFAULT_SEARCH_RUNS, RunOptions, SettingsSource
from ld2bench.runner.prediction import PredictOptions, run_prediction
from ld2bench.utils.iterables import ensure_list

if TYPE_CHECKING:
    import pandas

    from ld2bench.runner.tuning import TuningResult

logger = logging.getLogger(__name__)

_RUN_ONLY_OPTIONS = {"sweep", "tune", "debug", "save_predictions", "save_models"}


def run(
    datasets: Any = RunOptions.datasets,
    models: Any = RunOptions.models,
    *,
    suite: str | Path | None = RunOptions.suite,
    variants: Mapping[str, Any] | None = RunOptions.variants,
    modes: str | Sequence[str] | None = RunOptions.modes,
    protocol: str | None = RunOptions.protocol,
    metric: str | None = RunOptions.metric,
    runs: int | None = RunOptions.runs,
    seed: int | None = RunOptions.seed,
    set: Mapping[str, Any] | None = RunOptions.set,
    settings: SettingsSource | Sequence[SettingsSource] | None = RunOptions.settings,
    presets: bool | None = RunOptions.presets,
    sweep: Mapping[str, Any] | None = RunOptions.sweep,
    tune: int | None = RunOptions.tune,
    device: str = RunOptions.device,
    threads: int | None = RunOptions.threads,
    precision: str | None = RunOptions.precision,
    timeout: str | float = RunOptions.timeout,
    max_ram: str | int | None = RunOptions.max_ram,
    max_gpu_memory: str | int | None = RunOptions.max_gpu_memory,
    jobs: int | None = RunOptions.jobs,
    scale: float | None = RunOptions.scale,
    out: str | Path = RunOptions.out,
    retry_failed: bool = RunOptions.retry_failed,
    save_predictions: bool = RunOptions.save_predictions,
    save_models: bool = RunOptions.save_models,
    scheduler: str | None = RunOptions.scheduler,
    debug: bool = RunOptions.debug,
) -> "pandas.DataFrame":
    """Run datasets × models × modes × runs and write the report, as `ld2bench run` does.

    Trials that are already stored in `out` are not repeated. Progress and messages go through the
    logger "ld2bench", to stderr by default. For `datasets`, `models`, `modes`, `protocol`,
    `metric`, `runs`, `seed`, `presets`, `tune`, `precision` and `scale`, None selects the value of
    `suite`, or else the default below.

    Args:
        datasets: One dataset or a list of them, in any form that `ld2bench.load` accepts.
        models: One model or a list of them: built-in names, "all", paths of Python files,
            "FILE.py:Class", classes or scikit-learn classifiers. Defaults to the seven models of
            the paper's main tables.
        suite: The name of a built-in suite, or the path of a TOML file. Defaults to "quick" if
            `datasets` is None.
        variants: Additional models, as {NAME: MODEL}. A variant inherits the settings of MODEL,
            takes its own as NAME.KEY, and has its own row in tables.
        modes: "minibatch" (the default), "full", or a list of both.
        protocol: "standard" (the default) or "paper". Selects preprocessing, splits and metric.
        metric: "accuracy", "roc_auc", "average_precision", "f1" (of the positive class, at a
            threshold chosen on the validation nodes), "macro_f1" or "micro_f1". It also selects
            epochs and candidates. Defaults to the metric of each dataset under `protocol`.
        runs: The number of runs of each model, dataset and mode. Run i uses split i. Defaults to 5.
        seed: The seed from which the seed of every run is derived. Defaults to 0.
        set: Values of model settings, by KEY or MODEL.KEY. Takes precedence over `settings`.
        settings: The path of a settings file, its tables as a mapping, or a list of these in
            increasing order of precedence.
        presets: Whether models start from the built-in presets (the default), or from their
            default settings.
        sweep: Lists of values, by KEY or MODEL.KEY. A model runs every combination of its values.
        tune: The number of candidates to search for each model, dataset and mode. The runs then
            use the best. The default, 0, is no search.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: The number of CPU threads of a trial. Defaults to its share of the usable cores.
        precision: "fp32" (the default) or "bf16", for all models.
        timeout: The time limit of a trial, in seconds or as a string such as "30m".
        max_ram: The RAM limit of a trial, in bytes or as a string such as "16G". Defaults to the
            available RAM.
        max_gpu_memory: The GPU memory budget of a trial, in the format of `max_ram`. Inputs that
            do not fit are streamed from the host. Defaults to the free GPU memory.
        jobs: The number of concurrent trials. Trials that share a device record no costs.
            Defaults to 1, and in a search to as many as the cores and the memory allow.
        scale: The size factor of generated graphs. Defaults to 1.
        out: The output directory, for records, predictions and the report.
        retry_failed: Whether to repeat trials whose stored record is a failure.
        save_predictions: Whether to write every node's class probabilities to `out`/predictions.
        save_models: Whether to write each trial's model to `out`/models, for `ld2bench.predict`.
            The link best-DATASET there points to the model that is chosen on validation scores.
        scheduler: The address of a Dask scheduler. By default, trials run locally.
        debug: Whether to run only the first trial, in this process, and store nothing. Its output
            is live, and `breakpoint()` works.

    Returns:
        A data frame with one row per trial and the columns of `ld2bench export`, which include
        `settings`, `status` and `failure_reason`. `attrs["unavailable"]` holds one
        message for each unavailable dataset. `attrs["best_models"]` holds the directory of the
        saved model that validation scores choose, by dataset name.

    Raises:
        InputError: If an argument, a dataset or a setting is invalid.
        DatasetUnavailable: If all datasets are unavailable.
    """
    options = RunOptions(
        datasets=datasets,
        models=models,
        suite=suite,
        variants=variants,
        modes=modes,
        protocol=protocol,
        metric=metric,
        runs=runs,
        seed=seed,
        set=set,
        settings=settings,
        presets=presets,
        sweep=sweep,
        tune=tune,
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
    with log_to_stderr():
        result = run_experiment(options.build_experiment())
    if result.unavailable and not result.records:
        raise DatasetUnavailable("\n".join(result.unavailable))
    data_frame = frame(result.records)
    data_frame.attrs["unavailable"] = result.unavailable
    data_frame.attrs["best_models"] = {name: str(path) for name, path in result.best_models.items()}
    return data_frame


def tune(
    datasets: Any = RunOptions.datasets,
    models: Any = RunOptions.models,
    *,
    trials: int | None = None,
    runs: int = DEFAULT_SEARCH_RUNS,
    output: str | Path | None = None,
    **options: Any,
) -> "pandas.DataFrame":
    """Search settings on validation scores and write a settings file, as `ld2bench tune` does.

    Candidates that are already stored in the output directory are not repeated.

    Args:
        datasets: As for `ld2bench.run`.
        models: As for `ld2bench.run`.
        trials: The number of candidates for each model, dataset and mode. Defaults to the `tune`
            of the suite, or else to 32.
        runs: The number of splits that a candidate's validation score is averaged over.
        output: The TOML file for the best values of the searched settings. Its comments and other
            values are preserved. Defaults to `out`/settings.toml.
        **options: The other arguments of `ld2bench.run`, except `sweep`, `tune`, `debug`,
            `save_predictions` and `save_models`. A setting that `set` assigns is neither searched
            nor stored.

    Returns:
        A data frame with one row per search, and the columns `dataset`, `model`, `mode`,
        `candidates`, `pruned`, `failed`, `start_val_score` (of the initial settings), `val_score`
        and `settings` (of the best candidate). `attrs["settings"]` is the path of the file, for
        the `settings` argument of `ld2bench.run`, and `attrs["unavailable"]` is as for that
        function.

    Raises:
        InputError: If an argument, a dataset or a setting is invalid.
        DatasetUnavailable: If all datasets are unavailable.
    """
    import pandas  # noqa: PLC0415  # slow to import, and no command needs it

    from ld2bench.runner.tuning import SearchSummary  # noqa: PLC0415  # imports Optuna

    valid_names = {field.name for field in fields(RunOptions)} - _RUN_ONLY_OPTIONS
    for name in options.keys() - valid_names:
        raise make_unknown_name_error("argument", name, [*valid_names, "trials", "output"])
    run_options = RunOptions(datasets=datasets, models=models, runs=runs, tune=trials, **options)
    result = tune_experiment(
        run_options.build_search_experiment(), Path(output) if output else None
    )
    if result.unavailable and not result.summaries:
        raise DatasetUnavailable("\n".join(result.unavailable))
    data_frame = pandas.DataFrame(result.summaries, columns=SearchSummary._fields)
    data_frame.attrs.update(settings=str(result.path), unavailable=result.unavailable)
    return data_frame


def predict(
    model_directory: str | Path,
    dataset: Any,
    output: str | Path | None = None,
    *,
    model: Any = None,
    allow_changed_source: bool = False,
    device: str = RunOptions.device,
    threads: int | None = None,
    **load_options: Any,
) -> "pandas.DataFrame":
    """Classify every node of a graph with a saved model, as `ld2bench predict` does.

    It runs in this process, and trains nothing. Nodes are matched with those of training by id.

    Args:
        model_directory: A directory or a link under `out`/models, from `run(save_models=True)`.
        dataset: The graph, in any form that `ld2bench.load` accepts. It may have new nodes, new
            edges and unseen categories, and needs no labels and no split.
        output: A CSV file to write. An existing file is replaced only if it holds predictions.
        model: For a model that is not built in, the file, class or estimator that was trained.
        allow_changed_source: Whether to accept a `model` whose code has changed since training.
        device: "auto", "cpu", "cuda" or "cuda:N". It need not be the device of training.
        threads: The number of CPU threads. Defaults to that of torch.
        **load_options: Arguments of `ld2bench.load`, such as `nodes` and `features`. `protocol`
            defaults to that of training.

    Returns:
        A data frame with one row per node, and the columns `node`, `split` (in training, or
        "new"), `label` (in `dataset`), `predicted` and `p_<class>`.

    Raises:
        InputError: If an argument or the dataset is invalid, if the directory is corrupt, or if
            the model cannot extend to the graph's new nodes.
        DatasetUnavailable: If the dataset is unavailable.
    """
    options = PredictOptions(
        model_directory=model_directory,
        dataset=dataset,
        output=output,
        model=model,
        allow_changed_source=allow_changed_source,
        device=device,
        threads=threads,
        load_options=load_options,
    )
    return run_prediction(options).build_table().to_pandas()


def report(
    results: str | Path | Sequence[str | Path] = RunOptions.out,
    *,
    out: str | Path | None = None,
    models: str | Sequence[str] = (),
    datasets: str | Sequence[str] = (),
    reference: str | None = None,
    rename: Mapping[str, str] | None = None,
    all_versions: bool = False,
    plots: bool = True,
) -> Path:
    """Write tables and plots from stored results, as `ld2bench report` does.

    Args:
        results: One path or a list of them: output directories of `ld2bench.run`, or bundles from
            `ld2bench export --format jsonl`.
        out: The report directory. Defaults to report/ in the first directory of `results`.
        models: The models to show, in this order. Defaults to all.
        datasets: The datasets to show, in this order. Defaults to all.
        reference: The model against which all others are tested. Defaults to the best model on
            each dataset.
        rename: New row labels, by model.
        all_versions: Whether to also show the results of earlier code and settings.
        plots: Whether to draw plots in addition to the tables.

    Returns:
        The report directory.

    Raises:
        InputError: If a path holds no results, or a name matches none of them.
    """
    paths = [Path(path).expanduser() for path in ensure_list(results)]
    records, corrupt_paths = read_results(paths)
    if not records:
        raise InputError(f"results must contain a readable record; got {results!r}.")
    directory = Path(out).expanduser() if out else get_default_report_directory(paths[0])
    options = ReportOptions(
        ensure_list(models), ensure_list(datasets), reference, rename or {}, all_versions
    )
    with log_to_stderr():
        _log_corrupt_records(corrupt_paths)
        write_report(records, directory, damaged=corrupt_paths, plots=plots, options=options)
    return directory


def tune_experiment(experiment: Experiment, output_path: Path | None) -> "TuningResult":
    """Run the searches of `experiment`, and write their best settings to `output_path`."""
    from ld2bench.runner.tuning import tune_settings  # noqa: PLC0415  # imports Optuna

    with open_runner(experiment) as runner:
        return tune_settings(runner, output_path)


def run_experiment(experiment: Experiment) -> ExperimentResult:
    """Run the missing trials, then write the report of all records in the output directory."""
    if experiment.debug:
        return debug_first_trial(experiment)
    with open_runner(experiment) as runner:
        if experiment.candidate_count:
            from ld2bench.runner.tuning import apply_tuning  # noqa: PLC0415  # imports Optuna

            runner = apply_tuning(runner)
        result = runner.run(runner.plan())
    stored_records, corrupt_paths = runner.store.load_records()
    _log_corrupt_records(corrupt_paths)
    result = replace(result, best_models=link_best_models(runner.store, stored_records))
    if stored_records:
        write_report(stored_records, experiment.out / "report", damaged=corrupt_paths)
    return result


def _log_corrupt_records(paths: Sequence[str | Path]) -> None:
    for path in paths:
        logger.warning("%s is corrupt, so the report omits its trial.", path)
