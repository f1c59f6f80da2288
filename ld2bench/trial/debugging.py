"""Handle a request in the user's own process, which must remain usable afterwards."""

import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ld2bench.errors import InputError
from ld2bench.ipc.events import Event, PhaseEvent, ResponseEvent
from ld2bench.ipc.requests import Request
from ld2bench.trial.dependency_tracking import is_user_file, iter_module_files
from ld2bench.trial.handlers import build_failure_event, handle_request
from ld2bench.trial.pyg_compatibility import guard_pyg_import, patch_pyg_inspector


@contextmanager
def restore_process_state() -> Iterator[None]:
    """Hide the command line from the model, and unload its modules so that edits take effect."""
    arguments, import_path, module_names = sys.argv, list(sys.path), set(sys.modules)
    thread_count = torch.get_num_threads()
    sys.argv = arguments[:1]
    try:
        yield
    finally:
        sys.argv, sys.path[:] = arguments, import_path
        torch.set_num_threads(thread_count)
        for name, file in iter_module_files():
            if name not in module_names and file.endswith(".py") and is_user_file(file):
                del sys.modules[name]


def serve_in_process(request: Request, send_event: Callable[[Event], None]) -> None:
    """Send the response of `request`, or else print its traceback and send its failure."""
    patch_pyg_inspector()
    try:
        with restore_process_state(), guard_pyg_import():
            response = handle_request(
                request, lambda phase, epoch: send_event(PhaseEvent(phase=phase, epoch=epoch))
            )
    except BdbQuit:
        raise KeyboardInterrupt from None
    except Exception as error:
        if not isinstance(error, InputError):
            traceback.print_exc()
        send_event(build_failure_event(error))
    else:
        send_event(ResponseEvent(response=response.model_dump(mode="json")))
