"""`--dry-run`: the trials of an experiment, with their state and estimated memory."""

from typing import NamedTuple

from ld2bench.ipc.requests import MemoryEstimate, TrialRequest
from ld2bench.runner.experiment import Experiment, Runner, log_load_failures, open_runner
from ld2bench.runner.reuse import ReusePolicy
from ld2bench.utils.units import format_bytes


class DryRunRow(NamedTuple):
    """One trial. The field names are the column names of the output."""

    dataset: str
    model: str
    mode: str
    run: int
    state: str
    ram: str | None = None
    least_ram: str | None = None
    gpu: str | None = None


class DryRunResult(NamedTuple):
    rows: list[DryRunRow]
    exit_status: int


def list_trials(experiment: Experiment) -> DryRunResult:
    """Prepare the datasets and validate the models, without writing to the output directory."""
    with open_runner(experiment) as runner:
        plan = runner.plan()
        log_load_failures(plan)
        policy = ReusePolicy(runner.store, runner.executor, experiment.retry_failed)
        rows = [
            _build_row(job, "cannot load")
            if job.trial.model in plan.load_failures
            else _build_row(job, *_estimate_trial_state(runner, policy, job))
            for job in plan.jobs
        ]
    return DryRunResult(rows, 1 if plan.unavailable or plan.load_failures else 0)


def _build_row(job: TrialRequest, state: str, estimate: MemoryEstimate | None = None) -> DryRunRow:
    row = DryRunRow(job.trial.dataset.name, job.label, job.trial.mode, job.trial.run, state)
    if estimate is None:
        return row
    return row._replace(
        ram=format_bytes(estimate.ram_bytes),
        least_ram=format_bytes(estimate.min_ram_bytes),
        gpu=None if estimate.gpu_bytes is None else format_bytes(estimate.gpu_bytes),
    )


def _estimate_trial_state(
    runner: Runner, policy: ReusePolicy, job: TrialRequest
) -> tuple[str, MemoryEstimate | None]:
    experiment, executor = runner.experiment, runner.local_executor
    limits = experiment.limits
    if record := policy.find_record(job):
        return f"done ({record.status})", None
    if policy.find_archive(job):
        return "done (ok)", None
    if experiment.scheduler:  # the workers resolve the limits that are unset
        on_gpu = limits.device.startswith("cuda")
        ram_limit = limits.max_ram_bytes
    else:
        on_gpu = executor.environment_response.gpu_id is not None
        ram_limit = executor.get_ram_limit()
    estimate = executor.estimate_memory(job, on_gpu)
    if estimate is None or not ram_limit or estimate.ram_bytes <= ram_limit:
        return "to run", estimate
    return ("cannot fit" if estimate.min_ram_bytes > ram_limit else "may not fit"), estimate
