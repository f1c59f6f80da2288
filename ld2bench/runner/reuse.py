"""The rules that decide whether a stored record answers a job. docs/failures.md states them."""

import logging
from enum import Enum, auto
from functools import cached_property

from ld2bench.data.dataset import MANIFEST_FILE_NAME, Manifest, open_dataset
from ld2bench.executors.base import Executor
from ld2bench.executors.monitor import OOM_KILLER_MESSAGE
from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import Record
from ld2bench.records.store import CorruptRecordError, RecordStore
from ld2bench.registry.dependencies import DependencyChecker
from ld2bench.saving.manifest import is_saved_for_dataset
from ld2bench.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

# Available memory fluctuates, so it must grow by this factor before an OOM is retried.
_MIN_MEMORY_GROWTH = 1.1


class RerunReason(Enum):
    STALE = auto()  # a file that the trial loaded has changed
    OTHER_HARDWARE = auto()
    FAILED = auto()
    NO_COSTS = auto()
    NO_OUTPUTS = auto()  # the requested predictions or saved model


def compute_predictions_digest(job: TrialRequest) -> str:
    """Hash the node ids and class names, which predictions contain and a trial's id omits."""
    content = (job.dataset_directory / MANIFEST_FILE_NAME).read_bytes()
    manifest = Manifest.model_validate_json(content)
    id_checksums = [manifest.checksums.get(name) for name in ("ids.npy", "ids.json")]
    return compute_digest([id_checksums, manifest.class_names])


def load_valid_record(store: RecordStore, job: TrialRequest, quiet: bool = False) -> Record | None:
    """Return the stored record of `job`, or None if it is missing or corrupt."""
    try:
        record = store.load_record(job.trial)
        if record and record.trial.id != job.trial.id:
            raise CorruptRecordError(f"{store.get_path(job.trial)} holds another trial's result")
    except CorruptRecordError as error:
        if not quiet:
            logger.warning("%s, so its trial runs again.", error)
        return None
    return record


class ReusePolicy:
    """Compares the records in `store` with the files on disk and with the limits of `executor`."""

    def __init__(self, store: RecordStore, executor: Executor, retry_failed: bool) -> None:
        self.dependency_checker = DependencyChecker()
        self._store, self._executor, self._retry_failed = store, executor, retry_failed

    def find_record(self, job: TrialRequest) -> Record | None:
        """Return the current record of `job`, if it is reusable."""
        record = load_valid_record(self._store, job)
        return None if record is None or self.find_rerun_reason(record, job) else record

    def find_archive(self, job: TrialRequest) -> RecordStore | None:
        """Return an archive with a reusable record, as exists after an edit was reverted."""
        for archive in self._archives:
            record = load_valid_record(archive, job, quiet=True)
            if record and not self.find_rerun_reason(record, job, archive):
                return archive
        return None

    def find_rerun_reason(
        self, record: Record, job: TrialRequest, store: RecordStore | None = None
    ) -> RerunReason | None:
        """Return why `job` must run although `store` has `record`, or None if it need not."""
        if self.dependency_checker.find_change(record.dependencies, job.model):
            return RerunReason.STALE
        if self._has_other_hardware(record):
            return RerunReason.OTHER_HARDWARE
        if record.status != "ok":
            should_retry = self._retry_failed or self._should_retry(record)
            return RerunReason.FAILED if should_retry else None
        if record.environment.shared_device and not job.search and self._executor.is_sequential:
            return RerunReason.NO_COSTS
        if job.predictions and not (
            record.predictions_digest == compute_predictions_digest(job)
            and (store or self._store).get_predictions_path(job.trial).exists()
        ):
            return RerunReason.NO_OUTPUTS
        if job.saved_model and not is_saved_for_dataset(
            (store or self._store).get_model_directory(job.trial),
            open_dataset(job.dataset_directory),
        ):
            return RerunReason.NO_OUTPUTS
        return None

    @cached_property
    def _archives(self) -> list[RecordStore]:
        return self._store.list_archives()

    def _has_other_hardware(self, record: Record) -> bool:
        """Return True if the user named a device or a thread count that `record` did not use.

        The defaults accept any, so that different hosts can complete one results directory.
        """
        limits, environment = self._executor.limits, record.environment
        devices = ("auto", environment.device, environment.device.partition(":")[0])
        return limits.device not in devices or limits.threads not in (None, environment.threads)

    def _should_retry(self, record: Record) -> bool:
        """Return True if the limit that `record` exceeded has risen, or if its failure was
        external or occurred during setup."""
        if record.status == "timeout":
            return self._executor.limits.timeout_s > record.timeout_s
        if record.status == "oom":
            return self._has_more_memory(record)
        # The model loaded during planning, so an error during setup was caused by the environment.
        return record.failure is None or record.failure.external or record.failure.phase == "setup"

    def _has_more_memory(self, record: Record) -> bool:
        message = record.failure.message if record.failure else ""
        limits = self._executor.limits
        if "CUDA" in message or "_STATUS_ALLOC_FAILED" in message:
            if record.max_gpu_bytes is None:
                return False
            gpu_bytes = self._executor.get_memory_limits(on_gpu=True).gpu_bytes or 0
            return _has_grown(record.max_gpu_bytes, gpu_bytes, gpu_bytes == limits.max_gpu_bytes)
        ram_bytes = self._executor.get_memory_limits(on_gpu=False).ram_bytes
        if ram_bytes is None:  # each worker of a cluster has its own default
            return record.max_ram_given
        if message == OOM_KILLER_MESSAGE:  # other processes left less than the limit
            return _has_grown(record.measures.peak_anonymous_bytes or 0, ram_bytes, False)
        return _has_grown(record.max_ram_bytes, ram_bytes, limits.max_ram_bytes is not None)


def _has_grown(previous_bytes: int, current_bytes: int, is_user_limit: bool) -> bool:
    return current_bytes > previous_bytes * (1 if is_user_limit else _MIN_MEMORY_GROWTH)
