"""Run trials on this host, each in a supervised process."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Self

from ld2bench.errors import InputError
from ld2bench.executors.base import MemoryLimits, ProgressCallback, ignore_progress
from ld2bench.executors.fork_client import ForkServerClient
from ld2bench.executors.monitor import ProcessResult
from ld2bench.ipc.requests import (
    EnvironmentRequest,
    EnvironmentResponse,
    MemoryEstimate,
    MemoryEstimateRequest,
    Request,
    ResourceLimits,
    TrialRequest,
    TrialResponse,
)
from ld2bench.records import Failure, Record, Status, Trial
from ld2bench.records.schema import get_timestamp
from ld2bench.system.resources import get_available_ram, get_cpu_count
from ld2bench.utils.files import write_atomically
from ld2bench.utils.units import format_bytes

logger = logging.getLogger(__name__)

_REQUEST_TIMEOUT_S = 600  # for requests other than trials
_ESTIMATE_TIMEOUT_S = 30
_MIN_REQUEST_RAM = 2 << 30  # a trial's limit may be too low even for imports
_AVAILABLE_RAM_FRACTION = 0.95
# A tuning trial gets one thread for each `_ARCS_PER_THREAD` of arcs + `_ARCS_PER_NODE` * nodes.
_ARCS_PER_THREAD = 1_000_000
_ARCS_PER_NODE = 16
# The measures that other trials on the same device distort.
_COST_FIELDS = {
    *("precompute_s", "train_s", "validate_s", "infer_s"),
    *("peak_ram_bytes", "peak_anonymous_bytes", "baseline_ram_bytes", "phase_ram_bytes"),
    *("peak_gpu_bytes", "reserved_gpu_bytes", "process_gpu_bytes", "resident_input_bytes"),
}


class Slot(NamedTuple):
    """The resources of one trial, with this host's values in place of "auto" and None."""

    device: str
    thread_count: int
    max_ram_bytes: int
    reserved_ram_bytes: int | None = None  # a lower limit, while other trials run
    is_shared: bool = False  # other trials use the device


def get_default_ram_limit() -> int:
    return int(_AVAILABLE_RAM_FRACTION * get_available_ram())


