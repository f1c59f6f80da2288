"""The functions that run on a Dask worker, which executes trials with a LocalExecutor."""

import platform
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from distributed import Reschedule, Status, Worker, get_worker
from filelock import FileLock, Timeout

from ld2bench.errors import InputError
from ld2bench.executors.base import ProgressCallback
from ld2bench.executors.dataset_transfer import find_dataset
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import OUTPUT_FIELDS, ResourceLimits, TrialRequest
from ld2bench.records import FORMAT_VERSION, PROTOCOL_VERSION
from ld2bench.system.resources import get_cpu_affinity
from ld2bench.utils.files import get_temporary_path, remove_path, remove_stale_temporary_files
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.paths import get_cache_directory

TRIAL_RESOURCE = "ld2bench"  # a worker has one unit of this Dask resource, and a trial needs one
PROGRESS_TOPIC = "ld2bench"
_PROGRESS_INTERVAL_S = 1
_IDLE_TIMEOUT_S = 30


class TrialCompleted(NamedTuple):
    record_json: str
    # By the field of TrialRequest that holds the path: a file, or a directory's files by name.
    files: dict[str, bytes | dict[str, bytes]]


class DatasetMissing(NamedTuple):
    worker_address: str


class WorkerRejected(NamedTuple):
    """No trial of this client can start on the worker."""

    worker_address: str
    reason: str


def get_version_string() -> str:
    """Return the versions that must be equal on the client and its workers."""
    return (
        f"ld2bench {version('ld2bench')} (protocol {PROTOCOL_VERSION}, format {FORMAT_VERSION}) "
        f"on Python {sys.version_info.major}.{sys.version_info.minor}"
    )


# Dask passes the worker to any parameter that is named `dask_worker`.
async def register_worker(client_resource: str, client_version: str, dask_worker: Worker) -> str:
    """Accept tasks that need `client_resource`. Return the host name and the CPU affinity."""
    if get_version_string() != client_version:
        raise InputError(f"it has {get_version_string()}, but the client has {client_version}")
    await dask_worker.set_resources(**{TRIAL_RESOURCE: 1, client_resource: 1})
    return f"{platform.node()} {get_cpu_affinity()}"


async def unregister_worker(client_resource: str, dask_worker: Worker) -> None:
    await dask_worker.set_resources(**{client_resource: 0})


def delete_embedding_cache(reuse_key: str) -> None:
    shutil.rmtree(get_cache_directory("embeddings") / reuse_key, ignore_errors=True)


class WorkerState:
    """A worker's LocalExecutor, reused between trials so that torch is imported once.

    Its fork servers are closed after `_IDLE_TIMEOUT_S` without a trial, to free their memory.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executor = LocalExecutor(ResourceLimits())
        self._idle_timer: threading.Timer | None = None

    @contextmanager
    def acquire_executor(self, limits: ResourceLimits) -> Iterator[LocalExecutor]:
        with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            if limits != self._executor.limits:
                self._executor.close()
                self._executor = LocalExecutor(limits)
            try:
                yield self._executor
            finally:
                self._idle_timer = threading.Timer(_IDLE_TIMEOUT_S, self._release_resources)
                self._idle_timer.daemon = True
                self._idle_timer.start()

    def _release_resources(self) -> None:
        with self._lock:
            self._executor.close()
            remove_stale_temporary_files(get_cache_directory())


@cache
def _get_worker_state(worker_address: str) -> WorkerState:
    """Return one state for each address, because a process may host several workers."""
    return WorkerState()


def _make_progress_callback(worker: Worker) -> ProgressCallback:
    """Return a callback that publishes progress, and aborts the trial if its task is canceled."""
    task_key, last_event_time = worker.get_current_task(), 0.0

    def publish_progress(phase: str, epoch: int) -> None:
        nonlocal last_event_time
        is_closing = worker.status in (Status.closing, Status.closed)
        if is_closing or worker.state.tasks[task_key].state == "cancelled":
            raise Reschedule
        if time.monotonic() - last_event_time > _PROGRESS_INTERVAL_S:
            last_event_time = time.monotonic()
            worker.log_event(PROGRESS_TOPIC, {"key": task_key, "phase": phase, "epoch": epoch})

    return publish_progress


@contextmanager
def lock_gpu(gpu_id: str | None, on_progress: ProgressCallback) -> Iterator[None]:
    """Serialize the trials of workers that have the same GPU and cache directory."""
    if gpu_id is None:
        yield
        return
    lock_path = get_cache_directory("locks") / compute_digest(gpu_id)
    lock = FileLock(lock_path, timeout=_PROGRESS_INTERVAL_S)
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            on_progress("waiting for a GPU that another worker uses", 0)
    try:
        yield
    finally:
        lock.release()


def _read_output(path: Path) -> bytes | dict[str, bytes]:
    if path.is_file():
        return path.read_bytes()
    files = filter(Path.is_file, path.rglob("*"))
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def run_remote_trial(
    request_json: str, dataset_key: str
) -> TrialCompleted | DatasetMissing | WorkerRejected:
    """Run a serialized TrialRequest on this worker's copy of the dataset with `dataset_key`."""
    worker, job = get_worker(), TrialRequest.model_validate_json(request_json)
    on_progress = _make_progress_callback(worker)
    try:
        with _get_worker_state(worker.address).acquire_executor(job.limits) as executor:
            gpu_id = executor.environment_response.gpu_id
            if (dataset_directory := find_dataset(dataset_key)) is None:
                return DatasetMissing(worker.address)
            paths = {
                field_name: get_temporary_path(get_cache_directory(), uuid.uuid4().hex)
                for field_name in OUTPUT_FIELDS
                if getattr(job, field_name)
            }
            worker_paths = paths | {"dataset_directory": dataset_directory}
            try:
                with lock_gpu(gpu_id, on_progress):
                    record = executor.run(job.model_copy(update=worker_paths), on_progress)
                files = {name: _read_output(path) for name, path in paths.items() if path.exists()}
            finally:
                for path in filter(Path.exists, paths.values()):
                    remove_path(path)
    except (InputError, OSError) as error:
        return WorkerRejected(worker.address, str(error))
    return TrialCompleted(record.model_dump_json(), files)
