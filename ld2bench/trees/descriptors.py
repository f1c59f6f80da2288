"""The columns of `gbdt_labels` that depend on no label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch

from ld2bench.kernels.arrays import to_host
from ld2bench.models.graph import Graph
from ld2bench.sparse.filters import Features
from ld2bench.sparse.spectral import compute_two_hop_embedding
from ld2bench.sparse.workspace import Workspace
from ld2bench.trees.aggregates import aggregate_neighbors
from ld2bench.trees.regression import sample_rows
from ld2bench.trees.relations import Relation, build_relations
from ld2bench.utils.iterables import iter_row_slices

_POWER_ITERATION_COUNT = 3
_PSEUDO_ENTRY_COUNT = 10
_SPECTRAL_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Descriptors:
    """A graph's relations, and matrices with one row per node.

    Attributes:
        relations: The neighbor sets.
        features: The dataset's features.
        own: The standardized features or their principal components, and the log-degrees.
        values: Standardized columns: `own`, its one-hop and two-hop means, and the spectral
            channel.
        feature_moments: If `own` holds principal components, the mean and the scale of each
            feature. Otherwise None.
        workspace: The allocator of large arrays.
    """

    relations: list[Relation]
    features: Features
    own: np.ndarray
    values: np.ndarray
    feature_moments: np.ndarray | None
    workspace: Workspace

    def backproject_errors(self, errors: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return X[nodes]·Xᵀ·errors for the standardized features X, which stay sparse."""
        assert self.feature_moments is not None
        mean, scale = self.feature_moments[:, :, None]
        coefficients = (self.features.T @ errors - mean * errors.sum(axis=0)) * scale**2
        return (self.features @ coefficients)[nodes] - mean.T @ coefficients

    def list_columns(self, nodes: np.ndarray) -> list[Features]:
        """Return blocks of columns for the trees, each with one row for each of `nodes`."""
        own, features, is_projected = self.own, self.features, self.feature_moments is not None
        # Unless the features were projected, `values` starts with a monotone function of them.
        blocks = [features[nodes], self.values[nodes, 0 if is_projected else features.shape[1] :]]
        if not (is_projected or isinstance(blocks[0], np.ndarray)):
            blocks[0] = blocks[0].toarray()
        for relation in self.relations:
            if relation.is_primary:
                _, maxima, minima = aggregate_neighbors(relation.matrix, own, nodes)
                blocks += [maxima, minima]
        return blocks


def build_descriptors(graph: Graph, max_width: int, rank: int) -> Descriptors:
    """Compute the descriptors, with at most `max_width` feature columns and `rank` eigenvectors."""
    relations = build_relations(graph)
    degrees = [np.log1p(relation.degree) for relation in relations]
    feature_moments = None
    if graph.features.shape[1] > max_width:
        feature_moments = graph.fit_values(
            "wide_moments", lambda: _compute_damped_moments(sample_rows(graph.features))
        )
    own = np.hstack([_reduce_features(graph, max_width), *degrees])
    _standardize_columns(graph, "own_moments", own)
    block_count = 1 + sum(2 if relation.is_primary else 1 for relation in relations)
    values = graph.workspace.allocate_matrix(graph.nodes, block_count * own.shape[1] + rank)
    if rank:
        values[:, -rank:] = _compute_spectral_channel(graph, rank)
    for index, block in enumerate(_iter_feature_blocks(own, relations)):
        values[:, index * own.shape[1] : (index + 1) * own.shape[1]] = block
    _standardize_columns(graph, "descriptor_moments", values)
    return Descriptors(relations, graph.features, own, values, feature_moments, graph.workspace)


def _iter_feature_blocks(own: np.ndarray, relations: list[Relation]) -> Iterator[np.ndarray]:
    yield own
    for relation in relations:
        yield relation.average_neighbors(own)
        if relation.is_primary:
            yield relation.average_two_hops(own)


def _compute_spectral_channel(graph: Graph, rank: int) -> np.ndarray:
    def compute_embedding() -> np.ndarray:
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # trees amplify the rounding that varies with the thread count
        try:
            return compute_two_hop_embedding(
                graph.adjacency.symmetrized(),
                rank,
                seed=graph.seed,
                tolerance=_SPECTRAL_TOLERANCE,
                workspace=graph.workspace,
                state=graph.fitted_state.add_prefix("spectral"),
            )
        finally:
            torch.set_num_threads(thread_count)

    cache_key = ["symmetrized_spectral", rank, _SPECTRAL_TOLERANCE, graph.seed]
    return to_host(graph.load_or_compute(lambda: cache_key, compute_embedding))


def _compute_moments(values: np.ndarray) -> np.ndarray:
    """Return each column's mean, and the inverse of its deviation or 0 if it is constant."""
    return _invert_deviation(values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float))


def _invert_deviation(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    is_varying = deviation > 1e-6 * np.abs(mean)
    scale = np.divide(1, deviation, out=np.zeros_like(mean), where=is_varying)
    return np.array([mean, scale], np.float32)


def _compute_damped_moments(features: Features) -> np.ndarray:
    """Like `_compute_moments`, with a smaller scale for a column that is rarely nonzero."""
    if scipy.sparse.issparse(features):
        features = features.astype(float)
        mean = features.mean(axis=0)
        deviation = np.sqrt(((features * features).mean(axis=0) - mean**2).clip(min=0))
        mean, scale = _invert_deviation(mean, deviation)
    else:
        mean, scale = _compute_moments(features)
    counts = (features != 0).sum(axis=0)
    return np.array([mean, scale * np.sqrt(counts / (counts + _PSEUDO_ENTRY_COUNT))], np.float32)


def _standardize_columns(graph: Graph, name: str, values: np.ndarray) -> None:
    mean, scale = graph.fit_values(name, lambda: _compute_moments(sample_rows(values)))
    for rows in iter_row_slices(values):
        values[rows] = (values[rows] - mean) * scale


def _reduce_features(graph: Graph, max_width: int) -> np.ndarray:
    """Return the standardized features, or their leading principal components if they are wide."""
    features = graph.features
    if features.shape[1] > max_width:
        reduced = features @ graph.fit_values(
            "components", lambda: _compute_components(sample_rows(features), max_width, graph.seed)
        )
    else:
        reduced = np.array(features) if isinstance(features, np.ndarray) else features.toarray()
    _standardize_columns(graph, "feature_moments", reduced)
    return np.arcsinh(reduced, out=reduced)  # limits the leverage of heavy tails


def _compute_components(features: Features, rank: int, seed: int) -> np.ndarray:
    """Return a (features, rank) projection onto principal components, by subspace iteration."""
    if scipy.sparse.issparse(features):  # scaling would amplify the rarest columns
        mean, scale = features.mean(axis=0), np.ones(features.shape[1], np.float32)
    else:
        mean, scale = _compute_moments(features)
        features, mean = (features - mean) * scale, np.zeros_like(mean)

    def multiply_by_covariance(basis: np.ndarray) -> np.ndarray:
        return features.T @ (features @ basis - mean @ basis)

    shape = len(mean), min(len(mean), rank + 8)
    basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(_POWER_ITERATION_COUNT):
        basis = np.linalg.qr(multiply_by_covariance(basis)).Q
    rotation = np.linalg.eigh(basis.T @ multiply_by_covariance(basis)).eigenvectors
    return (scale[:, None] * (basis @ rotation[:, ::-1][:, :rank])).astype(np.float32)
