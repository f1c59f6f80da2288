"""The approximate product of A²Prop, an unbiased estimate that samples small contributions.

A contribution c is pushed exactly if |c| ≥ θ, and otherwise as ±θ with probability |c|/θ. A node's
targets are sorted by decreasing |weight|, so one random draw determines where its push stops.
"""

from dataclasses import dataclass

import numpy as np
from numba import prange, types

from ld2bench.kernels.cpu.jit import FLOATS, IDS, OFFSETS, make_readonly_type, register_kernel

_SIGNALS = make_readonly_type(types.float32, 2)


@dataclass(frozen=True, eq=False)
class ApproximateProduct:
    """A matrix in compressed sparse column form, with columns sorted by decreasing |weight|."""

    indptr: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    diagonal: np.ndarray  # applied exactly; empty if the matrix has no diagonal term
    generator: np.random.Generator

    def multiply_signals(self, signals: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Multiply the rows of `signals`, of shape (signals, nodes), with one θ for every row."""
        out = signals * self.diagonal if self.diagonal.size else np.zeros_like(signals)
        draws = self.generator.random(signals.shape, np.float32)
        _push_signals(self.indptr, self.targets, self.weights, signals, thresholds, draws, out)
        return out


@register_kernel(
    (OFFSETS, IDS, FLOATS, _SIGNALS, FLOATS, _SIGNALS, types.float32[:, ::1]), parallel=True
)
def _push_signals(
    indptr: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    signals: np.ndarray,
    thresholds: np.ndarray,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    for signal_index in prange(len(signals)):
        threshold = thresholds[signal_index]
        for node in range(len(indptr) - 1):
            residue = signals[signal_index, node]
            cutoff = draws[signal_index, node] * threshold
            for edge in range(indptr[node], indptr[node + 1]):
                contribution = residue * weights[edge]
                if abs(contribution) <= cutoff:
                    break
                magnitude = max(abs(contribution), threshold)
                out[signal_index, targets[edge]] += magnitude if contribution > 0 else -magnitude