class LocalExecutor:
    """Starts its fork servers on the first request. Several threads may call `run` at once."""

    capacity = 1
    is_sequential = True

    def __init__(self, limits: ResourceLimits) -> None:
        self.limits = limits
        self.threads = limits.threads or get_cpu_count()
        self._lock = threading.Lock()
        self._clients: dict[tuple[str, ...], ForkServerClient] = {}
        self._environments: dict[str, EnvironmentResponse] = {}  # by device
        self._estimates: dict[tuple[str, bool], ProcessResult] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the fork servers. The next request restarts them."""
        while self._clients:
            self._clients.popitem()[1].close()

    def get_ram_limit(self) -> int:
        return self.limits.max_ram_bytes or get_default_ram_limit()

    def get_memory_limits(self, on_gpu: bool) -> MemoryLimits:
        gpu_bytes = self._get_gpu_limit(self.environment_response) if on_gpu else None
        return MemoryLimits(self.get_ram_limit(), gpu_bytes)

    def get_thread_count(self, job: TrialRequest) -> int:
        """Return the thread count of `job`.

        It can change floating-point results, so that of a tuning trial depends on the graph's
        size, and never on the number of concurrent trials.
        """
        if self.limits.threads or not job.search:
            return self.threads
        info = job.trial.dataset
        thread_count = max(1, (info.arcs + _ARCS_PER_NODE * info.nodes) // _ARCS_PER_THREAD)
        return min(1 << thread_count.bit_length() - 1, self.threads)

    @property
    def environment_response(self) -> EnvironmentResponse:
        return self.probe_device(self.limits.device)

    def probe_device(self, device: str) -> EnvironmentResponse:
        if device not in self._environments:
            response = self._environments[device] = self._request_environment(device)
            self._environments[response.environment.device] = response
        return self._environments[device]

    def send_request(
        self, request: Request, timeout_s: float = _REQUEST_TIMEOUT_S
    ) -> ProcessResult:
        """Handle a request other than a trial."""
        max_ram = max(self.get_ram_limit(), _MIN_REQUEST_RAM)
        return self._send_with_retry(request, timeout_s, max_ram, ignore_progress)

    def estimate_memory(self, job: TrialRequest, on_gpu: bool) -> MemoryEstimate | None:
        """Return None if the model fails or times out on the estimator's sample graphs."""
        key = job.trial.cell, on_gpu
        if not (result := self._estimates.get(key)):
            timeout_s = min(_ESTIMATE_TIMEOUT_S, self.limits.timeout_s)
            result = self.send_request(MemoryEstimateRequest(job=job, on_gpu=on_gpu), timeout_s)
            is_external = result.failure and result.failure.external
            if result.status != "timeout" and not is_external:  # else the next request may succeed
                self._estimates[key] = result
        return MemoryEstimate.model_validate(result.response) if result.response else None

    def get_required_estimate(self, job: TrialRequest) -> MemoryEstimate | None:
        """Return the estimate of `job`, or None if the trial is too small to need one."""
        if _is_small(job.trial, self.get_ram_limit()):
            return None
        return self.estimate_memory(job, self._is_on_gpu())

    def run_all(
        self,
        jobs: Iterator[TrialRequest | None],
        on_start: Callable[[TrialRequest], ProgressCallback],
    ) -> Generator[tuple[TrialRequest, Record], None, None]:
        for job in filter(None, jobs):
            slot = self._get_slot(job)  # starts torch, which the trial's time must not include
            yield job, self.run(job, on_start(job), slot)

    def run(
        self,
        job: TrialRequest,
        on_progress: ProgressCallback = ignore_progress,
        slot: Slot | None = None,
    ) -> Record:
        """Run `job` in `slot`, by default with all the resources that `limits` allows."""
        slot = slot or self._get_slot(job)
        limits = {
            "device": slot.device,
            "threads": slot.thread_count,
            "max_ram_bytes": slot.max_ram_bytes,
        }
        job = job.model_copy(update={"limits": self.limits.model_copy(update=limits)})
        max_ram = slot.reserved_ram_bytes or slot.max_ram_bytes
        # A trial with a reservation has been admitted already.
        result = None if slot.reserved_ram_bytes else self._check_admission(job, max_ram)
        result = result or self._send_with_retry(job, self.limits.timeout_s, max_ram, on_progress)
        if job.log and result.output:
            with write_atomically(job.log) as temporary_path:
                temporary_path.write_bytes(result.output)
        response = _build_response(result, slot.is_shared)
        record = self.build_record(job, result.status, result.failure, response, slot)
        return record.model_copy(update={"dependencies": result.dependencies})

    def build_record(
        self,
        job: TrialRequest,
        status: Status,
        failure: Failure | None,
        response: TrialResponse | None = None,
        slot: Slot | None = None,
    ) -> Record:
        response, slot = response or TrialResponse(), slot or self._get_slot(job)
        probe = self.probe_device(slot.device)
        execution = response.model_dump(include={"backend", "placement", "step_type"}) | {
            "threads": slot.thread_count,
            "shared_device": slot.is_shared,
            "deterministic": probe.gpu_id is None or (status == "ok" and response.deterministic),
        }
        return Record(
            trial=job.trial,
            label=job.label,
            settings_source=job.settings_source,
            base_model=job.base_model,
            sweep=job.sweep,
            training_mode=job.training_mode,
            uses_labels=job.uses_labels,
            dataset_notes=job.dataset_notes,
            status=status,
            failure=failure,
            timeout_s=self.limits.timeout_s,
            max_ram_bytes=slot.max_ram_bytes,
            max_ram_given=self.limits.max_ram_bytes is not None,
            max_gpu_bytes=self._get_gpu_limit(probe),
            finished=get_timestamp(),
            environment=probe.environment.model_copy(update=execution),
            measures=response.measures,
            history=response.history,
        )

    def _is_on_gpu(self) -> bool:
        return self.environment_response.gpu_id is not None

    def _get_gpu_limit(self, probe: EnvironmentResponse) -> int | None:
        if probe.free_gpu_bytes is None:
            return None
        return min(probe.free_gpu_bytes, self.limits.max_gpu_bytes or probe.free_gpu_bytes)

    def _get_slot(self, job: TrialRequest) -> Slot:
        device = self.environment_response.environment.device
        return Slot(device, self.get_thread_count(job), self.get_ram_limit())

    def _request_environment(self, device: str) -> EnvironmentResponse:
        result = self.send_request(EnvironmentRequest(device=device, threads=self.threads))
        if failure := result.failure:
            if result.invalid_input:
                raise InputError(failure.message)
            message = f"The trial process failed to start: {failure.message}\n{failure.log}"
            raise ChildProcessError(message.strip())
        response = EnvironmentResponse.model_validate(result.response)
        if response.fallback_reason:
            logger.warning("Using the CPU. %s", response.fallback_reason)
        return response

    def _get_client(self, request: Request) -> ForkServerClient:
        # A separate server keeps a model's libraries out of other models' RAM.
        modules: tuple[str, ...] = ()
        if not isinstance(request, EnvironmentRequest):
            modules = request.model.list_preloaded_modules()
        with self._lock:
            if modules not in self._clients:
                self._clients[modules] = ForkServerClient(self.threads, modules)
            return self._clients[modules]

    def _send_with_retry(
        self, request: Request, timeout_s: float, max_ram: int, on_progress: ProgressCallback
    ) -> ProcessResult:
        """Send `request`, and send it once more if its process is killed during setup."""
        for _ in range(2):
            client = self._get_client(request)
            result = client.send_request(request, timeout_s, max_ram, on_progress)
            if (result.status, result.phase) != ("killed", "setup"):
                break
        return result

    def _check_admission(self, job: TrialRequest, max_ram: int) -> ProcessResult | None:
        """Return a failed result if the lower bound of the trial's memory exceeds `max_ram`."""
        estimate = self.get_required_estimate(job)
        if estimate is None or estimate.min_ram_bytes <= max_ram:
            return None
        result = ProcessResult()
        result.dependencies = self._estimates[job.trial.cell, self._is_on_gpu()].dependencies
        result.set_failure(
            "oom",
            f"not started: it needs about {format_bytes(estimate.ram_bytes)} and at least "
            f"{format_bytes(estimate.min_ram_bytes)}, above max_ram ({format_bytes(max_ram)})",
        )
        return result


def _build_response(result: ProcessResult, is_shared: bool) -> TrialResponse:
    """Return the trial's response with the parent's memory readings, or without any costs."""
    fields = result.response or {"history": result.history.model_dump()}
    measures = fields.get("measures", {})
    if is_shared:
        measures = {name: value for name, value in measures.items() if name not in _COST_FIELDS}
        fields = fields | {"history": fields["history"] | {"train_s": []}}
    else:
        # The parent's readings cover child processes, and are the only ones of a killed trial.
        peaks = {"peak_ram_bytes": result.peak_ram, "peak_anonymous_bytes": result.peak_anonymous}
        measures = measures | {
            name: max(measures.get(name) or 0, peak) or None for name, peak in peaks.items()
        }
    return TrialResponse.model_validate(fields | {"measures": measures})


def _is_small(trial: Trial, max_ram: int) -> bool:
    """Return True if 16 hidden states per node and arc fit, so that no estimate is needed."""
    info, hidden = trial.dataset, trial.settings.get("hidden")
    width = hidden if isinstance(hidden, int) else 256
    float_count = (info.nodes + width) * (width + info.features) + info.arcs * width
    return 16 * 4 * float_count < max_ram
