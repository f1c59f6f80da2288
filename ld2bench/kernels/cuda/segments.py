"""The division of a sparsity pattern into segments of similar length, which balances the work."""

from typing import NamedTuple

import torch
from torch import Tensor

from ld2bench.kernels.operands import CsrStructure

# A small pattern needs short segments to occupy every multiprocessor.
_SMALL_ENTRY_COUNT = 4_000_000
_SMALL_SEGMENT_LENGTH = 32
_LARGE_SEGMENT_LENGTH = 256


class Segments(NamedTuple):
    """Runs of entries, sorted by descending length so that the runs of a block finish together."""

    starts: Tensor  # int64 offsets into `indices`
    lengths: Tensor  # int32
    targets: Tensor  # int32: t ≥ 0 is an output row, and t < 0 is the partial sum −t − 1
    indices: Tensor  # int32 rows of the dense operand


class SegmentPlan(NamedTuple):
    """A long row is summed in two passes, which is deterministic, unlike atomic additions."""

    first_pass: Segments
    second_pass: Segments | None  # adds the partial sums of each split row


def _sort_segments(starts: Tensor, lengths: Tensor, targets: Tensor, indices: Tensor) -> Segments:
    lengths, order = lengths.int().sort(descending=True, stable=True)
    return Segments(starts[order], lengths, targets.int()[order], indices)


def build_segment_plan(pattern: CsrStructure) -> SegmentPlan:
    """Split the rows of a pattern of tensors. This synchronizes the device once."""
    indptr, indices, degrees = pattern.indptr, pattern.indices, pattern.count_row_entries()
    is_small = len(indices) < _SMALL_ENTRY_COUNT
    min_length = _SMALL_SEGMENT_LENGTH if is_small else _LARGE_SEGMENT_LENGTH
    # With segments of √degree entries, both passes over a hub take equally long.
    max_lengths = degrees.sqrt().long().clamp_(min=min_length)
    counts = ((degrees - 1) // max_lengths).clamp_(min=0) + 1
    is_split = counts > 1
    segment_count, split_row_count = torch.stack([counts.sum(), is_split.sum()]).tolist()
    positions = torch.arange(segment_count, device=indices.device)
    if not split_row_count:
        return SegmentPlan(_sort_segments(indptr, degrees, positions, indices), None)

    rows = torch.repeat_interleave(counts, output_size=segment_count)
    max_lengths = max_lengths[rows]
    starts = indptr[rows] + (positions - (counts.cumsum(0) - counts)[rows]) * max_lengths
    lengths = torch.minimum(indptr[1:][rows] - starts, max_lengths)
    is_partial = is_split[rows]
    targets = torch.where(is_partial, -is_partial.cumsum(0), rows)

    split_counts, split_rows = counts.topk(split_row_count)
    partial_starts = (counts * is_split).cumsum(0)[split_rows] - split_counts
    partial_ids = positions[: segment_count - pattern.row_count + split_row_count].int()
    return SegmentPlan(
        _sort_segments(starts, lengths, targets, indices),
        Segments(partial_starts, split_counts.int(), split_rows.int(), partial_ids),
    )
