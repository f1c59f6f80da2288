"""The fork server: it imports torch once, and forks a process for each request.

Its stdin is a Unix socket. Each message carries three file descriptors, which become the standard
streams of a child: the JSON request, `ipc.events`, and the log. Children run concurrently. Where
forking is unsafe, the server handles one request itself, on its own standard streams.

It never computes with torch and never initializes CUDA, since either would break its children.

Usage: python -m ld2bench.trial.fork_server PARENT_DEATH_FD [MODULE_TO_PRELOAD ...]
"""

import faulthandler
import gc
import multiprocessing
import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

from ld2bench.ipc.events import Event, ExitedEvent
from ld2bench.registry.builtin import get_builtin_model_paths, read_model_metadata
from ld2bench.system.processes import CAN_FORK, set_parent_death_signal
from ld2bench.trial.dependency_tracking import compute_package_file_digests

RequestHandler = Callable[[bytes, Callable[[Event], None]], None]

_WAIT_INTERVAL_S = 0.01


class _ChildDescriptors(NamedTuple):
    """The descriptors that the server keeps open while a child runs."""

    event_fd: int
    # One pipe per child: older kernels signal every reader of a pipe when any one closes it.
    parent_death_fd: int


def _send_event(event_fd: int, event: Event) -> None:
    # The leading newline terminates any line that a killed trial left incomplete.
    content = f"\n{event.model_dump_json()}\n".encode()
    while content:
        content = content[os.write(event_fd, content) :]


def _preload_modules(module_names: list[str]) -> RequestHandler:
    """Import what trials need. This runs after stdout is redirected, since imports may print."""
    compute_package_file_digests()
    from ld2bench.kernels.cpu.jit import compile_kernels  # noqa: PLC0415
    from ld2bench.trial.handlers import serve_request  # noqa: PLC0415
    from ld2bench.trial.pyg_compatibility import (  # noqa: PLC0415
        guard_pyg_import,
        patch_pyg_inspector,
    )

    # A trial that read these files, to compare its model's label, would depend on them.
    for name in get_builtin_model_paths():
        read_model_metadata(name)
    patch_pyg_inspector()
    import_module("ld2bench.layers")
    import_module("ld2bench.ld2")
    # Only what LD² imports stays loaded, so that the results of baselines do not depend on LD².
    for name in [name for name in sys.modules if f"{name}.".startswith("ld2bench.ld2.")]:
        del sys.modules[name]
    delattr(sys.modules["ld2bench"], "ld2")
    # Constructing the first optimizer would import torch._dynamo inside a timed phase.
    for name in ["torch._dynamo", *module_names]:
        # If an import fails, the model that needs the module reports the error.
        with suppress(Exception), guard_pyg_import():
            import_module(name)
    compile_kernels(parallel=False)
    gc.freeze()  # else garbage collection in each child would traverse and copy all of torch
    return serve_request


def _serve_descriptors(serve_request: RequestHandler, request_fd: int, event_fd: int) -> None:
    with os.fdopen(request_fd, "rb") as stream:
        request = stream.readline()
    serve_request(request, partial(_send_event, event_fd))


def _reap_children(children: dict[int, _ChildDescriptors]) -> None:
    for pid in list(children):
        exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
        if exited_pid:
            event_fd, parent_death_fd = children.pop(pid)
            os.close(parent_death_fd)
            with suppress(BrokenPipeError):  # the client has canceled the request
                _send_event(event_fd, ExitedEvent(exit_code=os.waitstatus_to_exitcode(wait_status)))
            os.close(event_fd)


def _fork_children(serve_request: RequestHandler, connection: socket.socket) -> None:
    """Fork a child for each message, until the client closes `connection`."""
    children: dict[int, _ChildDescriptors] = {}
    while True:
        _reap_children(children)
        if not select.select([connection], [], [], _WAIT_INTERVAL_S if children else None)[0]:
            continue
        message, descriptors, *_ = socket.recv_fds(connection, 1, 3)
        if not message:
            return
        request_fd, event_fd, log_fd = descriptors
        child_fd, parent_fd = os.pipe()
        if not (pid := os.fork()):
            try:
                connection.close()
                for descriptor in (parent_fd, *(fd for pair in children.values() for fd in pair)):
                    os.close(descriptor)
                set_parent_death_signal(child_fd)
                os.dup2(log_fd, 1)
                os.dup2(log_fd, 2)
                _serve_descriptors(serve_request, request_fd, event_fd)
            finally:
                os._exit(0)
        for descriptor in (child_fd, request_fd, log_fd):
            os.close(descriptor)
        children[pid] = _ChildDescriptors(event_fd, parent_fd)


def main(parent_death_fd: int, module_names: list[str]) -> None:
    set_parent_death_signal(parent_death_fd)
    input_fd, output_fd = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a model's output goes to the log
    del sys.argv[1:]  # a model file may parse the command line when it is imported
    # Python 3.14's C stack would push the Python frames out of the end of the log.
    faulthandler.enable(**{"c_stack": False} if sys.version_info >= (3, 14) else {})
    if sys.platform == "linux":
        # Under other start methods, numba's lock starts a resource tracker process, which warns
        # of a leaked semaphore when the trial exits.
        multiprocessing.set_start_method("fork")
    serve_request = _preload_modules(module_names)
    if CAN_FORK:
        _fork_children(serve_request, socket.socket(fileno=input_fd))
    else:
        _serve_descriptors(serve_request, input_fd, output_fd)
        os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
