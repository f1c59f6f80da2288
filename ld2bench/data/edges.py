"""Conversion of edge lists to CSR by sorting int64 keys, `source << 32 | target`."""

from typing import NamedTuple

import numpy as np

MAX_NODES = 2**31 - 1
# Bounds the size of temporary arrays. It also determines the random draws of `generators.py`.
EDGES_PER_CHUNK = 1 << 22


class Adjacency(NamedTuple):
    """CSR structure, with int64 `indptr` and int32 `indices`."""

    indptr: np.ndarray
    indices: np.ndarray

    def compute_sources(self) -> np.ndarray:
        """Return the row index of every entry of `indices`."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))


def pack_edges(sources: np.ndarray, targets: np.ndarray, directed: bool) -> np.ndarray:
    """Return edge keys without self-loops. Unless `directed`, (u, v) and (v, u) get one key."""
    keys = np.empty(len(sources), np.int64)
    key_count = 0
    for start in range(0, len(sources), EDGES_PER_CHUNK):
        u = sources[start : start + EDGES_PER_CHUNK].astype(np.int64)
        v = targets[start : start + EDGES_PER_CHUNK].astype(np.int64)
        if not directed:
            u, v = np.minimum(u, v), np.maximum(u, v)
        chunk = (u << 32 | v)[u != v]
        keys[key_count : key_count + len(chunk)] = chunk
        key_count += len(chunk)
    return keys[:key_count]


def unpack_edges(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and targets as int32 views of `keys`."""
    words = keys.astype("<i8", copy=False).view("<i4")
    return words[1::2], words[::2]


def deduplicate_keys(keys: np.ndarray) -> np.ndarray:
    """Sort `keys` in place and return its unique values, faster than `np.unique`."""
    keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys if is_first.all() else keys[is_first]


def build_adjacency(keys: np.ndarray, node_count: int, directed: bool) -> Adjacency:
    """Build CSR from sorted, unique `keys`, adding the reverse edges unless `directed`."""
    if not directed:
        arc_keys = np.concatenate([keys, keys])
        reverse_sources, reverse_targets = unpack_edges(arc_keys[len(keys) :])
        reverse_targets[:], reverse_sources[:] = unpack_edges(keys)
        arc_keys.sort()
        keys = arc_keys
    indptr = np.searchsorted(keys, np.arange(node_count + 1, dtype=np.int64) << 32)
    _, targets = unpack_edges(keys)
    return Adjacency(indptr.astype(np.int64), np.ascontiguousarray(targets))


def symmetrize_adjacency(adjacency: Adjacency) -> Adjacency:
    keys = deduplicate_keys(
        pack_edges(adjacency.compute_sources(), adjacency.indices, directed=False)
    )
    return build_adjacency(keys, len(adjacency.indptr) - 1, directed=False)
