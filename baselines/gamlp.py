"""GAMLP (Zhang et al., "Graph Attention Multi-Layer Perceptron", KDD 2022), on the symmetrized
graph.

T_k = MLP_k(drop(Mᵏ·X)) for k = 0, …, K and the neighbor mean M. Hop k has the score
s_k = σ(Lin(R ‖ T_k)). With `attention` = "jk", R = drop(PReLU(Net(T_0 ‖ … ‖ T_K))). With
"recursive", R is the sum of the earlier T weighted by the softmax of their scores, or else T_0.
U = Σ drop(softmax(s))_k·T_k; with `residual`, U ← drop(PReLU(U + Lin(drop(X)))). Z = Net(U). Net
has `layers` linear maps with BatchNorm and PReLU, and mixes its first state into the later ones.

Deviations: the authors' branch of propagated training labels and their self-training (RLU) are
omitted. The default network is smaller, and the default learning rate is higher.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.layers import BatchNorm, mean_operator
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.Config):
    hops: Depth = 5
    attention: Literal["jk", "recursive"] = "jk"
    activation: Literal["relu", "leaky_relu", "sigmoid"] = "relu"
    hidden: Width = 64
    layers: Depth = 3
    alpha: Fraction = 0.5
    residual: bool = False
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    attention_dropout: Dropout = 0.5
    lr: Positive = 0.005
    weight_decay: NonNegative = 0.0
    optimizer: settings.Optimizer = "adam"


def build_activation(config: Config) -> nn.Module:
    return nn.Sequential(nn.PReLU(), nn.Dropout(config.dropout))


class InitialResidualNet(nn.Module):
    def __init__(self, config: Config, in_width: int, out_width: int) -> None:
        super().__init__()
        hidden_widths = [config.hidden] * (config.layers - 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, outputs, bias=False), BatchNorm(outputs))
            for inputs, outputs in zip(
                [in_width, *hidden_widths], [*hidden_widths, out_width], strict=True
            )
        )
        self.activation = build_activation(config) if hidden_widths else nn.Identity()
        self.alpha = config.alpha

    def forward(self, x: Tensor) -> Tensor:
        *hidden_blocks, output_block = self.blocks
        if hidden_blocks:
            initial = hidden_blocks[0](x)
            x = initial = initial + x if initial.shape == x.shape else initial
        for block in hidden_blocks[1:]:
            x = self.activation(x)
            x = block(x.lerp(initial.to(x.dtype), self.alpha)) + x
        return output_block(self.activation(x))


class GAMLP(Model):
    label = "GAMLP"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·(K + L)·n·F²",
        "infer": "(K + L)·n·F²",
        "memory": "(K + L)·(b·F + F²)",
    }
    search = {
        "hops": [2, 3, 5, 10],
        "attention": ["jk", "recursive"],
        "hidden": [64, 128, 256],
        "layers": [2, 4],
        "residual": [False, True],
        "dropout": [0.1, 0.3, 0.5, 0.7],
        "attention_dropout": [0.0, 0.2, 0.5],
        "lr": (5e-4, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        powers = graph.powers(mean_operator(graph.adjacency.symmetrized()), config.hops)
        return {f"x_{hop}": rows for hop, rows in enumerate([graph.feature_rows(), *powers])}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width = config.hidden
        self.input_dropout = nn.Dropout(config.input_dropout)
        self.encoders = nn.ModuleList(
            nn.Sequential(
                nn.Linear(shape.features, width), build_activation(config), nn.Linear(width, width)
            )
            for _ in range(config.hops + 1)
        )
        self.reference = None
        if config.attention == "jk":
            net = InitialResidualNet(config, (config.hops + 1) * width, width)
            self.reference = nn.Sequential(net, build_activation(config))
        self.attention = nn.Linear(2 * width, 1)
        activations = {"relu": nn.ReLU(), "leaky_relu": nn.LeakyReLU(0.2), "sigmoid": nn.Sigmoid()}
        self.score_activation = activations[config.activation]
        self.attention_dropout = nn.Dropout(config.attention_dropout)
        self.residual_linear = nn.Linear(shape.features, width) if config.residual else None
        self.residual_activation = build_activation(config) if config.residual else nn.Identity()
        self.output = InitialResidualNet(config, width, shape.classes)

    def compute_scores(self, tokens: Tensor) -> Tensor:
        """Return the scores (nodes, hops + 1) of `tokens` (nodes, hops + 1, width)."""
        weights = self.attention.weight.view(2, -1)
        as_reference, as_token = functional.linear(tokens, weights).unbind(dim=2)
        as_token = as_token + self.attention.bias
        if self.reference is not None:
            reference = functional.linear(self.reference(tokens.flatten(1)), weights[:1])
            return self.score_activation(reference + as_token)
        # The score is linear in R, so the recursion needs only the projections of the tokens.
        scores = self.score_activation(as_reference[:, :1] + as_token[:, :1])
        for hop in range(1, tokens.shape[1]):
            reference = (scores.softmax(dim=1) * as_reference[:, :hop]).sum(dim=1)
            score = self.score_activation(reference + as_token[:, hop])
            scores = torch.cat([scores, score[:, None]], dim=1)
        return scores

    def forward(self, **inputs: Tensor) -> Tensor:
        powers = [self.input_dropout(inputs[f"x_{hop}"]) for hop in range(len(inputs))]
        tokens = torch.stack([mlp(x) for mlp, x in zip(self.encoders, powers, strict=True)], dim=1)
        weights = self.attention_dropout(self.compute_scores(tokens).softmax(dim=1))
        state = (weights[:, :, None] * tokens).sum(dim=1)
        if self.residual_linear is not None:
            state = state + self.residual_linear(powers[0])
        return self.output(self.residual_activation(state))
