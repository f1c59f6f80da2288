"""H2GCN (Zhu et al., "Beyond Homophily in Graph Neural Networks: Current Limitations and
Effective Designs", NeurIPS 2020).

R_0 = ReLU(Lin(X)); R_l = Ā·R_(l−1) ‖ Ā_2·R_(l−1); Z = Lin(drop(R_0 ‖ … ‖ R_L)). Ā has no
self-loops. Ā_2 connects the nodes at distance exactly two, and is normalized by its degrees.

Deviations: a sampled subgraph uses the distances of the full graph. If more than `max_pairs` node
pairs are at distance two, the trial is recorded as out of memory.
"""

from itertools import pairwise
from typing import Annotated

import numpy as np
import scipy.sparse
import torch
from pydantic import Field
from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.settings import Dropout, NonNegative, Width

_PATHS_PER_BLOCK = 1 << 25


class Config(settings.MessagePassingConfig):
    hidden: Width = 32
    layers: Annotated[int, Field(ge=1, le=8)] = 2  # every layer doubles the width
    dropout: Dropout = 0.5
    max_pairs: Annotated[int, Field(ge=1)] = 1_000_000_000
    weight_decay: NonNegative = 5e-4
    optimizer: settings.Optimizer = "adam"


def build_two_hop_adjacency(adjacency: SparseMatrix, max_pairs: int) -> SparseMatrix:
    """Return the adjacency matrix of the node pairs at distance exactly two.

    Rows are processed in blocks of about `_PATHS_PER_BLOCK` paths, so that MemoryError is raised
    soon after the pair count exceeds `max_pairs`.
    """
    edges = adjacency.to_scipy().astype(bool)
    node_count = edges.shape[0]
    within_one_hop = edges + scipy.sparse.eye_array(node_count, dtype=bool, format="csr")
    block_indices = np.cumsum(edges @ adjacency.out_degree) // _PATHS_PER_BLOCK
    block_starts = np.flatnonzero(np.diff(block_indices, prepend=-1))
    blocks = []
    pair_count = 0
    for start, stop in pairwise([*block_starts, node_count]):
        block = (edges[start:stop] @ edges) > within_one_hop[start:stop]
        pair_count += block.nnz
        if pair_count > max_pairs:
            raise MemoryError(
                f"the number of node pairs at distance two exceeds max_pairs ({max_pairs:,})"
            )
        block.sort_indices()
        blocks.append(block)
    return SparseMatrix.as_adjacency(scipy.sparse.vstack(blocks, format="csr"))


def build_operator(adjacency: SparseMatrix) -> SparseMatrix:
    """Return the normalized operator that aggregates over in-edges."""
    return adjacency.T.normalized()


class H2GCN(Model):
    label = "H2GCN"
    family = "message passing"
    complexity = {
        "precompute": "m·d",
        "train": "I·2ᴸ·m·d·F + I·n·F²",
        "infer": "2ᴸ·m·d·F + n·F²",
        "memory": "2ᴸ·n·F + m·d",
    }
    search = {
        "hidden": [16, 32, 64],
        "layers": [1, 2],
        "dropout": [0.0, 0.5],
        "lr": (2e-3, 5e-2),
        "weight_decay": (1e-6, 1e-3),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {
            "x": graph.feature_rows(),
            "one_hop": Edges(graph.adjacency, build_operator),
            "two_hop": Edges(
                build_two_hop_adjacency(graph.adjacency, config.max_pairs), build_operator
            ),
        }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.layer_count = config.layers
        self.input = nn.Linear(shape.features, config.hidden)
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear((2 ** (config.layers + 1) - 1) * config.hidden, shape.classes)

    def forward(self, x: Tensor, one_hop: SparseMatrix, two_hop: SparseMatrix) -> Tensor:
        states = layer_states = [self.input(x).relu()]
        for _ in range(self.layer_count):
            layer_states = [
                operator @ state for operator in (one_hop, two_hop) for state in layer_states
            ]
            states = states + layer_states
        return self.output(self.dropout(torch.cat(states, dim=1)))
