"""Samplers of minibatches, for NumPy arrays on the host and for tensors on a device.

A sampler draws from a `Generator`, whose results decide where it runs. Node sets are sorted.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import HOST, Array, get_namespace, sort_values
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import list_distinct_ids
from ld2bench.sparse.walks import sample_random_walks


class TensorGenerator:
    """The methods of a NumPy generator that samplers use, with tensors as results."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._options: dict[str, Any] = {
            "generator": torch.Generator(device).manual_seed(seed),
            "device": device,
        }

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._options)

    def integers(self, high: int, size: int) -> Tensor:
        return torch.randint(high, (size,), **self._options)

    def random(self, size: tuple[int, ...]) -> Tensor:
        return torch.rand(size, dtype=torch.float64, **self._options)


type Generator = np.random.Generator | TensorGenerator


def make_generator(seed: int, device: torch.device) -> Generator:
    return np.random.default_rng(seed) if device == HOST else TensorGenerator(seed, device)


def _split_array(array: Array, chunk_count: int) -> Any:
    split = torch.tensor_split if get_namespace(array) is torch else np.array_split
    return split(array, chunk_count)


def iter_chunks(indices: Array, batch_size: int) -> Iterator[Array]:
    """Split `indices` into chunks of about `batch_size`.

    Chunk lengths differ by at most 1. They are at least 2 where possible, because batch
    normalization fails on a single row.
    """
    chunk_count = max(1, min(math.ceil(len(indices) / batch_size), len(indices) // 2))
    for chunk in _split_array(indices, chunk_count):
        if isinstance(chunk, np.ndarray):
            chunk.sort()  # so that memory maps are read in order
        yield chunk


def sample_subset(count: int, subset_size: int, generator: Generator) -> Array:
    """Return `subset_size` distinct indices below `count`."""
    if isinstance(generator, np.random.Generator):
        return np.sort(generator.choice(count, subset_size, replace=False))
    return sort_values(generator.permutation(count)[:subset_size])


def sample_walk_nodes(
    adjacency: SparseMatrix, root_count: int, walk_length: int, generator: Generator
) -> Array:
    """Return the nodes that random walks from uniform roots visit, as in GraphSAINT."""
    node_count = adjacency.shape[0]
    roots = generator.integers(node_count, size=root_count)
    walks = sample_random_walks(adjacency, roots, walk_length, generator)
    return list_distinct_ids(walks, node_count)


def iter_random_partitions(
    node_count: int, partition_count: int, generator: Generator
) -> Iterator[Array]:
    """Split all node ids into `partition_count` random sets of nearly equal size."""
    return map(sort_values, _split_array(generator.permutation(node_count), partition_count))
