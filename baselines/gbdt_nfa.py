"""Gradient-boosted trees with neighborhood feature aggregation (Bazhenov et al., "GraphLand:
Evaluating Graph Machine Learning Models on Diverse Industrial Data", NeurIPS 2025).

Z = b + Σ_t f_t(X ‖ mean(X) ‖ max(X) ‖ min(X)), as in `gbdt`. The aggregates are over a node's
neighbors in the symmetrized graph, and ignore missing values. A column of zeros and ones gets only
its mean.

Deviations: a tree is fitted to at most `max_rows` training rows. With sparse features, a node
without neighbors gets zeros instead of NaN.
"""

from ld2bench import Graph, Rows, trees


class Config(trees.TreeConfig):
    pass


class GBDTWithAggregation(trees.TreeModel):
    Config = Config
    label = "GBDT-NFA"
    family = "trees"
    complexity = {"precompute": "m·F", "train": "I·c·n·F", "infer": "I·c·n", "memory": "n·F + n·c"}
    uses_labels = False
    requires = {"lightgbm": "lightgbm"}

    @staticmethod
    def precompute(graph: Graph, config: trees.TreeConfig) -> dict[str, Rows]:
        return {"x": trees.build_aggregate_table(graph)}
