"""An experiment, and the Runner that plans and executes its trials."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from ld2bench.errors import InputError
from ld2bench.executors.base import Executor
from ld2bench.executors.concurrent import ConcurrentExecutor
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.records import Record
from ld2bench.records.store import RecordStore
from ld2bench.runner.console import log_to_stderr
from ld2bench.runner.overrides import SettingsOverrides
from ld2bench.runner.plan import Plan, make_plan
from ld2bench.runner.resume import request_outputs, run_missing_trials
from ld2bench.runner.suite import Suite
from ld2bench.utils.files import remove_stale_temporary_files
from ld2bench.utils.paths import get_cache_directory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """Validated run options, as `RunOptions.build_experiment` returns them."""

    suite: Suite
    overrides: SettingsOverrides
    limits: ResourceLimits
    out: Path
    scheduler: str | None
    retry_failed: bool
    save_predictions: bool
    save_models: bool
    jobs: int | None  # None is one trial at a time, or in a search as many as fit
    candidate_count: int | None  # of the search that precedes the run
    debug: bool


@dataclass(frozen=True)
class ExperimentResult:
    records: list[Record]
    unavailable: list[str]  # one message for each unavailable dataset
    best_models: dict[str, Path] = field(default_factory=dict)  # directories, by dataset name

    @property
    def exit_status(self) -> int:
        has_failures = any(record.status in ("error", "killed") for record in self.records)
        return 1 if has_failures or self.unavailable else 0


@dataclass(frozen=True)
class Runner:
    """Plans and runs any number of suites with the limits and output directory of `experiment`."""

    experiment: Experiment
    local_executor: LocalExecutor  # models are inspected locally, even if `executor` is a cluster
    executor: Executor

    @property
    def store(self) -> RecordStore:
        return RecordStore(self.experiment.out)

    def with_concurrency(self, job_count: int | None) -> "Runner":
        """Return a runner of `job_count` concurrent trials, or if None of as many as fit.

        A cluster has its own capacity.
        """
        if self.experiment.scheduler or job_count == 1:
            return self
        return replace(self, executor=ConcurrentExecutor(self.local_executor, job_count))

    def plan(
        self,
        suite: Suite | None = None,
        overrides: SettingsOverrides | None = None,
        *,
        quiet: bool = False,
    ) -> Plan:
        """Plan `suite` with `overrides`. Both default to those of the experiment."""
        plan = make_plan(
            suite or self.experiment.suite,
            overrides or self.experiment.overrides,
            self.local_executor,
            logging.DEBUG if quiet else logging.WARNING,
        )
        experiment = self.experiment
        plan.jobs = [
            request_outputs(job, self.store, experiment.save_predictions, experiment.save_models)
            for job in plan.jobs
        ]
        return plan

    def run(self, plan: Plan) -> ExperimentResult:
        """Run the trials that have no reusable record.

        The trials of a model that failed to load get error records, which are not stored.
        """
        check_writable(self.store.directory)
        log_load_failures(plan)
        runnable_jobs = [job for job in plan.jobs if job.trial.model not in plan.load_failures]
        completed_records = iter(
            run_missing_trials(
                runnable_jobs, self.store, self.executor, self.experiment.retry_failed
            )
        )
        records = [
            self.local_executor.build_record(job, "error", plan.load_failures[job.trial.model])
            if job.trial.model in plan.load_failures
            else next(completed_records)
            for job in plan.jobs
        ]
        return ExperimentResult(records, plan.unavailable)


def log_load_failures(plan: Plan) -> None:
    for model_name, failure in plan.load_failures.items():
        if details := failure.traceback or failure.log:
            logger.error("%s", details.lstrip())
        logger.error("The model %s could not be loaded: %s", model_name, failure.message)


def check_writable(directory: Path) -> None:
    """Create `directory`, and raise InputError unless a file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write results to {directory}: {error.strerror}.") from None


def debug_first_trial(experiment: Experiment) -> ExperimentResult:
    """Run the first trial of `experiment` in this process, and store nothing."""
    from ld2bench.executors.debug import DebugExecutor  # noqa: PLC0415  # imports torch

    with log_to_stderr(), DebugExecutor(experiment.limits) as executor:
        plan = Runner(experiment, executor, executor).plan()
        log_load_failures(plan)
        records = []
        for job in plan.jobs[:1]:
            if failure := plan.load_failures.get(job.trial.model):
                records.append(executor.build_record(job, "error", failure))
            else:
                records.append(executor.run(job))
    return ExperimentResult(records, plan.unavailable)


@contextmanager
def open_runner(experiment: Experiment) -> Iterator[Runner]:
    """Yield a Runner that logs to stderr, and close its executors on exit."""
    remove_stale_temporary_files(get_cache_directory())
    limits = experiment.limits
    with log_to_stderr(), ExitStack() as stack:
        if experiment.scheduler is None:
            local_executor = stack.enter_context(LocalExecutor(limits))
            runner = Runner(experiment, local_executor, local_executor)
            yield runner.with_concurrency(experiment.jobs or 1)
            return
        if not find_spec("distributed"):
            raise InputError("scheduler requires Dask. Install it with: pip install distributed")
        from ld2bench.executors.cluster import DaskExecutor  # noqa: PLC0415  # Dask is optional

        local_limits = ResourceLimits(device="cpu", timeout_s=limits.timeout_s)
        local_executor = stack.enter_context(LocalExecutor(local_limits))
        with DaskExecutor(experiment.scheduler, limits, local_executor) as dask_executor:
            yield Runner(experiment, local_executor, dask_executor)
