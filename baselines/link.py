"""LINK (Zheleva and Getoor, "To Join or Not to Join: The Illusion of Privacy in Social Networks
with Mixed Public and Private User Profiles", WWW 2009), as implemented by Lim et al. (2021).

Z = A·W + b: logistic regression on raw out-edge rows. It does not use the features.

Deviations: a minibatch epoch is a full shuffled pass, not one step on one block of nodes.
"""

from torch import Tensor

from ld2bench import Graph, Model, Rows, Shape, SparseRows, settings
from ld2bench.layers import NodeTable


class Config(settings.Config):
    pass


class LINK(Model):
    label = "LINK"
    family = "adjacency rows"
    complexity = {"train": "I·m·C", "infer": "m·C", "memory": "n·C"}
    unsupported = {"inductive": "it learns one row of weights for each node of the training graph"}
    search = {"lr": (1e-3, 5e-2), "weight_decay": (1e-3, 1.0)}

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        return {"adjacency_rows": Rows(graph.adjacency)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.adjacency_linear = NodeTable(shape.nodes, shape.classes)

    def forward(self, adjacency_rows: SparseRows) -> Tensor:
        return self.adjacency_linear(adjacency_rows)
