"""Detect what a captured CUDA graph would not repeat: work on the host, and synchronization."""

import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class _Identity:
    """Compares by identity, and keeps its object alive so that the id is not reused."""

    address: int
    value: Any = field(compare=False)


def _describe_value(value: Any) -> Any:
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, dict):
        return [_describe_value(item) for item in value.values()]
    if isinstance(value, list | tuple | set):
        return [_describe_value(item) for item in value]
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random | np.ndarray):
        return pickle.dumps(value)
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    version = value._version if type(value) is Tensor and value.is_cpu else None
    return [_Identity(id(value), value), version]


def describe_host_state(network: nn.Module) -> list:
    """Return a value that changes with the modules' attributes and the host's random generators.

    A replay runs no Python code, so it would repeat one random choice or one value of a counter.
    """
    generators = random.getstate(), pickle.dumps(np.random.get_state())
    attributes = [_describe_value(vars(module)) for module in network.modules()]
    return [generators, torch.get_rng_state().numpy().tobytes(), attributes]


@contextmanager
def record_synchronizations() -> Iterator[list[str]]:
    """Yield a list that afterwards has one message for each synchronizing CUDA operation.

    Torch's "error" mode detects the same operations, but would abort a step halfway.
    """
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield messages
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    texts = [str(warning.message) for warning in caught_warnings]
    messages += [text for text in texts if "called a synchronizing" in text]
