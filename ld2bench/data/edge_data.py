"""Edge weights and types, from the order of an edge list to the order of a CSR adjacency."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ld2bench.data.description import DatasetDescription
from ld2bench.data.edges import Adjacency, pack_edges
from ld2bench.data.raw import RawGraph
from ld2bench.errors import InputError

MAX_EDGE_TYPES = 100_000


class EdgeData(NamedTuple):
    """Values aligned with `Adjacency.indices`."""

    weights: np.ndarray | None
    types: np.ndarray | None
    type_names: list[str]
    notes: list[str]


def drop_zero_weight_edges(raw: RawGraph) -> RawGraph:
    """Validate the weights, and remove the edges of weight 0, as in an adjacency matrix."""
    if raw.edge_weights is None:
        return raw
    if raw.edge_weights.dtype.kind not in "biuf":
        raise InputError(f"edge weights must be numeric; got dtype {raw.edge_weights.dtype}.")
    is_finite = np.abs(raw.edge_weights) <= np.finfo(np.float32).max
    if not is_finite.all():
        index = is_finite.argmin()
        raise InputError(
            "edge weights must be finite in float32; "
            f"got {raw.edge_weights[index]} in edge {index}."
        )
    is_edge = raw.edge_weights != 0
    return raw if is_edge.all() else select_edges(raw, is_edge)


def select_edges(raw: RawGraph, edge_mask: np.ndarray) -> RawGraph:
    return replace(
        raw,
        sources=raw.sources[edge_mask],
        targets=raw.targets[edge_mask],
        edge_weights=None if raw.edge_weights is None else raw.edge_weights[edge_mask],
        edge_types=None if raw.edge_types is None else raw.edge_types[edge_mask],
    )


def align_edge_data(
    raw: RawGraph, adjacency: Adjacency, description: DatasetDescription
) -> EdgeData:
    """Merge the values of repeated edges, and order them like the entries of `adjacency`."""
    if (raw.edge_weights is None and raw.edge_types is None) or not len(adjacency.indices):
        return EdgeData(None, None, [], [])
    keys = pack_edges(raw.sources, raw.targets, description.directed)
    order = keys.argsort()
    keys = keys[order]
    order = np.flatnonzero(raw.sources != raw.targets)[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    del keys
    edge_indices = _map_entries_to_edges(adjacency, description.directed)

    weights, types, notes = None, None, []
    type_names: list[str] = []
    if raw.edge_weights is not None:
        values = raw.edge_weights[order].astype(np.float64)
        weights = _merge_weights(values, starts, description.merge_weights)
        if conflict_count := _count_conflicts(values, starts):
            notes.append(
                f"{conflict_count:,} repeated or reversed edges have several weights, and get "
                f"their {description.merge_weights}. `merge_weights` selects mean, sum or max."
            )
        weights = None if (weights == 1).all() else weights[edge_indices]
    if raw.edge_types is not None:
        codes, type_names = encode_edge_types(raw.edge_types, raw.edge_type_names)
        codes = codes[order]
        if conflict_count := _count_conflicts(codes, starts):
            notes.append(
                f"{conflict_count:,} repeated or reversed edges have several types, and get the "
                "first in sorted order."
            )
        types = np.minimum.reduceat(codes, starts)[edge_indices]
    return EdgeData(weights, types, type_names, notes)


def _map_entries_to_edges(adjacency: Adjacency, directed: bool) -> np.ndarray | slice:
    """Return, for every entry of `adjacency`, the rank of its edge's key."""
    if directed:
        return slice(None)
    is_upper = adjacency.compute_sources() < adjacency.indices
    edge_indices = np.empty(len(is_upper), np.int64)
    edge_indices[is_upper] = np.arange(len(is_upper) // 2)
    # The lower triangle lists the same edges by target, then by source.
    edge_indices[~is_upper] = adjacency.indices[is_upper].argsort(kind="stable")
    return edge_indices


def _merge_weights(values: np.ndarray, starts: np.ndarray, reduction: str) -> np.ndarray:
    merged = (np.maximum if reduction == "max" else np.add).reduceat(values, starts)
    if reduction == "mean":
        merged /= np.diff(starts, append=len(values))
    return merged.astype(np.float32)


def _count_conflicts(values: np.ndarray, starts: np.ndarray) -> int:
    return int((np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)).sum())


def encode_edge_types(values: np.ndarray, names: list[str] | None) -> tuple[np.ndarray, list[str]]:
    """Return int32 codes and their names. Small nonnegative integers are their own codes."""
    if names is None:
        is_integer = values.dtype.kind in "iuf" and not (values % 1 != 0).any()
        if is_integer and 0 <= values.min() <= values.max() < MAX_EDGE_TYPES:
            names = list(map(str, range(int(values.max()) + 1)))
        else:
            unique_values, values = np.unique(values, return_inverse=True)
            names = list(map(str, unique_values.tolist()))
    if len(names) > MAX_EDGE_TYPES:
        raise InputError(
            f"the edge type count must be at most {MAX_EDGE_TYPES:,}; got {len(names):,}."
        )
    return values.astype(np.int32), names
