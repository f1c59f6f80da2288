"""Gradient-boosted trees on the node features alone (Ke et al., "LightGBM: A Highly Efficient
Gradient Boosting Decision Tree", NeurIPS 2017). It uses no edge.

Z = b + Σ_t f_t(X), where b holds the log-frequencies of the classes and each tree f_t is fitted to
the derivatives of the cross-entropy. The validation score selects the number of trees.

Deviations: a tree is fitted to at most `max_rows` training rows.
"""

from ld2bench import trees


class Config(trees.TreeConfig):
    pass


class GBDT(trees.TreeModel):
    Config = Config
    label = "GBDT"
    family = "trees"
    complexity = {"train": "I·c·n·F", "infer": "I·c·n", "memory": "n·F + n·c"}
    uses_labels = False
    requires = {"lightgbm": "lightgbm"}
