"""Dispatch a request to its handler, and convert an exception to a failure event."""

import os
import traceback
from collections.abc import Callable

import psutil
import torch
from pydantic import BaseModel, TypeAdapter
from threadpoolctl import threadpool_limits

from ld2bench.errors import InputError
from ld2bench.ipc.events import (
    DependenciesEvent,
    Event,
    FailureEvent,
    PhaseEvent,
    ResponseEvent,
    StartedEvent,
)
from ld2bench.ipc.requests import (
    EnvironmentRequest,
    EnvironmentResponse,
    InspectionRequest,
    MemoryEstimateRequest,
    Request,
    TrialRequest,
)
from ld2bench.profiling.phases import PhaseCallback
from ld2bench.records import History
from ld2bench.system.out_of_memory import is_out_of_memory
from ld2bench.system.processes import get_thread_environment
from ld2bench.system.resources import get_memory_usage, raise_oom_score
from ld2bench.trial.dependency_tracking import DependencyTracker, is_user_file
from ld2bench.trial.environment import hide_gpus, probe_environment
from ld2bench.trial.execute import run_trial
from ld2bench.trial.inspection import inspect_model

_REQUEST_ADAPTER: TypeAdapter[Request] = TypeAdapter(Request)
_MAX_FRAME_COUNT = 20


def serve_request(content: bytes, send_event: Callable[[Event], None]) -> None:
    """Handle the JSON request in `content`, and send its response or its failure."""
    send_event(StartedEvent(pid=os.getpid()))
    raise_oom_score()
    tracker: DependencyTracker | None = None
    started_phases: set[str] = set()

    def send_dependencies() -> None:
        if tracker:
            send_event(DependenciesEvent(dependencies=tracker.collect_dependencies()))

    def on_progress(phase: str, epoch: int) -> None:
        if phase not in started_phases:
            started_phases.add(phase)
            send_dependencies()
        send_event(PhaseEvent(phase=phase, epoch=epoch))

    try:
        request = _REQUEST_ADAPTER.validate_json(content)
        _configure_process(request)
        tracker = _start_tracker(request)
        response = handle_request(request, on_progress)
        send_dependencies()
        send_event(ResponseEvent(response=response.model_dump(mode="json")))
    except BaseException as error:
        send_event(build_failure_event(error))  # first, since the log may be on a full disk
        send_dependencies()
        traceback.print_exc()


def _configure_process(request: Request) -> None:
    if isinstance(request, MemoryEstimateRequest):
        hide_gpus()
    if not isinstance(request, TrialRequest):
        return
    if request.limits.device == "cpu":
        hide_gpus()
    thread_count = request.limits.threads
    if thread_count and thread_count != torch.get_num_threads():  # fewer than the server has
        variables = get_thread_environment(thread_count)
        del variables["NUMBA_NUM_THREADS"]  # numba rejects a change, and its kernels follow torch
        os.environ.update(variables)
        threadpool_limits(thread_count, user_api="blas")


def _start_tracker(request: Request) -> DependencyTracker | None:
    if isinstance(request, EnvironmentRequest):
        return None
    if isinstance(request, InspectionRequest):
        return DependencyTracker(request.model, {}, dataset_directory=None)
    job = request if isinstance(request, TrialRequest) else request.job
    return DependencyTracker(job.model, job.trial.settings, job.dataset_directory)


def handle_request(request: Request, on_progress: PhaseCallback) -> BaseModel:
    match request:
        case TrialRequest():
            return run_trial(request, on_progress)
        case InspectionRequest():
            return inspect_model(request)
        case MemoryEstimateRequest():
            baseline_bytes = get_memory_usage(psutil.Process()).anonymous
            # Not preloaded, so that it adds nothing to the baseline RAM of trials.
            from ld2bench.trial.memory_estimation import estimate_memory  # noqa: PLC0415

            return estimate_memory(request, baseline_bytes)
        case EnvironmentRequest():
            return _add_gpu_resources(probe_environment(request))


def _add_gpu_resources(response: EnvironmentResponse) -> EnvironmentResponse:
    if response.gpu_id is None:
        return response
    free_bytes, _ = torch.cuda.mem_get_info(torch.device(response.environment.device))
    resources = {"gpu_count": torch.cuda.device_count(), "free_gpu_bytes": free_bytes}
    return response.model_copy(update=resources)


def _format_user_frames(error: BaseException) -> str:
    """Format the frames of `error` that are in the user's files, outermost first."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and is_user_file(frame.filename)
    ]
    lines = traceback.format_list(frames[-_MAX_FRAME_COUNT:])
    if isinstance(error, SyntaxError):  # its location is not a frame
        lines += traceback.format_exception_only(error)[:-1]
    return "".join(lines)


def build_failure_event(error: BaseException) -> FailureEvent:
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    invalid_input = isinstance(error, InputError)
    message = str(error) if invalid_input else f"{type(error).__name__}: {error}"
    # After a full disk, a missing library or a signal, the same trial may succeed.
    external_types = OSError, ImportError, KeyboardInterrupt
    user_frames = "".join(map(_format_user_frames, causes))
    histories = (getattr(cause, "history", None) for cause in causes)
    return FailureEvent(
        traceback=user_frames.encode(errors="replace").decode(),
        history=next((value for value in histories if isinstance(value, History)), History()),
        message=message.encode(errors="replace").decode(),
        out_of_memory=any(map(is_out_of_memory, causes)),
        external=any(isinstance(cause, external_types) for cause in causes),
        invalid_input=invalid_input,
    )
