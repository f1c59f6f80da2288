"""A model that reads the graph once and then trains on rows alone. Try it with:

ld2bench run --dataset synth-hetero --model examples/decoupled_model.py --model ld2
"""

import torch

from ld2bench import Model, settings
from ld2bench.layers import MLP, mean_operator


class Config(settings.Config):
    hops: settings.Depth = 2
    hidden: settings.Width = 128
    layers: settings.Depth = 2
    dropout: settings.Dropout = 0.5


class NeighbourMeans(Model):
    """An MLP of a node's features beside their means one, two, ... steps away."""

    label = "Neighbour means"
    search = {"hops": [1, 2, 3], "lr": (1e-3, 5e-2)}

    @staticmethod
    def precompute(graph, config):
        means = graph.powers(mean_operator(graph.adjacency), config.hops)
        rows = [graph.feature_rows(), *means]
        return {f"hop_{hop}": hop_rows.standardized() for hop, hop_rows in enumerate(rows)}

    def __init__(self, config: Config, shape):
        super().__init__(config, shape)
        width = sum(shape.widths.values())
        self.mlp = MLP(width, config.hidden, shape.classes, config.layers, config.dropout)

    def forward(self, **hops):
        return self.mlp(torch.cat(list(hops.values()), dim=1))
