"""Progress on stderr: a log message for every result, and a live bar on a terminal."""

import logging
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from ld2bench.executors.base import ProgressCallback
from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import Failure, Record
from ld2bench.records.metric_labels import get_metric_label
from ld2bench.records.store import RecordStore
from ld2bench.runner.console import get_console
from ld2bench.utils.units import format_duration

logger = logging.getLogger(__name__)

_HEARTBEAT_INTERVAL_S = 300  # with no bar, the interval between messages about a running trial
_MAX_LOG_LINES = 12
_MAX_TRACEBACK_LINES = 40
_MAX_LINE_LENGTH = 300
_TRACEBACK_HEADER = "Traceback (most recent call last):"
# The Python frames that faulthandler prints, innermost first.
_CRASH_STACK_PATTERN = re.compile(r"^(Current thread|Stack).*\n(  File .*\n)+", re.MULTILINE)


class ProgressReporter:
    """Reports the progress of trials, of which `get_capacity()` run concurrently.

    `expected_count` is the number of trials, reused ones included, if some are not yet known.
    """

    def __init__(
        self, store: RecordStore, get_capacity: Callable[[], int], expected_count: int | None
    ) -> None:
        self._store = store
        self._get_capacity = get_capacity
        self._expected_count = expected_count or 0  # without the reused trials
        self._finished_count = 0
        self._pending_counts: Counter[str] = Counter()  # by cell
        self._durations_s: dict[str, list[float]] = defaultdict(list)  # by cell
        self._start_times: dict[str, float] = {}  # by trial id
        self._cells_with_logged_output: set[str] = set()
        self._model_names: dict[str, set[str]] = defaultdict(set)  # by label
        self._last_message_time = time.monotonic()
        self._has_logged_lock_wait = False
        self._bar = _create_progress_bar()
        self._task = self._bar.add_task("starting", total=None, eta="")

    @property
    def _total_count(self) -> int:
        return max(self._expected_count, self._finished_count + self._pending_counts.total())

    def __enter__(self) -> Self:
        self._bar.update(self._task, total=self._total_count)
        self._bar.start()
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        self._bar.__exit__(None, None, None)
        if exception_type in (KeyboardInterrupt, SystemExit):
            remaining_count = self._total_count - self._finished_count
            logger.warning("Stopped. The same command runs the %d remaining.", remaining_count)

    def add_trial(self, job: TrialRequest) -> None:
        self._pending_counts[job.trial.cell] += 1
        self._model_names[job.label].add(job.trial.model)

    def reuse_trial(self, job: TrialRequest, record: Record) -> None:
        """Count a stored trial. For the first failure in a cell, show why it is not run."""
        self._expected_count -= 1
        self._model_names[job.label].add(job.trial.model)
        if record.failure and job.trial.cell not in self._cells_with_logged_output:
            message = "%s: %s. This result is stored; --retry-failed runs the trial again."
            logger.warning(message, self._format_title(job), _format_result(job, record))
            self._log_output_once(record, record.failure)

    def start_trial(self, job: TrialRequest) -> ProgressCallback:
        """Start the timer of `job`, and return the callback for its phases and epochs."""
        start_time = self._start_times[job.trial.id] = time.monotonic()
        title = self._format_title(job)

        def on_progress(phase: str, epoch: int) -> None:
            stage = f"epoch {epoch}" if epoch else phase
            self._bar.update(self._task, description=f"{stage} of {title}")
            now = time.monotonic()
            if self._bar.disable and now - self._last_message_time > _HEARTBEAT_INTERVAL_S:
                self._log_message(f"{title}: {stage}, after {format_duration(now - start_time)}")

        return on_progress

    def report_lock_wait(self, trial_count: int) -> None:
        if not self._has_logged_lock_wait:
            self._has_logged_lock_wait = True
            self._log_message(
                f"Another command is running {trial_count} of these trials. Waiting for it."
            )

    def finish_trial(self, job: TrialRequest, record: Record, is_reused: bool = False) -> None:
        cell = job.trial.cell
        self._finished_count += 1
        self._pending_counts[cell] -= 1
        counter = f"[{self._finished_count}/{self._total_count}]"
        message = f"{counter} {self._format_title(job)}: {_format_result(job, record)}"
        if (start_time := self._start_times.pop(job.trial.id, None)) is not None:
            duration_s = time.monotonic() - start_time
            self._durations_s[cell].append(duration_s)
            message += f" in {format_duration(duration_s)}"
        if is_reused:
            message += " (stored result)"
        eta = ""
        if self._durations_s and self._finished_count < self._total_count:
            eta = f"about {format_duration(self._estimate_remaining_s())} left"
            message += f"; {eta}"
        self._bar.update(self._task, advance=1, total=self._total_count, eta=eta)
        self._log_message(message)
        if record.failure:
            self._log_output_once(record, record.failure)

    def _format_title(self, job: TrialRequest) -> str:
        """Name a trial, with its sweep point, and its model if a subclass shares the label."""
        trial = job.trial
        details = [trial.model] if self._model_names[job.label] - {trial.model} else []
        details += [f"{key}={value}" for key, value in job.sweep.items()]
        label = f"{job.label} ({', '.join(details)})" if details else job.label
        return f"{trial.dataset.name} {label} {trial.mode} run {trial.run}"

    def _log_message(self, message: str) -> None:
        self._last_message_time = time.monotonic()
        logger.info("%s", message)

    def _log_output_once(self, record: Record, failure: Failure) -> None:
        """Log where a trial failed and the path of its log, for a cell's first failure only."""
        if record.trial.cell in self._cells_with_logged_output:
            return
        self._cells_with_logged_output.add(record.trial.cell)
        lines = _select_failure_lines(failure) if record.status in ("error", "killed") else []
        if (log_path := self._store.get_log_path(record.trial)).exists():
            lines.append(f"Full log: {log_path}")
        if lines:
            logger.error("%s", "\n".join(f"    {line}" for line in lines))

    def _estimate_remaining_s(self) -> float:
        """Extrapolate from the mean duration in each cell, or else from the mean over cells."""
        means_s = {cell: statistics.fmean(values) for cell, values in self._durations_s.items()}
        default_s = statistics.fmean(means_s.values())
        total_s = sum(
            means_s.get(cell, default_s) * count for cell, count in self._pending_counts.items()
        )
        unknown_count = self._total_count - self._finished_count - self._pending_counts.total()
        return (total_s + default_s * unknown_count) / self._get_capacity()


