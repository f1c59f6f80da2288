"""Residual GAT-sep (Platonov et al., "A Critical Look at the Evaluation of GNNs under
Heterophily: Are We Really Making Progress?", ICLR 2023), on the symmetrized graph.

conv(H) = Lin(V ‖ M), with V = Lin(H). Head j computes slice j of M's channels as the mean of V
over the neighbors v, weighted by the softmax of LeakyReLU(a_j·V_v + a′_j·V_u + b_j).
H = GELU(drop(Lin(X))); L times H ← H + drop(Lin(GELU(drop(conv(norm(H)))))); Z = Lin(norm(H)).
With `block` = "plain" a layer is drop(ReLU(norm(conv(H) + H·W))), as in Luo et al., "Classic GNNs
are Strong Baselines" (NeurIPS 2024).

Deviations: the default width is smaller and the default learning rate is higher. A binary task
has two logits. There are four heads by default, not eight, and a head's channels are contiguous.
The presets of Luo et al. were tuned for plain GAT, and are applied here to GAT-sep.
"""

from functools import partial

import torch
from torch import Tensor, nn

from ld2bench import Edges, Graph, Rows, Shape, networks
from ld2bench.layers import EdgeList, aggregate_with_attention
from ld2bench.settings import Depth


class Config(networks.ResidualConfig):
    layers: Depth = 2
    heads: Depth = 4


class GATSepConv(nn.Module):
    def __init__(self, in_width: int, out_width: int, head_count: int) -> None:
        super().__init__()
        self.value_linear = nn.Linear(in_width, out_width)
        self.node_attention = nn.Linear(out_width, head_count)
        self.neighbor_attention = nn.Linear(out_width, head_count, bias=False)
        self.output = nn.Linear(2 * out_width, out_width)

    def forward(self, x: Tensor, edges: EdgeList) -> Tensor:
        values = self.value_linear(x)
        scores = self.node_attention(values), self.neighbor_attention(values)
        messages = aggregate_with_attention(edges, *scores, values)
        return self.output(torch.cat([values, messages], dim=1))


class ResGAT(networks.Residual):
    label = "ResGAT"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + L·m + L·F²",
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        edges = Edges(graph.adjacency.symmetrized(), EdgeList.of)
        return {"x": graph.feature_rows(), "edges": edges}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape, partial(GATSepConv, head_count=config.heads))
