"""The executor that runs trials on a Dask cluster.

Dask schedules the trials and reschedules those of a lost worker. This module registers workers,
sends them missing datasets, and collects the records.
"""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from distributed import Client, Future, KilledWorker

from ld2bench.errors import InputError
from ld2bench.executors.base import MemoryLimits, ProgressCallback
from ld2bench.executors.cluster_worker import (
    PROGRESS_TOPIC,
    TRIAL_RESOURCE,
    DatasetMissing,
    WorkerRejected,
    delete_embedding_cache,
    get_version_string,
    register_worker,
    run_remote_trial,
    unregister_worker,
)
from ld2bench.executors.dataset_transfer import compute_dataset_key, send_dataset
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import ResourceLimits, TrialRequest
from ld2bench.records import Failure, Record
from ld2bench.utils.directories import write_directory_atomically
from ld2bench.utils.files import write_atomically
from ld2bench.utils.units import format_duration

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.02
_WORKER_REFRESH_INTERVAL_S = 1


class _Client(Client):
    """A Dask client that closes itself if it cannot connect."""

    def __init__(self, address: str) -> None:
        try:
            super().__init__(address, set_as_default=False, name="ld2bench")
        except BaseException:
            with suppress(AttributeError):  # raised if __init__ failed before it opened anything
                self.close()  # an unclosed client delays the interpreter's exit by a minute
            raise


@dataclass
class _Task:
    job: TrialRequest
    on_progress: ProgressCallback
    future: Future
    was_retried: bool = False  # after an external failure


class _EmbeddingScope(NamedTuple):
    """The tuning trials that reuse one set of cached embeddings."""

    reuse_key: str
    dataset_digest: str


