"""ACM-GCN (Luan et al., "Revisiting Heterophily for Graph Neural Networks", NeurIPS 2022).

With P = D̃⁻¹(A + I), a layer has the channels Y_1 = ReLU(P·H·W_1), Y_2 = ReLU((I−P)·H·W_2) and
Y_3 = ReLU(H·W_3). It returns 3·Σ_i a_i·Y_i, with the per-node attention
a = softmax(sigmoid([Y_1·w_1, Y_2·w_2, Y_3·w_3])·M/3). Dropout is applied between layers.

Deviations: the ACMII and "+" extensions are not implemented. The features are dropped at the rate
`input_dropout`. On a multilabel task the last layer has no ReLU, so that logits can be negative.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import DatasetInfo, Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    output_relu: bool = True

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        output_relu = self.output_relu and dataset.task != "multilabel"
        return super().for_dataset(dataset).model_copy(update={"output_relu": output_relu})


class ACMLayer(nn.Module):
    def __init__(self, in_width: int, out_width: int, use_relu: bool) -> None:
        super().__init__()
        self.use_relu = use_relu
        bound = out_width**-0.5
        self.weights = nn.Parameter(torch.empty(3, out_width, in_width).uniform_(-bound, bound))
        self.attention_vectors = nn.Parameter(torch.empty(3, out_width).uniform_(-1, 1))
        self.mixing = nn.Parameter(torch.empty(3, 3).uniform_(-(3**-0.5), 3**-0.5))

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        low_pass_weight, high_pass_weight, identity_weight = self.weights
        # Both filters reuse P·x if x is no wider than their two outputs combined.
        if isinstance(x, Tensor) and x.shape[1] <= 2 * len(low_pass_weight):
            smoothed = operator @ x
            low_pass = functional.linear(smoothed, low_pass_weight)
            high_pass = functional.linear(x - smoothed, high_pass_weight)
        else:
            high_pass = operator.polynomial(functional.linear(x, high_pass_weight), (1, -1))
            low_pass = operator @ functional.linear(x, low_pass_weight)
        channels = [low_pass, high_pass, functional.linear(x, identity_weight)]
        del low_pass, high_pass  # frees the pre-activations once ReLU has run
        if self.use_relu:
            channels = [channel.relu() for channel in channels]
        scores = torch.stack(list(map(torch.matmul, channels, self.attention_vectors)))
        attention = 3 * (self.mixing.T / 3 @ scores.sigmoid()).softmax(dim=0)[:, :, None]
        output = attention[0] * channels[0]
        return output.addcmul_(attention[1], channels[1]).addcmul_(attention[2], channels[2])


class ACM(Model):
    label = "ACM"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "hidden": [64, 256],
        "dropout": [0.0, 0.3, 0.5, 0.7],
        "input_dropout": [0.0, 0.3, 0.5, 0.7],
        "output_relu": [True, False],
        "lr": (2e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        operator = Edges(graph.adjacency, lambda subgraph: subgraph.normalized(1, 0, loops=True))
        return {"x": graph.feature_rows(), "operator": operator}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1)]
        self.layers = nn.ModuleList(
            ACMLayer(in_width, out_width, use_relu=True) for in_width, out_width in pairwise(widths)
        )
        self.output = ACMLayer(widths[-1], shape.classes, config.output_relu)
        self.dropout = nn.Dropout(config.dropout)
        self.input_dropout = nn.Dropout(config.input_dropout)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        x = self.input_dropout(x)
        for layer in self.layers:
            x = self.dropout(layer(x, operator))  # non-negative, so no further ReLU is needed
        return self.output(x, operator)
