"""`tune`: one search for every model, dataset and mode, with equal budgets.

The sampler is seeded and the records of every candidate are stored, so a repeated command replays
the searches from those records and resumes where it stopped.
"""

import logging
import re
import shutil
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna

from ld2bench.data.catalog import get_dataset_names
from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import DatasetInfo, Record, Trial
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import Runner, check_writable, log_load_failures
from ld2bench.runner.options import DEFAULT_CANDIDATE_COUNT, DEFAULT_SEARCH_RUNS
from ld2bench.runner.presets import TablePath, get_qualified_name
from ld2bench.runner.resume import run_missing_trials
from ld2bench.runner.search import HyperparameterSearch, format_space, select_best_candidate
from ld2bench.runner.settings_file import validate_table_path, write_tuned_settings
from ld2bench.utils.iterables import group_by
from ld2bench.utils.paths import get_cache_directory

logger = logging.getLogger(__name__)


class SearchSummary(NamedTuple):
    """The outcome of one search. The field names are the column names that `tune` prints."""

    dataset: str
    model: str
    mode: str
    candidates: int
    pruned: int
    failed: int
    start_val_score: float | None
    val_score: float | None
    settings: dict[str, Any]  # the best values of the searched settings


@dataclass(frozen=True)
class TuningResult:
    summaries: list[SearchSummary]
    path: Path  # of the settings file
    tables: dict[str, Any]  # the best settings, in the format of a settings file
    unavailable: list[str]  # one message for each unavailable dataset
    is_complete: bool  # every dataset and model loaded, and every search has a best candidate


def tune_settings(runner: Runner, output_path: Path | None = None) -> TuningResult:
    """Evaluate the experiment's number of candidates for every model, dataset and mode.

    The best values of the searched settings are merged into the TOML file `output_path`, which
    defaults to settings.toml in the output directory.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    experiment = runner.experiment
    candidate_count = experiment.candidate_count or DEFAULT_CANDIDATE_COUNT
    output_path = (output_path or experiment.out / "settings.toml").expanduser()
    runner = runner.with_concurrency(experiment.jobs)
    store = RecordStore(experiment.out / "tuning")
    reuse_key = uuid.uuid4().hex
    plan = runner.plan()
    log_load_failures(plan)
    table_paths = {
        HyperparameterSearch(runner, plan, job, candidate_count, reuse_key): _get_table_path(
            job.trial, plan.datasets
        )
        for job in plan.jobs
        if job.trial.run == 0 and job.trial.model not in plan.load_failures
    }
    for table_path in table_paths.values():
        validate_table_path(output_path, table_path)
    check_writable(store.directory)
    check_writable(output_path.parent)
    _log_spaces(table_paths)
    summaries = []
    tables: dict[str, Any] = {}
    for searches in group_by(table_paths, lambda search: search.initial_job.trial.dataset).values():
        try:
            _run_searches(searches, runner, store)
        finally:
            shutil.rmtree(get_cache_directory("embeddings") / reuse_key, ignore_errors=True)
        for search in searches:
            summary = _summarize_search(search)
            summaries.append(summary)
            if summary.settings:
                source = _format_source(search, experiment.suite.runs)
                settings: dict[str, Any] = {"source": source}
                if not search.uses_presets:  # a preset would change the unsearched settings
                    settings["presets"] = False
                settings |= summary.settings
                write_tuned_settings(output_path, table_paths[search], settings)
                _insert_table(tables, table_paths[search], settings)
    has_failed_search = any(summary.val_score is None for summary in summaries)
    is_complete = not (has_failed_search or plan.unavailable or plan.load_failures)
    return TuningResult(summaries, output_path, tables, plan.unavailable, is_complete)


def apply_tuning(runner: Runner) -> Runner:
    """Search on the first split, and return a runner that uses the best settings."""
    experiment = runner.experiment
    search_experiment = replace(
        experiment,
        suite=experiment.suite.model_copy(update={"runs": DEFAULT_SEARCH_RUNS}),
        overrides=replace(experiment.overrides, sweeps={}),
        save_predictions=False,
        save_models=False,
    )
    if experiment.overrides.sweeps:
        runner.plan(quiet=True)  # reject an invalid sweep before the search
    result = tune_settings(replace(runner, experiment=search_experiment))
    if result.tables:
        logger.info("The best settings are in %s", result.path)
    overrides = replace(experiment.overrides, files=[*experiment.overrides.files, result.tables])
    return replace(runner, experiment=replace(experiment, overrides=overrides))


def _log_spaces(searches: Collection[HyperparameterSearch]) -> None:
    modes_by_space: dict[tuple[str, str], dict[str, None]] = {}
    for search in searches:
        trial = search.initial_job.trial
        modes = modes_by_space.setdefault((trial.model, format_space(search.space)), {})
        modes[trial.mode] = None
    for (model_name, space), modes in modes_by_space.items():
        title = f"The search space of {model_name} ({', '.join(modes)})"
        if space:
            logger.info("%s: %s", title, space)
        else:
            logger.warning("%s is empty, so only its initial settings are evaluated.", title)


def _run_searches(
    searches: Sequence[HyperparameterSearch], runner: Runner, store: RecordStore
) -> None:
    """Run `searches`, which share a dataset, through one queue. None waits for another."""
    search_by_key = {
        (search.initial_job.trial.model, search.initial_job.trial.mode): search
        for search in searches
    }

    def advance_search(job: TrialRequest, record: Record) -> list[TrialRequest]:
        search = search_by_key[job.trial.model, job.trial.mode]
        search.add_record(record)
        return search.propose_jobs()

    experiment = runner.experiment
    run_missing_trials(
        [job for search in searches for job in search.propose_jobs()],
        store,
        runner.executor,
        experiment.retry_failed,
        on_record=advance_search,
        total_count=experiment.suite.runs * sum(search.candidate_count for search in searches),
    )


def _get_table_path(trial: Trial, datasets: Collection[DatasetInfo]) -> TablePath:
    """Return MODEL.DATASET.PROTOCOL.MODE. Only a bundled name identifies a dataset by itself."""
    info = trial.dataset
    is_unambiguous = (
        info.origin != "user"
        and re.sub(r"-x[\d.e+-]+$", "", info.name) in get_dataset_names()
        and all(other == info for other in datasets if other.name == info.name)
    )
    dataset_name = info.name if is_unambiguous else get_qualified_name(info)
    return trial.model, dataset_name, info.protocol, trial.mode


def _insert_table(tables: dict[str, Any], table_path: TablePath, settings: dict[str, Any]) -> None:
    for key in table_path:
        tables = tables.setdefault(key, {})
    tables.update(settings)


def _format_source(search: HyperparameterSearch, split_count: int) -> str:
    noun = "split" if split_count == 1 else "splits"
    source = f"search, {len(search.candidates)} trials × {split_count} {noun}"
    if search.table_source != "default":
        source += f", starting from: {search.table_source}"
    return source


def _summarize_search(search: HyperparameterSearch) -> SearchSummary:
    trial, candidates = search.initial_job.trial, search.candidates
    best = select_best_candidate(candidates)
    return SearchSummary(
        dataset=trial.dataset.name,
        model=trial.model,
        mode=trial.mode,
        candidates=len(candidates),
        pruned=sum(candidate.pruned for candidate in candidates),
        failed=sum(candidate.score is None for candidate in candidates),
        start_val_score=candidates[0].score,
        val_score=best.score if best else None,
        settings={name: best.records[0].trial.settings[name] for name in search.space}
        if best
        else {},
    )
