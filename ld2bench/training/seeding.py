"""The global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the states of the generators on exit. Unused GPUs are not initialized."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(range(gpu_count)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
