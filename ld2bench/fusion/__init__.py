"""Run the message passing of unchanged PyG, DGL and `torch.sparse` code on the sparse kernels."""

from ld2bench.fusion.features import wrap_sparse_features
from ld2bench.fusion.runner import FusionRunner

__all__ = ["FusionRunner", "wrap_sparse_features"]
