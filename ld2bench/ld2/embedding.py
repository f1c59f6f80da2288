"""`embed`, which computes LD²'s channels outside a trial, and its input validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch

from ld2bench.errors import InputError, validate_model
from ld2bench.ld2.channels import EmbeddingConfig, compute_channel, is_spectral
from ld2bench.models.graph import Graph
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.workspace import Workspace


def embed(
    adjacency: Any,
    features: Any = None,
    channels: Sequence[str] = EmbeddingConfig.model_fields["channels"].default,
    hops: int = 10,
    norm: float = 0.5,
    rank: int = 512,
    *,
    seed: int = 0,
    device: str = "cpu",
    **settings: Any,
) -> dict[str, np.ndarray]:
    """Compute the embedding channels of LD².

    Args:
        adjacency: A SciPy matrix of shape (nodes, nodes). Every non-zero off-diagonal entry is an
            edge. The graph is directed unless those entries have a symmetric pattern.
        features: A dense or SciPy sparse matrix of shape (nodes, features). May be None if all
            `channels` are spectral.
        channels: Names from `CHANNELS`.
        hops: The number of operator powers that a filter channel averages, from 1 to 64.
        norm: The exponent a of the normalization D^(-a)·A·D^(a-1), from 0 to 1.
        rank: The column count of a spectral channel.
        seed: The seed of the subspace iteration and of the approximate push.
        device: The torch device that computes the sparse products.
        **settings: Other fields of `EmbeddingConfig`, such as `shift`, `tolerance`,
            `push_threshold` and `two_hop_hops`.

    Returns:
        A float32 array for each channel name, not standardized. Its shape is (nodes, rank) for a
        spectral channel, and (nodes, features) for any other.

    Raises:
        InputError: If an argument is invalid or a channel overflows float32.
    """
    config = validate_model(
        EmbeddingConfig,
        {"channels": channels, "hops": hops, "norm": norm, "rank": rank, **settings},
    )
    matrix = SparseMatrix.as_adjacency(adjacency)
    if features is None and not all(map(is_spectral, config.channels)):
        raise InputError("features must be a matrix unless all channels are spectral; got None.")
    features = _validate_features(features, matrix.shape[0])
    graph = Graph(matrix, features, seed=seed, workspace=Workspace(_resolve_device(device)))
    embeddings = {}
    for name in config.channels:
        if name == "identity":
            is_dense = isinstance(features, np.ndarray)
            embeddings[name] = features.copy() if is_dense else features.toarray()
            continue
        embeddings[name] = compute_channel(graph, name, config).values
        if not _is_finite(embeddings[name]):
            raise InputError(
                f"The channel {name} overflows float32. Reduce hops or scale the features down."
            )
    return embeddings


def _resolve_device(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"device must be an available torch device; got {device!r}. {error}"
        ) from None


def _is_finite(values: np.ndarray) -> bool:
    # min and max propagate NaN, and need no temporary array.
    return not values.size or bool(np.isfinite([values.min(), values.max()]).all())


def _validate_features(features: Any, node_count: int) -> Any:
    """Return `features` as a contiguous or CSR float32 matrix with `node_count` rows."""
    if features is None:
        return np.empty((node_count, 0), np.float32)
    if scipy.sparse.issparse(features):
        matrix = scipy.sparse.csr_array(features, dtype=np.float32)
    else:
        matrix = np.ascontiguousarray(features, np.float32)
    if matrix.ndim != 2 or matrix.shape[0] != node_count:
        raise InputError(
            f"features must be a matrix with {node_count} rows, one per node; "
            f"got shape {matrix.shape}."
        )
    if not _is_finite(matrix if isinstance(matrix, np.ndarray) else matrix.data):
        raise InputError("features must be finite; got NaN or infinite values.")
    return matrix
