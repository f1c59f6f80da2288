"""Gradient-boosted trees on aggregates of the features and of out-of-fold training labels. This
baseline is ld2bench's own, and extends that of Bazhenov et al. (GraphLand, NeurIPS 2025).

Rounds of learned propagation turn the training labels into margins M for all other nodes, from
class compatibilities, regression residuals and cavity messages. Z = b + M + Σ_t f_t(T), where the
table T holds the features, their one-hop and two-hop aggregates, LD²'s spectral channel and the
last round's evidence. A training node's row is built with the labels of its own fold hidden.

Deviations: none. docs/trees.md defines the method.
"""

from ld2bench import trees


class Config(trees.LabelTreeConfig):
    pass


class GBDTWithLabels(trees.LabelTreeModel):
    Config = Config
    label = "GBDT-labels"
    family = "trees"
    complexity = {
        "precompute": "m·F",
        "train": "K·L·m·c + I·c·n·F",
        "infer": "L·m·c + I·c·n",
        "memory": "m + n·F + n·c",
    }
    uses_labels = True
    requires = {"lightgbm": "lightgbm"}
