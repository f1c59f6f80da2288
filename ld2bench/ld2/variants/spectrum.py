"""LD² that reports column statistics of its spectral channel. Its score is meaningless."""

from typing import Any

import numpy as np

from ld2bench import Graph, Rows
from ld2bench.ld2.channels import compute_channel
from ld2bench.ld2.model import LD2
from ld2bench.utils.iterables import iter_row_slices

_SAMPLE_SIZE = 20_000


class SpectrumLD2(LD2):
    """Stores the diagnostics `norm_<k>`, `low_<k>` and `high_<k>` for every column k."""

    @staticmethod
    def precompute(graph: Graph, config: Any) -> dict[str, Rows]:
        values = compute_channel(graph, "spectral", config).values
        squared_sums = [
            np.square(values[rows]).sum(0, np.float64) for rows in iter_row_slices(values)
        ]
        norms = np.sqrt(np.sum(squared_sums, 0))
        sample = np.random.default_rng(graph.seed).permutation(graph.nodes)[:_SAMPLE_SIZE]
        # After scaling by √n, the root mean square of a column equals its norm.
        low, high = np.percentile(np.abs(values[sample]), [25, 75], axis=0) * graph.nodes**0.5
        for name, statistic in {"norm": norms, "low": low, "high": high}.items():
            for column, value in enumerate(statistic):
                graph.diagnostics[f"{name}_{column}"] = float(value)
        return {"spectral": Rows(values[:, :1])}
