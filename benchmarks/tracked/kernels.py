"""Benchmarks of the sparse kernels and the LD² channels."""

import numpy as np
import torch

import ld2bench
from ld2bench.kernels.cpu.jit import compile_kernels
from ld2bench.ld2 import embed
from ld2bench.sparse.ppr import compute_top_k_ppr
from ld2bench.sparse.walks import sample_random_walks


class _GraphBenchmark:
    timeout = 300

    def setup(self, *_: object) -> None:
        compile_kernels(parallel=False)
        compile_kernels(parallel=True)
        self.dataset = ld2bench.load("synth-twitch-gamers", scale=0.2)
        self.csr = self.dataset.adjacency()
        self.adjacency = ld2bench.SparseMatrix.as_adjacency(self.csr)


class Product(_GraphBenchmark):
    params = [7, 64, 256]
    param_names = ["columns"]

    def setup(self, column_count: int) -> None:  # type: ignore[override]
        super().setup()
        self.operator = self.adjacency.normalized(loops=True)
        self.x = torch.randn(self.dataset.info.nodes, column_count)

    def time_product(self, column_count: int) -> None:
        _ = self.operator @ self.x


class Sampling(_GraphBenchmark):
    def time_top_k_ppr(self) -> None:
        compute_top_k_ppr(self.adjacency, np.arange(8192), alpha=0.5, epsilon=1e-4, k=32)

    def time_walks_and_subgraph(self) -> None:
        walks = sample_random_walks(self.adjacency, np.arange(8192), 3, np.random.default_rng(0))
        self.adjacency.induce_subgraph(np.unique(walks))


class Channel(_GraphBenchmark):
    params = ["spectral", "spectral_1hop", "two_hop", "high_pass", "low_pass", "low_pass_no_loops"]
    param_names = ["channel"]

    def time_embed(self, channel: str) -> None:
        embed(self.csr, self.dataset.features, [channel], hops=10, rank=32)
