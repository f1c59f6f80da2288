"""Gradient-boosted trees on node features, neighborhood aggregates and training labels."""

from ld2bench.trees.label_model import LabelTreeConfig, LabelTreeModel
from ld2bench.trees.model import TreeConfig, TreeModel
from ld2bench.trees.tables import build_aggregate_table

__all__ = [
    "LabelTreeConfig",
    "LabelTreeModel",
    "TreeConfig",
    "TreeModel",
    "build_aggregate_table",
]
