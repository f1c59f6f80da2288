"""Neighbor sampling on NumPy arrays, and its device code path on CPU tensors."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from ld2bench.kernels.arrays import convert_like, to_host
from ld2bench.training.neighbors import sample_neighborhood, sample_neighbors

locations = pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])


def make_adjacency(dense, on_device):
    adjacency = make_sparse_matrix(dense)
    return adjacency.to(torch.device("cpu")) if on_device else adjacency


@locations
@given(seed=st.integers(0, 1000), fanout=st.integers(1, 9))
def test_neighbors_are_distinct_and_as_many_as_possible(on_device, seed, fanout):
    dense = make_random_adjacency(30, 5, seed=seed, isolated=2)
    pattern = make_adjacency(dense, on_device).pattern
    nodes = convert_like(np.arange(30), pattern.indptr)
    samples = to_host(sample_neighbors(pattern, nodes, fanout, np.random.default_rng(seed)))
    for node, row in enumerate(samples):
        neighbors = row[row != node]
        assert len(neighbors) == len(set(neighbors)) == min(fanout, dense[node].sum())
        assert dense[node, neighbors].all()


@locations
def test_neighbor_subsets_are_uniform(on_device):
    pattern = make_adjacency(1 - np.eye(6), on_device).pattern
    nodes = convert_like(np.zeros(5000, np.int64), pattern.indptr)
    samples = to_host(sample_neighbors(pattern, nodes, 3, np.random.default_rng(0)))
    counts = Counter(tuple(sorted(row)) for row in samples.tolist())
    assert chisquare([counts[subset] for subset in combinations(range(1, 6), 3)]).pvalue > 0.01


@locations
@pytest.mark.parametrize("directed", [False, True])
def test_unlimited_fanout_reaches_every_node_within_the_hops(on_device, directed):
    dense = make_random_adjacency(80, 2, directed=directed, isolated=3)
    seeds = np.array([0, 5, 79])
    adjacency = make_adjacency(dense, on_device)
    nodes = sample_neighborhood(adjacency, seeds, 20, 2, np.random.default_rng(0))
    reachable = np.linalg.matrix_power(dense + dense.T + np.eye(80), 2)[seeds].any(axis=0)
    assert to_host(nodes).tolist() == np.flatnonzero(reachable).tolist()
