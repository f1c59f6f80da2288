"""A²Prop: the embedding channels of LD² and their settings."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ld2bench.errors import make_unknown_name_error
from ld2bench.kernels.arrays import Array
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Rows
from ld2bench.settings import Fraction, NonNegative, Positive, Width
from ld2bench.sparse import spectral
from ld2bench.sparse.matrix import SparseMatrix

# Above 64 hops, the values of the high-pass channel exceed the range of float32.
Hops = Annotated[int, Field(ge=1, le=64)]


def _normalize_adjacency(adjacency: SparseMatrix, norm: float, loops: bool = False) -> SparseMatrix:
    return adjacency.normalized(norm, 1 - norm, loops=loops, in_degree=True)


# Filter name -> function of (adjacency, norm, shift) that returns the factors of its operator.
_FILTERS: dict[str, Callable[[SparseMatrix, float, float], list[SparseMatrix]]] = {
    "two_hop": lambda adjacency, norm, _: [
        _normalize_adjacency(adjacency, norm),
        _normalize_adjacency(adjacency.T, norm),
    ],
    "high_pass": lambda adjacency, norm, shift: [
        _normalize_adjacency(adjacency, norm, loops=True).affine(-1, 1 + shift)
    ],
    "low_pass": lambda adjacency, norm, _: [_normalize_adjacency(adjacency, norm, loops=True)],
    "low_pass_no_loops": lambda adjacency, norm, _: [_normalize_adjacency(adjacency, norm)],
}
_REVERSED_SUFFIX = "_reversed"
CHANNELS = (
    "identity",
    "spectral_1hop",
    *(name + suffix for suffix in ("", _REVERSED_SUFFIX) for name in ("spectral", *_FILTERS)),
)


class EmbeddingConfig(BaseModel):
    """The channels to compute and their settings.

    `<filter>_hops` and `<filter>_norm` override `hops` and `norm` for one filter.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    channels: tuple[str, ...] = ("spectral", "identity", "two_hop", "high_pass")
    hops: Hops = 4
    norm: Fraction = 0.5
    rank: Width = 128  # column count of a spectral channel
    shift: Annotated[float, Field(ge=0, le=1)] = 1.0  # high_pass uses shift·I + L̃
    tolerance: Positive = 0.01  # estimated relative error of a spectral channel's eigenvalue sum
    push_threshold: NonNegative = 0.0  # δ; 0 is exact
    two_hop_hops: Hops | None = None
    two_hop_norm: Fraction | None = None
    high_pass_hops: Hops | None = None
    high_pass_norm: Fraction | None = None
    low_pass_hops: Hops | None = None
    low_pass_norm: Fraction | None = None
    low_pass_no_loops_hops: Hops | None = None
    low_pass_no_loops_norm: Fraction | None = None

    @field_validator("channels", mode="before")
    @classmethod
    def _parse_channels(cls, value: Any) -> Any:
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not names:
            raise ValueError("must be a non-empty list of channel names")
        names = tuple(dict.fromkeys(str(name).strip() for name in names))
        for name in names:
            if name not in CHANNELS:
                raise make_unknown_name_error("channel", name, CHANNELS)
        return names


def is_spectral(channel: str) -> bool:
    """Return True if `channel` is an eigendecomposition, which does not use the features."""
    return channel.startswith("spectral")


def compute_channel(graph: Graph, name: str, config: EmbeddingConfig) -> Rows:
    """Compute the channel `name`, with one row per node."""
    if name == "identity":
        return graph.feature_rows()
    if is_spectral(name):
        cache_key = [name, config.rank, config.tolerance, graph.seed]
        embedding = graph.load_or_compute(
            lambda: cache_key, lambda: _compute_spectral_channel(graph, name, config)
        )
        return Rows(embedding)
    factors, coefficients = build_filter(graph, name, config)
    return graph.propagate(factors, coefficients, push_threshold=config.push_threshold)


def is_high_pass(channel: str) -> bool:
    return channel.startswith("high_pass")


def get_hops(name: str, config: EmbeddingConfig) -> int:
    """Return L of the filter channel `name`."""
    return getattr(config, f"{name.removesuffix(_REVERSED_SUFFIX)}_hops") or config.hops


def build_filter(
    graph: Graph, name: str, config: EmbeddingConfig
) -> tuple[list[SparseMatrix], list[float]]:
    """Return the factors of the operator of the filter channel `name`, and its coefficients."""
    base_name, hops = name.removesuffix(_REVERSED_SUFFIX), get_hops(name, config)
    norm = getattr(config, f"{base_name}_norm")
    if norm is None:
        norm = config.norm
    factors = _FILTERS[base_name](_get_adjacency(graph, name), norm, config.shift)
    return factors, [0.0] + [1 / hops] * hops


def _get_adjacency(graph: Graph, name: str) -> SparseMatrix:
    return graph.adjacency.T if name.endswith(_REVERSED_SUFFIX) else graph.adjacency


def _compute_spectral_channel(graph: Graph, name: str, config: EmbeddingConfig) -> Array:
    adjacency = _get_adjacency(graph, name)
    compute_embedding = spectral.compute_two_hop_embedding
    if name == "spectral_1hop":
        compute_embedding = spectral.compute_one_hop_embedding
        adjacency = adjacency.symmetrized()
    return compute_embedding(
        adjacency,
        config.rank,
        seed=graph.seed,
        tolerance=config.tolerance,
        workspace=graph.workspace,
        state=graph.fitted_state.add_prefix(name),
    )
