"""Neighbor sampling, as in GraphSAGE, at the location of the graph."""

from typing import Any

from ld2bench.kernels.arrays import Array, convert_like, find_nonzero, get_namespace
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern


def sample_neighborhood(
    adjacency: SparseMatrix, seeds: Array, fanout: int, hop_count: int, generator: Any
) -> Array:
    """Return the sorted ids of `seeds` and of the nodes that `hop_count` sampling steps reach.

    Each step draws up to `fanout` distinct neighbors of every node that the last step added. On a
    directed graph, it draws from both directions, since models differ in which one they aggregate.
    """
    pattern = adjacency.symmetrized().pattern
    xp, device = get_namespace(pattern.indptr), pattern.indptr.device
    true = xp.ones((), dtype=xp.bool, device=device)  # a Python scalar would be uploaded
    frontier = convert_like(seeds, pattern.indptr)
    is_visited = xp.zeros(pattern.row_count, dtype=xp.bool, device=device)
    is_visited[frontier] = true
    for _ in range(hop_count if len(pattern.indices) else 0):
        is_drawn = xp.zeros_like(is_visited)
        is_drawn[sample_neighbors(pattern, frontier, fanout, generator)] = true
        frontier = find_nonzero(is_drawn & ~is_visited)
        is_visited |= is_drawn
    return find_nonzero(is_visited)


def sample_neighbors(pattern: CsrPattern, nodes: Array, fanout: int, generator: Any) -> Array:
    """Return `fanout` distinct neighbors of each node, padded with the node itself.

    Floyd's algorithm draws without replacement in a time that is independent of the degree.
    """
    xp = get_namespace(nodes)
    starts = pattern.indptr[nodes]
    degrees = pattern.indptr[nodes + 1] - starts
    draws = convert_like(generator.random((fanout, len(nodes))), starts)
    offsets = xp.empty((fanout, len(nodes)), dtype=xp.int64, device=nodes.device)
    for step in range(fanout):
        # Negative while fewer neighbors than steps remain, which marks padding.
        max_offsets = degrees - fanout + step
        candidates = xp.asarray(draws[step] * (max_offsets + 1), dtype=xp.int64)
        is_taken = (offsets[:step] == candidates).any(0)
        offsets[step] = xp.where(is_taken | (candidates > max_offsets), max_offsets, candidates)
        offsets[step] = xp.where(max_offsets < 0, -1, offsets[step])
    is_padding = offsets < 0
    neighbors = pattern.indices[xp.where(is_padding, 0, starts + offsets)]
    return xp.where(is_padding, nodes, neighbors).T
