"""LD²: fixed embeddings of the graph, computed once, and an MLP on their rows."""

from ld2bench.ld2.channels import CHANNELS
from ld2bench.ld2.embedding import embed

__all__ = ["CHANNELS", "embed"]