class DaskExecutor:
    """Runs trials on the workers of the scheduler at `address`, and connects on first use.

    `local_executor` builds the records of trials for which no worker returned one.
    """

    is_sequential = True  # on each worker

    def __init__(self, address: str, limits: ResourceLimits, local_executor: LocalExecutor) -> None:
        self.address = address
        self.limits = limits
        self._local_executor = local_executor
        # A Dask resource that restricts this client's tasks to the workers that it registered.
        self._client_resource = f"ld2bench-{uuid.uuid4().hex[:12]}"
        self._registered_workers: dict[str, str] = {}  # address -> host name and CPU affinity
        self._rejected_workers: dict[str, str] = {}  # address -> reason
        self._tasks: list[_Task] = []
        self._embedding_scope: _EmbeddingScope | None = None
        self._last_refresh_time = 0.0
        self._no_workers_since: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_client" in vars(self):
            with suppress(OSError):
                self._set_embedding_scope(None)
            self._client.close()  # also cancels this client's running trials

    @property
    def capacity(self) -> int:
        return max(1, len(self._registered_workers))

    def get_memory_limits(self, on_gpu: bool) -> MemoryLimits:
        return MemoryLimits(self.limits.max_ram_bytes, self.limits.max_gpu_bytes)

    @cached_property
    def _client(self) -> Client:
        logger.info("Connecting to the scheduler at %s", self.address)
        try:
            client = _Client(self.address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {self.address}: {error}\n"
                "Check that it is running, and that Dask's TLS settings match on both sides."
            ) from None
        client.subscribe_topic(PROGRESS_TOPIC, self._handle_progress_event)
        return client

    def _handle_progress_event(self, event: tuple[float, dict]) -> None:
        _, progress = event
        for task in list(self._tasks):  # a copy, because Dask calls this from another thread
            if task.future.key == progress["key"]:
                task.on_progress(progress["phase"], progress["epoch"])

    def run_all(
        self,
        jobs: Iterator[TrialRequest | None],
        on_start: Callable[[TrialRequest], ProgressCallback],
    ) -> Generator[tuple[TrialRequest, Record], None, None]:
        client, has_more_jobs = self._client, True
        try:
            # Not `distributed.wait`: `jobs` and the worker list also need polling.
            while has_more_jobs or self._tasks:
                self._refresh_workers()
                if has_more_jobs:
                    has_more_jobs = self._submit_ready_jobs(jobs, on_start)
                time.sleep(_POLL_INTERVAL_S)
                for task in [task for task in self._tasks if task.future.done()]:
                    if record := self._collect_record(task):
                        self._tasks.remove(task)
                        yield task.job, record
                    else:
                        task.future = self._submit_job(task.job)
        except Exception:  # Dask raises many exception types for a closed connection
            if client.status == "running":
                raise
            raise ConnectionError(
                f"Lost the scheduler at {self.address}. Finished trials are saved, and the same "
                "command runs the remaining ones."
            ) from None
        finally:
            while self._tasks:
                self._tasks.pop().future.release()

    def _submit_ready_jobs(
        self,
        jobs: Iterator[TrialRequest | None],
        on_start: Callable[[TrialRequest], ProgressCallback],
    ) -> bool:
        """Submit up to one job for each worker. Return False once `jobs` is exhausted.

        Nothing is queued beyond that, so other commands and later workers can take the rest.
        """
        while len(self._tasks) < len(self._registered_workers):
            try:
                job = next(jobs)
            except StopIteration:
                return False
            if job is None:
                break
            self._tasks.append(_Task(job, on_start(job), self._submit_job(job)))
        return True

    def _submit_job(self, job: TrialRequest) -> Future:
        self._set_embedding_scope(
            _EmbeddingScope(job.search.reuse_key, job.trial.dataset.digest) if job.search else None
        )
        return self._client.submit(
            run_remote_trial,
            job.model_copy(update={"limits": self.limits}).model_dump_json(),
            compute_dataset_key(job.dataset_directory),
            key=f"ld2bench_trial-{uuid.uuid4().hex}",
            resources={TRIAL_RESOURCE: 1, self._client_resource: 1},
        )

    def _set_embedding_scope(self, scope: _EmbeddingScope | None) -> None:
        """Delete the workers' cached embeddings if `scope` differs from the previous one."""
        previous = self._embedding_scope
        if previous and previous != scope and self._client.status == "running":
            addresses = list(self._registered_workers)
            self._call_workers(addresses, delete_embedding_cache, previous.reuse_key)
        self._embedding_scope = scope

    def _collect_record(self, task: _Task) -> Record | None:
        """Return the record of a finished `task`, or None if it must be resubmitted."""
        try:
            response = task.future.result()
        except CancelledError:  # for example after a scheduler restart
            return None
        except KilledWorker:
            message = "every worker that ran the trial was lost"
            failure = Failure(phase="setup", message=message, external=True)
            return self._local_executor.build_record(task.job, "killed", failure)
        except RuntimeError as error:
            if self._client.status != "running":
                raise
            raise InputError(
                f"The scheduler at {self.address} cannot accept a trial. Like the workers, it "
                f"needs {get_version_string()}.\n{error}"
            ) from None
        if isinstance(response, DatasetMissing):
            address = response.worker_address
            if reason := send_dataset(self._client, task.job.dataset_directory, address):
                self._reject_worker(address, reason)
            return None
        if isinstance(response, WorkerRejected):
            self._reject_worker(response.worker_address, response.reason)
            return None
        record = Record.model_validate_json(response.record_json)
        # A batch system that preempts a node may kill the trial before it kills the worker.
        if record.failure and record.failure.external and not task.was_retried:
            task.was_retried = True
            return None
        for field_name, content in response.files.items():
            _write_output(getattr(task.job, field_name), content)
        return record

    def _call_workers(self, addresses: list[str], function: Callable, *arguments: Any) -> dict:
        """Return the result of `function`, or its exception, by worker address."""
        return self._client.run(function, *arguments, workers=addresses, on_error="return")

    def _refresh_workers(self) -> None:
        """Drop disconnected workers and register new ones. Raise if no trial can ever start."""
        if time.monotonic() - self._last_refresh_time < _WORKER_REFRESH_INTERVAL_S:
            return
        addresses = self._client.nthreads().keys()
        self._last_refresh_time = time.monotonic()
        for address in self._registered_workers.keys() - addresses:
            del self._registered_workers[address]
            logger.warning("The worker %s has disconnected.", address)
        new_addresses = addresses - self._registered_workers.keys() - self._rejected_workers.keys()
        if new_addresses:
            self._register_workers(sorted(new_addresses))
            self._resubmit_unassigned_tasks()

        if self._registered_workers:
            self._no_workers_since = None
        elif addresses and addresses <= self._rejected_workers.keys():
            reasons = dict.fromkeys(self._rejected_workers[address] for address in addresses)
            raise InputError(f"No worker can run these trials: {'; '.join(reasons)}")
        elif self._no_workers_since is None:
            self._no_workers_since = time.monotonic()
            logger.warning(
                "The scheduler has no workers. Waiting up to %s for one to join.",
                format_duration(self.limits.timeout_s),
            )
        elif time.monotonic() - self._no_workers_since > self.limits.timeout_s:
            raise TimeoutError(f"No worker joined the scheduler at {self.address}.")

    def _register_workers(self, addresses: list[str]) -> None:
        version = get_version_string()
        responses = self._call_workers(addresses, register_worker, self._client_resource, version)
        for address, response in responses.items():
            if isinstance(response, ImportError | AttributeError):
                self._reject_worker(address, f"it lacks {version} ({response})")
            elif isinstance(response, InputError):
                self._reject_worker(address, str(response))
            elif isinstance(response, str):  # after any other exception, the next refresh retries
                self._registered_workers[address] = response
                same_core_count = Counter(self._registered_workers.values())[response]
                if not self.limits.threads and same_core_count == 2:
                    logger.warning(
                        "Several workers use the same cores of %s, which distorts their timings. "
                        "Pin them to separate cores, or pass --threads.",
                        response.split()[0],
                    )

    def _resubmit_unassigned_tasks(self) -> None:
        """Resubmit tasks without a worker, which Dask does not revisit when resources change."""
        assigned_keys = {key for keys in self._client.processing().values() for key in keys}
        for task in self._tasks:
            if task.future.key not in assigned_keys and not task.future.done():
                task.future = self._submit_job(task.job)

    def _reject_worker(self, address: str, reason: str) -> None:
        if self._registered_workers.pop(address, None):
            self._call_workers([address], unregister_worker, self._client_resource)
        if address not in self._rejected_workers:
            self._rejected_workers[address] = reason
            logger.warning("Excluding the worker %s: %s", address, reason)


def _write_output(path: Path, content: bytes | dict[str, bytes]) -> None:
    """Write a value of `TrialCompleted.files`."""
    if isinstance(content, bytes):
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        return
    with write_directory_atomically(path) as directory:
        for name, file_content in content.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(file_content)
