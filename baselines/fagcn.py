"""FAGCN (Bo et al., "Beyond Low-frequency Information in Graph Convolutional Networks",
AAAI 2021), on the symmetrized graph.

H_0 = drop(ReLU(Lin(X))). A layer's output at node u is ε·H_0,u + Σ_v drop(w_uv)·H_v, with
w_uv = tanh(g·[H_u ‖ H_v] + b)/√(d_u·d_v). Z = Lin(H_L).

Deviations: the features are dropped only at the rate `input_dropout`, which is 0 by default.
"""

from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, settings
from ld2bench.layers import EdgeList
from ld2bench.settings import Depth, Dropout, NonNegative, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 32
    layers: Depth = 2
    epsilon: NonNegative = 0.3
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    weight_decay: NonNegative = 5e-5
    optimizer: settings.Optimizer = "adam"


class FAGCN(Model):
    label = "FAGCN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·n·F²",
        "infer": "L·m·F + n·F²",
        "memory": "L·n·F + L·m + F²",
    }
    search = {
        "hidden": [32, 64],
        "layers": [1, 2, 4, 8],
        "epsilon": [0.2, 0.4, 0.7, 1.0],
        "dropout": [0.0, 0.2, 0.5],
        "input_dropout": [0.0, 0.5],
        "lr": (3e-3, 1e-1),
        "weight_decay": (1e-8, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        edges = Edges(
            graph.adjacency.symmetrized(), lambda subgraph: EdgeList.of(subgraph.normalized())
        )
        return {"x": graph.feature_rows(), "edges": edges}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.epsilon = config.epsilon
        self.input = nn.Linear(shape.features, config.hidden)
        self.gates = nn.ModuleList(nn.Linear(2 * config.hidden, 1) for _ in range(config.layers))
        self.output = nn.Linear(config.hidden, shape.classes)
        self.dropout = nn.Dropout(config.dropout)
        self.input_dropout = nn.Dropout(config.input_dropout)
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.xavier_normal_(parameter, gain=1.414)

    def forward(self, x: Tensor, edges: EdgeList) -> Tensor:
        x = initial = self.dropout(self.input(self.input_dropout(x)).relu())
        for gate in self.gates:
            # Apply both halves of g per node, so that an edge gathers two scalars, not two vectors.
            node_scores, neighbor_scores = gate.get_parameter("weight").view(2, -1) @ x.T
            weights = (
                edges.sum_of_ends(node_scores + gate.bias, neighbor_scores).tanh() * edges.values
            )
            x = edges.matrix.weighted_sum(self.dropout(weights), x)
            x = x.add_(initial, alpha=self.epsilon)
        return self.output(x)
