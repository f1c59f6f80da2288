"""Run the trials that have no reusable record, in a directory that other commands may share."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

from filelock import BaseFileLock, Timeout

from ld2bench.executors.base import Executor
from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import Record
from ld2bench.records.store import RecordStore
from ld2bench.registry.dependencies import FileSignature, get_file_signature
from ld2bench.runner.progress import ProgressReporter
from ld2bench.runner.reuse import (
    RerunReason,
    ReusePolicy,
    compute_predictions_digest,
    load_valid_record,
)
from ld2bench.runner.versions import (
    VersionIndex,
    archive_record,
    create_trial_lock,
    save_model_source,
)
from ld2bench.utils.files import remove_path, remove_stale_temporary_files

logger = logging.getLogger(__name__)

RecordCallback = Callable[[TrialRequest, Record], Iterable[TrialRequest]]

_LOCK_POLL_INTERVAL_S = 0.2


def request_outputs(
    job: TrialRequest, store: RecordStore, save_predictions: bool, save_model: bool
) -> TrialRequest:
    """Return `job` with the paths in `store` of the additional outputs that it must write."""
    paths = {}
    if save_predictions:
        paths["predictions"] = store.get_predictions_path(job.trial)
    if save_model:
        paths["saved_model"] = store.get_model_directory(job.trial)
    return job.model_copy(update=paths) if paths else job


def run_missing_trials(
    jobs: Sequence[TrialRequest],
    store: RecordStore,
    executor: Executor,
    retry_failed: bool = False,
    on_record: RecordCallback | None = None,
    total_count: int | None = None,
) -> list[Record]:
    """Run the jobs that have no reusable record. Return one record per job, in order.

    Args:
        jobs: The trials to complete.
        store: The results directory.
        executor: Runs the missing trials.
        retry_failed: Whether every stored failure runs again.
        on_record: Called once for each trial, reused or new. It returns further jobs.
        total_count: The expected number of trials, including those from `on_record`.
    """
    trial_queue = _TrialQueue(jobs, store, executor, retry_failed, on_record, total_count)
    trial_queue.run_pending_jobs()
    return [trial_queue.records[job.trial.id] for job in jobs]


class _TrialQueue:
    """Takes each job from `_new_jobs` to `records`, through `_pending_jobs` if it must run."""

    def __init__(
        self,
        jobs: Sequence[TrialRequest],
        store: RecordStore,
        executor: Executor,
        retry_failed: bool,
        on_record: RecordCallback | None,
        total_count: int | None,
    ) -> None:
        self.records: dict[str, Record] = {}  # by trial id, like the other mappings
        self._store, self._executor, self._on_record = store, executor, on_record
        self._policy = ReusePolicy(store, executor, retry_failed)
        self._progress = ProgressReporter(store, lambda: executor.capacity, total_count)
        self._new_jobs = deque(jobs)
        self._pending_jobs: deque[TrialRequest] = deque()
        self._locks: dict[str, BaseFileLock] = {}
        self._signatures: dict[str, FileSignature | None] = {}  # of the record, when first read
        self._valid_successes: set[str] = set()  # running again for costs or outputs only
        self._restored_ids: set[str] = set()  # copied back from an archive
        # No report reads a search's records, so they need no version.
        self._versions = VersionIndex(store, [job for job in jobs if not job.search])

    def run_pending_jobs(self) -> None:
        self._versions.archive_stale_records(self._policy.dependency_checker)
        self._admit_new_jobs()
        self._log_reused_records()
        if not self._pending_jobs:
            return
        with self._progress, ExitStack() as stack:
            stack.callback(self._remove_temporary_files)
            stack.callback(self._release_locks)
            self._remove_temporary_files()  # this may free the space that a full disk needs
            results = self._executor.run_all(self._iter_locked_jobs(), self._progress.start_trial)
            for job, record in stack.enter_context(closing(results)):
                self._finish_locked_job(job, self._save_record(job, record))

    def _admit_new_jobs(self) -> None:
        while self._new_jobs:
            job = self._new_jobs.popleft()
            if job.trial.id in self._signatures:
                continue
            self._signatures[job.trial.id] = get_file_signature(self._store.get_path(job.trial))
            if record := self._policy.find_record(job):
                self._progress.reuse_trial(job, record)
                self._add_record(job, self._select_record(job, record))
            else:
                self._progress.add_trial(job)
                self._pending_jobs.append(job)

    def _select_record(self, job: TrialRequest, record: Record) -> Record:
        is_restored = job.trial.id in self._restored_ids
        return record if job.search else self._versions.select_record(record, job, is_restored)

    def _add_record(self, job: TrialRequest, record: Record) -> None:
        self.records[job.trial.id] = record
        if self._on_record:
            self._new_jobs.extend(self._on_record(job, record))

    def _log_reused_records(self) -> None:
        if self.records:
            hardware = {record.environment.hardware for record in self.records.values()}
            message = "%d of %d trials are in %s already. They ran on: %s."
            counts = len(self.records), len(self._signatures)
            logger.info(message, *counts, self._store.directory, " / ".join(sorted(hardware)))

    def _iter_locked_jobs(self) -> Iterator[TrialRequest | None]:
        """Yield each job once its lock is acquired, and None while no job is ready."""
        failed_attempt_count = 0
        while self._pending_jobs or (self._on_record and self._locks):
            if not self._pending_jobs:  # a running trial's record may add jobs
                yield None
                continue
            job = self._pending_jobs.popleft()
            lock = create_trial_lock(self._store, job.trial)
            try:
                lock.acquire()
            except Timeout:  # another command is running this trial
                self._pending_jobs.append(job)
                failed_attempt_count += 1
                if failed_attempt_count % len(self._pending_jobs) == 0:
                    self._progress.report_lock_wait(len(self._pending_jobs))
                    time.sleep(_LOCK_POLL_INTERVAL_S)
                    yield None
                continue
            self._locks[job.trial.id] = lock
            if record := self._prepare_trial_files(job):
                self._finish_locked_job(job, record, is_reused=True)
                continue
            if job.trial.id in self._valid_successes:
                job = self._renew_outputs(job)
            yield job.model_copy(update={"log": self._store.get_log_path(job.trial)})

    def _renew_outputs(self, job: TrialRequest) -> TrialRequest:
        """Request the stored outputs again, which would be deleted with the record they match."""
        has_predictions = self._store.get_predictions_path(job.trial).exists()
        has_model = self._store.get_model_directory(job.trial).exists()
        return request_outputs(job, self._store, has_predictions, has_model)

    def _prepare_trial_files(self, job: TrialRequest) -> Record | None:
        """Archive the record that `job` replaces. Return a record if the trial need not run."""
        store, trial = self._store, job.trial
        if previous := load_valid_record(store, job, quiet=True):
            reason = self._policy.find_rerun_reason(previous, job)
            was_written = get_file_signature(store.get_path(trial)) != self._signatures[trial.id]
            if reason is None or (was_written and reason is RerunReason.FAILED):
                return previous  # from another command
            if reason in (RerunReason.NO_COSTS, RerunReason.NO_OUTPUTS):
                self._valid_successes.add(trial.id)
            if reason is not RerunReason.NO_OUTPUTS:
                archive_record(store, previous)
        if archive := self._policy.find_archive(job):
            archive.copy_trial(trial, store)
            self._restored_ids.add(trial.id)
            return store.load_record(trial)
        store.get_log_path(trial).unlink(missing_ok=True)
        return None

    def _save_record(self, job: TrialRequest, record: Record) -> Record:
        """Store `record`, unless it is a failure that would replace a valid success."""
        if record.status != "ok" and job.trial.id in self._valid_successes:
            return record
        if record.status == "ok" and job.predictions:
            digest = compute_predictions_digest(job)
            record = record.model_copy(update={"predictions_digest": digest})
        else:  # any predictions are those of the archived record
            self._store.get_predictions_path(job.trial).unlink(missing_ok=True)
        model_directory = self._store.get_model_directory(job.trial)
        if not (record.status == "ok" and job.saved_model) and model_directory.exists():
            remove_path(model_directory)
        save_model_source(self._store, job, record)
        self._store.save_record(record)
        return record

    def _finish_locked_job(
        self, job: TrialRequest, record: Record, is_reused: bool = False
    ) -> None:
        self._locks.pop(job.trial.id).release()
        self._progress.finish_trial(job, record, is_reused)
        self._add_record(job, self._select_record(job, record) if is_reused else record)
        self._admit_new_jobs()

    def _remove_temporary_files(self) -> None:
        for name in ("trials", "predictions", "models", "logs", "sources", "superseded"):
            remove_stale_temporary_files(self._store.directory / name)

    def _release_locks(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()
