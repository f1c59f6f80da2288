"""Measure how the time and memory of top-k SimRank grow with the size of a generated graph.

Usage: python benchmarks/scripts/simrank.py [--nodes N] [--degree D] [--threads N]

It runs SIGMA's default settings at N nodes and at ten times as many. The exit status is 1 if the
time or the memory grows by more than twice that factor.
"""

import argparse
import sys
import time
import tracemalloc

import torch

from ld2bench import SparseMatrix
from ld2bench.data.generators import block_model
from ld2bench.sparse.simrank import compute_top_k_simrank

SIZE_FACTOR = 10


def measure_simrank(node_count: int, degree: int) -> tuple[float, float]:
    """Return the CPU seconds and the peak MiB of allocated arrays."""
    dataset = block_model(nodes=node_count, edges=node_count * degree // 2, features=1, classes=2)
    adjacency = SparseMatrix.as_adjacency(dataset.adjacency())
    compute_top_k_simrank(adjacency, decay=0.1, epsilon=0.5, k=1)  # loads the kernels
    tracemalloc.start()
    start_time = time.process_time()
    scores = compute_top_k_simrank(adjacency, decay=0.6, epsilon=0.01, k=32)
    seconds = time.process_time() - start_time
    mebibytes = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    score_count = scores.out_degree.mean()
    print(f"{node_count} nodes: {seconds:.2f} s, {mebibytes:.0f} MiB, {score_count:.1f} scores/row")
    return seconds, mebibytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--degree", type=int, default=14)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    small, large = (
        measure_simrank(factor * arguments.nodes, arguments.degree) for factor in (1, SIZE_FACTOR)
    )
    growth = max(after / before for before, after in zip(small, large, strict=True))
    return 0 if growth <= 2 * SIZE_FACTOR else 1


if __name__ == "__main__":
    sys.exit(main())
