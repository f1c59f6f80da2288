"""Structural embeddings of an undirected graph, for comparison with LD²'s spectral channel."""

import math

import numpy as np
from numba import njit, types
from scipy.sparse.csgraph import dijkstra

from ld2bench.kernels.cpu.jit import IDS, make_readonly_type, register_kernel
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.walks import sample_random_walks
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.iterables import iter_row_slices

_INITIAL_LR = 0.025
_FINAL_LR = 1e-4
_WALK_BATCH_SIZE = 1024
_MEAN_REPEAT_COUNT = 16  # entries per node in the negative sampling table


def cube_eigenvalues(embedding: np.ndarray) -> np.ndarray:
    """Convert the embedding U·Λ^(1/2) of A to that of A³, in place."""
    # The squared norm of a column is its eigenvalue.
    embedding *= np.einsum("ij,ij->j", embedding, embedding)
    return embedding


def compute_distances(adjacency: SparseMatrix, workspace: Workspace) -> np.ndarray:
    """Return all-pairs hop distances. An unreachable pair gets the maximum distance plus 1."""
    node_count = adjacency.shape[0]
    graph = adjacency.to_scipy().astype(np.float64)
    distances = workspace.allocate_matrix(node_count, node_count)
    max_distance = 0
    for rows in iter_row_slices(distances):
        distances[rows] = dijkstra(graph, indices=np.arange(node_count)[rows])
        max_distance = distances[rows].max(where=np.isfinite(distances[rows]), initial=max_distance)
    return np.minimum(distances, max_distance + 1, out=distances)


def train_node2vec(
    adjacency: SparseMatrix,
    width: int,
    generator: np.random.Generator,
    *,
    walks_per_node: int,
    walk_length: int,
    window: int,
    negative_count: int,
) -> np.ndarray:
    """Train node2vec (Grover and Leskovec, 2016) with p = q = 1, which gives uniform walks.

    The objective is skip-gram with negative sampling. Updates run on one thread, so the result is
    deterministic for a `generator` state. Returns a (nodes, width) array, zero for isolated nodes.
    """
    degree = adjacency.out_degree
    vectors = (generator.random((len(degree), width), np.float32) - 0.5) / width
    vectors[degree == 0] = 0
    connected_nodes = np.flatnonzero(degree)
    if not len(connected_nodes):
        return vectors
    contexts = np.zeros_like(vectors)
    sampling_table = _build_sampling_table(connected_nodes, degree[connected_nodes])
    roots = np.concatenate([generator.permutation(connected_nodes) for _ in range(walks_per_node)])
    learning_rates = np.linspace(_INITIAL_LR, _FINAL_LR, len(roots))
    for start in range(0, len(roots), _WALK_BATCH_SIZE):
        batch = slice(start, start + _WALK_BATCH_SIZE)
        walks = sample_random_walks(adjacency, roots[batch], walk_length, generator)
        seed = int(generator.integers(2**32))
        _train_skip_gram(
            walks,
            learning_rates[batch],
            sampling_table,
            window,
            negative_count,
            seed,
            vectors,
            contexts,
        )
    return vectors


def _build_sampling_table(nodes: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """Repeat `nodes` so that a uniform draw follows word2vec's distribution of negatives."""
    weights = degree**0.75  # a node's frequency in the walks is proportional to its degree
    repeat_counts = np.ceil(_MEAN_REPEAT_COUNT * weights / weights.mean()).astype(np.int64)
    return np.repeat(nodes.astype(np.int32), repeat_counts)


@njit(fastmath=True)  # reassociation lets the dot product vectorize
def _train_pair(
    vector: np.ndarray, contexts: np.ndarray, targets: np.ndarray, lr: float, update: np.ndarray
) -> None:
    """Take one SGD step with `targets[0]` as the positive and `targets[1:]` as the negatives."""
    update[:] = 0
    for index in range(len(targets)):
        target, dot = targets[index], np.float32(0)
        if index and target == targets[0]:
            continue
        for i in range(len(vector)):
            dot += vector[i] * contexts[target, i]
        step = np.float32(lr * ((index == 0) - 1 / (1 + math.exp(min(-float(dot), 30)))))
        for i in range(len(vector)):
            update[i] += step * contexts[target, i]
            contexts[target, i] += step * vector[i]
    for i in range(len(vector)):
        vector[i] += update[i]


@register_kernel(
    (
        make_readonly_type(types.int64, 2),
        make_readonly_type(types.float64),
        IDS,
        types.int64,
        types.int64,
        types.int64,
        types.float32[:, ::1],
        types.float32[:, ::1],
    )
)
def _train_skip_gram(
    walks: np.ndarray,
    learning_rates: np.ndarray,
    sampling_table: np.ndarray,
    window: int,
    negative_count: int,
    seed: int,
    vectors: np.ndarray,
    contexts: np.ndarray,
) -> None:
    np.random.seed(seed)
    update = np.empty(vectors.shape[1], np.float32)
    targets = np.empty(1 + negative_count, np.int64)
    for walk_index, walk in enumerate(walks):
        for center, node in enumerate(walk):
            vector, radius = vectors[node], np.random.randint(1, window + 1)
            for position in range(max(center - radius, 0), min(center + radius + 1, len(walk))):
                if position != center:
                    targets[0] = walk[position]
                    for i in range(1, len(targets)):
                        targets[i] = sampling_table[int(np.random.random() * len(sampling_table))]
                    _train_pair(vector, contexts, targets, learning_rates[walk_index], update)
