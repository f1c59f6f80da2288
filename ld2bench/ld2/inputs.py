"""The channels as inputs of the network: their scaling and their storage."""

import numpy as np
import scipy.sparse

from ld2bench.kernels.arrays import convert_like, to_host
from ld2bench.ld2.channels import (
    EmbeddingConfig,
    build_filter,
    compute_channel,
    get_hops,
    is_high_pass,
    is_spectral,
)
from ld2bench.ld2.factored import FactoredRows
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Rows
from ld2bench.models.scaling import apply_feature_scaler, compute_indicator_frequencies
from ld2bench.records import DatasetInfo
from ld2bench.sparse import filters
from ld2bench.utils.fields import replace_fields

# Standardization turns a one of frequency f into about 1/√f, so that a network fits the rarest
# columns first, and memorizes the training nodes.
_MAX_RARE_FREQUENCY = 0.1
# A few such columns cannot identify many nodes, and their information needs the full scale.
_MAX_NODES_PER_RARE_COLUMN = 100
# The magnitude of the rare columns, relative to the features. It balances them against the
# standardized channels, and the high-pass channel mostly repeats the identity channel.
_IDENTITY_RARE_GAIN = 1.5
_HIGH_PASS_RARE_GAIN = 0.25
_GAIN_SAMPLE_COUNT = 8
_MIN_FACTORED_CHANNEL_BYTES = 1 << 30
_SPARSE_COST_RATIO = 8  # of a multiplication in a sparse product to one in a dense product


def should_factor_channels(config: EmbeddingConfig, dataset: DatasetInfo, batch_size: int) -> bool:
    """Return True if dense filter channels would be large, and slower than filtering each step."""
    product_counts = [
        get_hops(name, config) * (2 if name.startswith("two_hop") else 1)
        for name in config.channels
        if name != "identity" and not is_spectral(name)
    ]
    sparse_cost = _SPARSE_COST_RATIO * sum(product_counts) * (dataset.arcs + dataset.nodes)
    dense_cost = len(product_counts) * min(batch_size, dataset.nodes) * dataset.features
    is_large = 4 * dataset.nodes * dataset.features >= _MIN_FACTORED_CHANNEL_BYTES
    return is_large and sparse_cost < dense_cost


def compute_inputs(graph: Graph, config: EmbeddingConfig, factored: bool) -> dict[str, Rows]:
    """Return the channels, with a request to standardize them.

    The identity and high-pass channels consist mostly of a node's own features, so their rare
    indicator columns are exempt. With `factored`, filters of sparse features are `FactoredRows`.
    """
    # By column: the factor in the identity channel, or 0 if it is not a rare indicator.
    rare_gains = np.empty(0)
    if any(map(_keeps_rare_columns, config.channels)):
        rare_gains = graph.fit_values(
            "rare_indicators", lambda: _IDENTITY_RARE_GAIN * find_rare_indicators(graph)
        )
    inputs = {}
    for name in config.channels:
        unscaled_columns = rare_gains > 0 if _keeps_rare_columns(name) else None
        if name == "identity" and rare_gains.any():
            rows = _scale_features(graph, np.where(rare_gains, rare_gains, 1))
        elif name == "identity" or is_spectral(name):
            rows = compute_channel(graph, name, config)
        else:
            rows = _compute_filter_input(graph, name, config, unscaled_columns, factored)
        inputs[name] = rows.standardized(unscaled_columns=unscaled_columns)
    return inputs


def _keeps_rare_columns(channel: str) -> bool:
    return channel == "identity" or is_high_pass(channel)


def _scale_features(graph: Graph, column_scales: np.ndarray) -> Rows:
    scale = column_scales.astype(np.float32)
    state = {"mean": np.zeros_like(scale), "scale": scale}
    features = apply_feature_scaler(graph.features, "standard", state, graph.workspace)
    return replace_fields(graph, features=features).feature_rows()


def find_rare_indicators(graph: Graph) -> np.ndarray:
    """Return a mask of the columns that hold only zeros and a few ones, if there are many."""
    frequencies = compute_indicator_frequencies(graph.stored_features, np.arange(graph.nodes))
    is_rare = frequencies <= _MAX_RARE_FREQUENCY
    return is_rare & (is_rare.sum() * _MAX_NODES_PER_RARE_COLUMN >= graph.nodes)


def _compute_filter_input(
    graph: Graph,
    name: str,
    config: EmbeddingConfig,
    unscaled_columns: np.ndarray | None,
    factored: bool,
) -> Rows:
    factors, coefficients = build_filter(graph, name, config)
    if unscaled_columns is not None:
        # The high-pass channel grows by up to 2 + shift in each hop, and could overflow float32.
        scale = (2 + config.shift) ** (-get_hops(name, config) / 2)
        coefficients = [scale * coefficient for coefficient in coefficients]
        (gain,) = graph.fit_values(
            f"{name}.gain",
            lambda: (
                _estimate_gain(graph, factors, coefficients, unscaled_columns)
                / _HIGH_PASS_RARE_GAIN
            ),
        )
        coefficients = [coefficient / float(gain) for coefficient in coefficients]
    if factored and scipy.sparse.issparse(graph.stored_features):
        return FactoredRows(
            graph.features, factors=factors, coefficients=coefficients, workspace=graph.workspace
        )
    return graph.propagate(factors, coefficients, push_threshold=config.push_threshold)


def _estimate_gain(
    graph: Graph, operator: filters.Operator, coefficients: list[float], columns: np.ndarray
) -> np.ndarray:
    """Return the factor by which a filter changes the norm of the features in the mask `columns`.

    It is measured on random combinations of those columns, and is 1 if they hold no value.
    """
    if not columns.any():
        return np.ones(1)
    weights = np.random.default_rng(0).standard_normal((len(columns), _GAIN_SAMPLE_COUNT))
    weights = (weights * columns[:, None]).astype(np.float32)
    features = graph.stored_features
    signals = to_host(features @ convert_like(weights, features))
    filtered = filters.propagate(operator, signals, coefficients, workspace=graph.workspace)
    input_norm, output_norm = (
        np.linalg.norm(to_host(values).astype(np.float64)) for values in (signals, filtered)
    )
    return np.array([output_norm / input_norm if output_norm else 1.0])
