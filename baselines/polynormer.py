"""Polynormer-r (Deng et al., "Polynormer: Polynomial-Expressive Graph Transformer in Linear Time",
ICLR 2024), on the symmetrized graph with self-loops.

H = drop(Lin(drop(X))). A local layer is U = drop(ReLU(GAT(H) + Lin(H))), then
H ← (1 − β)·LN(ReLU(Lin(H))·U) + β·U, with elementwise products; S sums the outputs of all local
layers. From H = LN(S), a global layer is H ← drop(ReLU(Lin(LN(O)·(Lin(H) + β)))), where each head
has O = K·(Kᵀ·V) / (K·Kᵀ·1), K = sigmoid(Lin(H)) and V = Lin(H). The first `local_epochs` epochs
fit Z = Lin(S). The rest of `epochs` start from the best of those, and fit Z = Lin(H).

`hidden` is the width of all heads together. β is learned from `beta`, or is the sigmoid of a
learned vector. `large_graph` selects the authors' form for pokec: GCN and BatchNorm in place of
GAT, and a constant β.

Deviations: the default network is smaller, and the default learning rate is higher. Early stopping
also ends the local stage. A binary task has two logits. The large-graph form keeps the input map.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import (
    EdgeList,
    GCNConv,
    NormActivation,
    aggregate_with_attention,
    gcn_operator,
)
from ld2bench.networks import AttentionConfig
from ld2bench.settings import Count, Depth, Dropout, Epochs, Fraction, NonNegative, Positive


class Config(AttentionConfig, settings.MessagePassingConfig):
    heads: Depth = 2
    layers: Depth = 4
    global_layers: Epochs = 1
    local_epochs: Count = 100
    beta: Fraction | Literal["sigmoid"] = "sigmoid"
    pre_norm: bool = False
    large_graph: bool = False
    input_dropout: Dropout = 0.0
    dropout: Dropout = 0.3
    global_dropout: Dropout = 0.3
    lr: Positive = 0.003
    weight_decay: NonNegative = 0.0
    optimizer: settings.Optimizer = "adam"


class Beta(nn.Module):
    def __init__(self, config: Config, layer_count: int) -> None:
        super().__init__()
        self.use_sigmoid = config.beta == "sigmoid"
        if config.beta == "sigmoid":  # Xavier initialization of a row of (layer_count, hidden)
            values = torch.randn(config.hidden) * (2 / (layer_count + config.hidden)) ** 0.5
        else:
            values = torch.full([config.hidden], config.beta)
        self.values = nn.Buffer(values) if config.large_graph else nn.Parameter(values)

    def forward(self) -> Tensor:
        return self.values.sigmoid() if self.use_sigmoid else self.values


class GATConv(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        vectors = [torch.empty(head_count, width // head_count) for _ in ("node", "neighbor")]
        self.attention = nn.Parameter(torch.stack([*map(nn.init.xavier_uniform_, vectors)]))

    def forward(self, x: Tensor, edges: EdgeList) -> Tensor:
        # Composing the attention vectors with the weight gives all scores in one narrow product.
        head_weights = self.weight.view(*self.attention.shape[1:], -1)
        score_weight = (self.attention[..., None] * head_weights).sum(dim=2).flatten(0, 1)
        node_scores, neighbor_scores = functional.linear(x, score_weight).chunk(2, dim=1)
        values = functional.linear(x, self.weight)
        return aggregate_with_attention(edges, node_scores, neighbor_scores, values, loops=True)


class LocalLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.hidden
        self.pre_norm = nn.LayerNorm(width) if config.pre_norm else nn.Identity()
        self.gate, self.root_linear = nn.Linear(width, width), nn.Linear(width, width)
        self.conv = GCNConv(width, width) if config.large_graph else GATConv(width, config.heads)
        self.activation = (
            NormActivation(width, config.dropout)
            if config.large_graph
            else nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(config.dropout))
        )
        self.norm = nn.LayerNorm(width)
        self.beta = Beta(config, config.layers)

    def forward(self, x: Tensor, edges: EdgeList | SparseMatrix) -> Tensor:
        x, beta = self.pre_norm(x), self.beta()
        update = self.activation(self.root_linear(x).add_(self.conv(x, edges)))
        # The factor 1 − β is applied to the affine parameters, which saves a pass over the nodes.
        weight, bias = (1 - beta) * self.norm.weight, (1 - beta) * self.norm.bias
        product = functional.layer_norm(self.gate(x).relu_() * update, beta.shape, weight, bias)
        return product.addcmul(beta, update)


class GlobalLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.hidden
        self.gate, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.LayerNorm(width)
        self.beta = Beta(config, config.global_layers)
        self.head_count = config.heads

    def forward(self, x: Tensor) -> Tensor:
        keys = self.key(x).sigmoid_().view(len(x), self.head_count, -1)
        summary = torch.einsum("nhk,nhv->hkv", keys, self.value(x).view_as(keys))
        numerator = functional.linear(keys.flatten(1), torch.block_diag(*summary.mT))
        denominator = (keys * keys.sum(dim=0)).sum(dim=2, keepdim=True)
        attended = (numerator.view_as(keys) / denominator).flatten(1)
        return self.norm(attended) * (self.gate(x) + self.beta())


class Polynormer(Model):
    label = "Polynormer"
    family = "graph transformer"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + L·m + L·F²",
    }
    search = {
        "hidden": [32, 64, 128],
        "heads": [1, 2, 4],
        "layers": [3, 5, 7, 10],
        "global_layers": [1, 2, 3],
        "beta": ["sigmoid", 0.1, 0.5],
        "pre_norm": [False, True],
        "input_dropout": [0.0, 0.2],
        "dropout": [0.2, 0.3, 0.5],
        "lr": (3e-4, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        prepare = gcn_operator if config.large_graph else EdgeList.of
        return {"x": graph.feature_rows(), "edges": Edges(graph.adjacency.symmetrized(), prepare)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width = config.hidden
        self.input = nn.Sequential(
            nn.Dropout(config.input_dropout),
            nn.Linear(shape.features, width),
            nn.Dropout(config.dropout),
        )
        self.local_layers = nn.ModuleList(LocalLayer(config) for _ in range(config.layers))
        self.local_output = nn.Linear(width, shape.classes)
        if config.global_layers:
            self.stage_epochs = (config.local_epochs,)
            self.norm = nn.LayerNorm(width)
            self.global_layers = nn.ModuleList(
                GlobalLayer(config) for _ in range(config.global_layers)
            )
            self.global_projection = nn.Sequential(
                nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(config.global_dropout)
            )
            self.global_output = nn.Linear(width, shape.classes)
        self.stage = nn.Buffer(torch.tensor(0))
        self.is_global = False  # a copy on the host: reading `stage` would synchronize a GPU
        self.register_load_state_dict_post_hook(lambda self, _: self.start_stage(int(self.stage)))

    def start_stage(self, stage: int) -> None:
        self.stage.fill_(stage)
        self.is_global = stage > 0

    def forward(self, x: Tensor, edges: EdgeList | SparseMatrix) -> Tensor:
        x, total = self.input(x), None
        for layer in self.local_layers:
            x = layer(x, edges)
            total = x if total is None else total + x
        if not self.is_global:
            return self.local_output(total)
        x = self.norm(total)
        for layer in self.global_layers:
            x = self.global_projection(layer(x))
        return self.global_output(x)
