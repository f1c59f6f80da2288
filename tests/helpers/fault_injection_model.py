"""A linear model that injects the fault that its settings name, in the phase that they name."""

import ctypes
import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ld2bench import Model, settings


class Config(settings.Config):
    fault: str = "none"
    fault_phase: str = "precompute"
    amount: float = 0  # seconds or mebibytes
    flag_file: str = ""  # if set, the fault occurs only while this file exists
    pid_file: str = ""  # the process id is appended just before the fault


def allocate_mebibytes(mebibytes):
    return np.ones(int(mebibytes * 2**20), np.uint8)


def hang_holding_gil():
    ctypes.PyDLL(None).sleep(10_000)


def allocate_until_killed():
    return [allocate_mebibytes(50) for _ in range(120)]


def start_child(code):
    return subprocess.Popen([sys.executable, "-S", "-c", code])


def raise_error(error):
    raise error


def flood_output(mebibytes):
    for _ in range(int(mebibytes)):
        print("x" * 2**20)
    time.sleep(0.3)
    raise ZeroDivisionError("division by zero")


FAULTS = {
    "none": lambda _: None,
    "sleep": time.sleep,
    "allocate": allocate_mebibytes,
    "allocate_until_killed": lambda _: allocate_until_killed(),
    "hang": lambda _: hang_holding_gil(),
    "hang_with_child": lambda _: (start_child("import time; time.sleep(1e4)"), hang_holding_gil()),
    "allocate_in_child": lambda mebibytes: start_child(
        f"import time; x = b'x' * ({int(mebibytes)} << 20); time.sleep(1.5)"
    ).wait(),
    "flood_output": flood_output,
    "raise": lambda _: raise_error(ValueError("invalid \udcff text")),
    "segfault": lambda _: (print("output before the crash"), ctypes.string_at(0)),
    "exit": lambda _: os._exit(0),
    "sigkill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "kill_fork_server": lambda _: (os.kill(os.getppid(), signal.SIGKILL), hang_holding_gil()),
    "cuda_oom": lambda _: raise_error(torch.OutOfMemoryError("CUDA out of memory. Tried 2 GiB")),
    "huge_tensor": lambda _: torch.empty(2**58, dtype=torch.uint8),
    "disk_full": lambda _: raise_error(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))),
}


def inject_fault(config, phase):
    if config.fault_phase == phase and (not config.flag_file or Path(config.flag_file).exists()):
        if config.pid_file:
            with Path(config.pid_file).open("a") as pid_file:
                print(os.getpid(), file=pid_file)
        FAULTS[config.fault](config.amount)


class FaultInjectionModel(Model):
    @staticmethod
    def precompute(graph, config):
        inject_fault(config, "precompute")
        graph.diagnostics["undefined"] = float("nan")
        return {"x": graph.feature_rows()}

    def __init__(self, config: Config, shape):
        super().__init__(config, shape)
        self.config, self.evaluation_count = config, 0
        self.linear = nn.Linear(shape.features, shape.classes)

    def forward(self, x):
        phase = "train"
        if not self.training:
            self.evaluation_count += 1
            phase = "validate" if self.evaluation_count <= self.config.epochs else "infer"
        inject_fault(self.config, phase)
        return self.linear(x) * (torch.nan if self.config.fault_phase == "nan" else 1)