def _select_failure_lines(failure: Failure) -> list[str]:
    """Return the user's frames, else the innermost frames of a crash, else the last output.

    The traceback of an exception without user frames is only in the full log.
    """
    if failure.traceback:
        lines = (failure.traceback + failure.message).splitlines()[-_MAX_TRACEBACK_LINES:]
    elif crash := _CRASH_STACK_PATTERN.search(failure.log):
        lines = crash[0].splitlines()[:_MAX_LOG_LINES]
    else:
        lines = failure.log.partition(_TRACEBACK_HEADER)[0].splitlines()[-_MAX_LOG_LINES:]
    return [line[:_MAX_LINE_LENGTH] for line in lines]


def _create_progress_bar() -> Progress:
    console = get_console()
    return Progress(
        BarColumn(12),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[eta]}"),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console,
        expand=True,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )


def _format_result(job: TrialRequest, record: Record) -> str:
    if record.failure:
        first_line = record.failure.message.partition("\n")[0][:_MAX_LINE_LENGTH]
        return f"{record.status} during {record.failure.phase} ({first_line})"
    measures = record.measures
    if job.search and measures.val_score is not None:
        return f"validation {100 * measures.val_score:.2f}"
    score = "undefined" if measures.score is None else f"{100 * measures.score:.2f}"
    return f"{get_metric_label(record.trial.dataset)} {score}"
