"""A small binary classification task with a fixed split and noisy, informative features."""

import numpy as np
import scipy.sparse
from helpers.graphs import make_random_adjacency

import ld2bench
from ld2bench.data.dataset import Split

NODE_COUNT = 240
SPLIT = Split(np.arange(120), np.arange(120, 180), np.arange(180, NODE_COUNT))

_generator = np.random.default_rng(0)
LABELS = _generator.integers(2, size=NODE_COUNT)
FEATURES = _generator.normal(size=(NODE_COUNT, 6)) + 0.7 * LABELS[:, None]
ADJACENCY = make_random_adjacency(NODE_COUNT, 6)


def load_binary_task(adjacency=ADJACENCY, **overrides):
    """Return the task as a dataset. `overrides` are arguments of `ld2bench.load`."""
    arguments = {"features": FEATURES, "labels": LABELS, "split": SPLIT} | overrides
    return ld2bench.load(scipy.sparse.csr_array(adjacency), **arguments)
