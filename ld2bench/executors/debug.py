"""`--debug`: handle requests in this process, with live output and a working `breakpoint()`."""

import logging

from ld2bench.executors.base import ProgressCallback, ignore_progress
from ld2bench.executors.local import LocalExecutor, Slot
from ld2bench.executors.monitor import ProcessResult
from ld2bench.ipc.events import Event, PhaseEvent
from ld2bench.ipc.requests import OUTPUT_FIELDS, Request, TrialRequest
from ld2bench.records import Record

logger = logging.getLogger(__name__)


class DebugExecutor(LocalExecutor):
    """Enforces no time or memory limit, and writes no file."""

    def run(
        self,
        job: TrialRequest,
        on_progress: ProgressCallback = ignore_progress,
        slot: Slot | None = None,
    ) -> Record:
        message = "Running %s on %s in this process. The result is not stored."
        logger.info(message, job.label, job.trial.dataset.name)
        return super().run(job.model_copy(update=dict.fromkeys(OUTPUT_FIELDS)), on_progress)

    def get_required_estimate(self, job: TrialRequest) -> None:
        """Return None, since an estimate would stop at the model's breakpoints."""

    def _send_with_retry(
        self, request: Request, timeout_s: float, max_ram: int, on_progress: ProgressCallback
    ) -> ProcessResult:
        from ld2bench.trial.debugging import serve_in_process  # noqa: PLC0415  # imports torch

        result = ProcessResult()

        def handle_event(event: Event) -> None:
            result.apply_event(event)
            if isinstance(event, PhaseEvent):
                on_progress(event.phase, event.epoch)

        serve_in_process(request, handle_event)
        return result
