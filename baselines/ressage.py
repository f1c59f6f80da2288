"""Residual SAGE (Platonov et al., "A Critical Look at the Evaluation of GNNs under Heterophily:
Are We Really Making Progress?", ICLR 2023), on the symmetrized graph.

conv(H) = Lin(H ‖ mean of H over the neighbors).
H = GELU(drop(Lin(X))); L times H ← H + drop(Lin(GELU(drop(conv(norm(H)))))); Z = Lin(norm(H)).
With `block` = "plain" a layer is drop(ReLU(norm(conv(H) + H·W))), as in Luo et al., "Classic GNNs
are Strong Baselines" (NeurIPS 2024).

Deviations: the default width is smaller and the default learning rate is higher. A binary task
has two logits. A plain block always has the term H·W, which Luo et al. omit on roman-empire and
questions; conv already has a term of that form, so only the optimization differs.
"""

from torch import Tensor, nn

from ld2bench import Edges, Graph, Rows, Shape, SparseMatrix, networks
from ld2bench.layers import GCNConv, mean_operator
from ld2bench.settings import Depth


class Config(networks.ResidualConfig):
    layers: Depth = 3


class SAGEConv(nn.Module):
    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.root_linear = nn.Linear(in_width, out_width, bias=False)
        self.neighbor_conv = GCNConv(in_width, out_width)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        return self.root_linear(x) + self.neighbor_conv(x, operator)


class ResSAGE(networks.Residual):
    label = "ResSAGE"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        edges = Edges(graph.adjacency.symmetrized(), mean_operator)
        return {"x": graph.feature_rows(), "edges": edges}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape, SAGEConv)
