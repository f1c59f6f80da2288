"""The operations of `kernels/cpu/csr.py` on tensors."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_offsets(counts: Tensor) -> Tensor:
    """Return the int64 prefix sums of `counts`, starting with 0."""
    return functional.pad(counts.cumsum(0), (1, 0))


def _expand_rows(indptr: Tensor, entry_count: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=entry_count)


def transpose_pattern(
    indptr: Tensor, indices: Tensor, column_count: int, order: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the transpose's `indptr` and `indices`.

    Unless `order` is empty, it receives the original index of every transposed entry.
    """
    columns, permutation = indices.sort(stable=True)
    if len(order):
        order.copy_(permutation)
    bounds = torch.arange(column_count + 1, dtype=indices.dtype, device=indices.device)
    rows = _expand_rows(indptr, len(indices)).int()
    return torch.searchsorted(columns, bounds), rows[permutation]


def select_rows(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `indptr` of the selected `rows`, and the original indices of their entries."""
    starts = indptr[rows]
    counts = indptr[1:][rows] - starts
    selected_indptr = compute_offsets(counts)
    entry_count = int(selected_indptr[-1])
    shifts = (starts - selected_indptr[:-1]).repeat_interleave(counts, output_size=entry_count)
    return selected_indptr, shifts.add_(torch.arange(entry_count, device=rows.device))


def induce_subgraph(
    indptr: Tensor, indices: Tensor, nodes: Tensor, new_ids: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the `indptr` and `indices` among `nodes`. `new_ids` is −1 for all other nodes."""
    selected_indptr, entry_indices = select_rows(indptr, nodes)
    columns = new_ids[indices[entry_indices]]
    inner_entries = (columns >= 0).nonzero()[:, 0]
    return torch.searchsorted(inner_entries, selected_indptr), columns[inner_entries]


def unite_with_transpose(indptr: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `indptr` and `indices` of a square pattern together with its transpose."""
    rows, columns = _expand_rows(indptr, len(indices)), indices.long()
    keys = torch.cat([rows << 32 | columns, columns << 32 | rows]).unique()
    bounds = torch.arange(len(indptr), device=indptr.device) << 32
    return torch.searchsorted(keys, bounds), (keys & 0xFFFFFFFF).int()
