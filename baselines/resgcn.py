"""Residual GCN (Platonov et al., "A Critical Look at the Evaluation of GNNs under Heterophily:
Are We Really Making Progress?", ICLR 2023), on the symmetrized graph.

conv(H) = Lin(Â·H).
H = GELU(drop(Lin(X))); L times H ← H + drop(Lin(GELU(drop(conv(norm(H)))))); Z = Lin(norm(H)).
With `block` = "plain" a layer is drop(ReLU(norm(conv(H) + H·W))), as in Luo et al., "Classic GNNs
are Strong Baselines" (NeurIPS 2024).

Deviations: the default width is smaller and the default learning rate is higher. A binary task
has two logits.
"""

from ld2bench import Edges, Graph, Rows, Shape, networks
from ld2bench.layers import GCNConv, gcn_operator
from ld2bench.settings import Depth


class Config(networks.ResidualConfig):
    layers: Depth = 3


class ResGCN(networks.Residual):
    label = "ResGCN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        edges = Edges(graph.adjacency.symmetrized(), gcn_operator)
        return {"x": graph.feature_rows(), "edges": edges}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape, GCNConv)
