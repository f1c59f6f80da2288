"""Kernels on CSR index arrays: transpose, row selection, induced subgraph and structure check."""

import numpy as np
from numba import njit, prange, types

from ld2bench.kernels.cpu.jit import IDS, OFFSETS, register_kernel


@register_kernel((OFFSETS, IDS, types.int64, types.int64[::1]))
def transpose_pattern(
    indptr: np.ndarray, indices: np.ndarray, column_count: int, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the transpose's `indptr` and `indices`.

    Unless `order` is empty, it receives the original index of every transposed entry.
    """
    # Counts are stored at an offset of 2, so that the cursors end up as the transposed indptr.
    cursors = np.zeros(column_count + 2, np.int64)
    for column in indices:
        cursors[column + 2] += 1
    for column in range(2, column_count + 2):
        cursors[column] += cursors[column - 1]
    transposed_indices = np.empty(len(indices), np.int32)
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            slot = cursors[indices[edge] + 1]
            cursors[indices[edge] + 1] = slot + 1
            transposed_indices[slot] = row
            if len(order):
                order[slot] = edge
    return cursors[:-1], transposed_indices


@register_kernel((OFFSETS, OFFSETS))
def select_rows(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` of the selected `rows`, and the original indices of their entries."""
    selected_indptr = np.zeros(len(rows) + 1, np.int64)
    for index, row in enumerate(rows):
        selected_indptr[index + 1] = selected_indptr[index] + indptr[row + 1] - indptr[row]
    entry_indices = np.empty(selected_indptr[-1], np.int64)
    for index, row in enumerate(rows):
        for offset in range(selected_indptr[index + 1] - selected_indptr[index]):
            entry_indices[selected_indptr[index] + offset] = indptr[row] + offset
    return selected_indptr, entry_indices


@register_kernel((OFFSETS, IDS, OFFSETS, IDS))
def induce_subgraph(
    indptr: np.ndarray, indices: np.ndarray, nodes: np.ndarray, new_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` and `indices` among `nodes`. `new_ids` is −1 for all other nodes."""
    capacity = 1
    for node in nodes:
        capacity += indptr[node + 1] - indptr[node]
    subgraph_indptr = np.zeros(len(nodes) + 1, np.int64)
    subgraph_indices = np.empty(capacity, np.int32)
    entry_count = 0
    for index, node in enumerate(nodes):
        for edge in range(indptr[node], indptr[node + 1]):
            # The store is unconditional, because a branch here would often be mispredicted.
            subgraph_indices[entry_count] = new_ids[indices[edge]]
            entry_count += subgraph_indices[entry_count] >= 0
        subgraph_indptr[index + 1] = entry_count
    return subgraph_indptr, subgraph_indices[:entry_count]


@njit(inline="always")
def _hash_uint64(key: np.uint64) -> np.uint64:
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@register_kernel((OFFSETS, IDS), parallel=True)
def scan_structure(indptr: np.ndarray, indices: np.ndarray) -> tuple[int, int]:
    """Return the number of unsorted, duplicate or diagonal entries, and a symmetry checksum.

    An arc adds a 64-bit hash of its endpoints to the checksum and its reverse subtracts it, so a
    symmetric pattern gives 0. This takes one sequential pass, whereas a transpose would take as
    long as several products.
    """
    violation_count = checksum = 0
    for node in prange(len(indptr) - 1):
        row, previous_column = np.int64(node), -1
        row_violation_count = row_checksum = 0
        for column in indices[indptr[row] : indptr[row + 1]]:
            row_violation_count += (column <= previous_column) | (column == row)
            previous_column = column
            edge_hash = np.int64(_hash_uint64(np.uint64(min(row, column) << 32 | max(row, column))))
            row_checksum += int(edge_hash if row < column else -edge_hash)
        violation_count += row_violation_count
        checksum += row_checksum
    return violation_count, checksum
