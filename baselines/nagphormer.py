"""NAGphormer (Chen et al., "NAGphormer: A Tokenized Graph Transformer for Node Classification in
Large Graphs", ICLR 2023), on the symmetrized graph.

X′ = X ‖ U, for the `rank` eigenvectors U of the normalized Laplacian that follow the first. The
tokens of a node are its rows of T_k = Lin(Âᵏ·X′), k = 0, …, K. Pre-norm transformer layers attend
within one node's tokens, and LN follows. Z = Lin(ReLU(Lin(T_0 + Σ a_k·T_k))), where a is the
softmax of Lin(T_0 ‖ T_k) over k = 1, …, K. The learning rate rises linearly for `warmup_steps`
steps, and then falls linearly to `final_lr_factor` times `lr` at step `decay_steps`.

Deviations: U comes from subspace iteration with the relative `tolerance` of LD², and a column is
scaled by √max(1 − λ, 0) for its eigenvalue λ. The readout has no weights for T_0 and no bias, which
cancel in the softmax. The default width is smaller, and the default learning rate is higher. The
default warm-up is shorter in full-batch mode, where an epoch is one step.
"""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ld2bench import Graph, Model, Rows, Shape
from ld2bench.layers import gcn_operator
from ld2bench.networks import AttentionConfig
from ld2bench.settings import Depth, Dropout, Epochs, NonNegative, Positive, Width


class Config(AttentionConfig):
    full_batch_defaults = {"warmup_steps": 50}

    hops: Depth = 7
    rank: Width = 15
    tolerance: Positive = 0.001
    layers: Depth = 1
    dropout: Dropout = 0.1
    attention_dropout: Dropout = 0.1
    lr: Positive = 0.003
    weight_decay: NonNegative = 1e-5
    warmup_steps: Epochs = 400
    decay_steps: Epochs = 1000
    final_lr_factor: Annotated[float, Field(gt=0, le=1)] = 0.1


class EncoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.hidden
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.attention_dropout = nn.Dropout(config.attention_dropout)
        self.projection = nn.Sequential(nn.Linear(width, width), nn.Dropout(config.dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, width),
            nn.Dropout(config.dropout),
        )
        self.head_shape = (config.hops + 1, 3, config.heads, width // config.heads)

    def forward(self, x: Tensor) -> Tensor:
        """Transform `x`, of shape (nodes · tokens, width)."""
        projected = self.query_key_value(self.norm(x)).view(-1, *self.head_shape)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).contiguous()
        # torch's fused attention rejects dropout on a GPU for more than 65,535 nodes.
        weights = (queries @ keys.mT).mul_(keys.shape[-1] ** -0.5).softmax(dim=-1)
        attended = (self.attention_dropout(weights) @ values).transpose(1, 2)
        x = x + self.projection(attended.reshape(x.shape))
        return x + self.feed_forward(x)


class NAGphormer(Model):
    label = "NAGphormer"
    family = "graph transformer"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·L·n·(K·F² + K²·F)",
        "infer": "L·n·(K·F² + K²·F)",
        "memory": "L·(K·b·F + K²·b + F²)",
    }
    search = {
        "hops": [3, 7, 10],
        "hidden": [32, 64, 128],
        "heads": [2, 4, 8],
        "layers": [1, 2, 3],
        "dropout": [0.1, 0.3, 0.5, 0.7],
        "lr": (3e-4, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        adjacency = graph.adjacency.symmetrized()
        eigenvectors = graph.eigenvectors(
            "laplacian", adjacency.normalized(), config.rank + 1, tolerance=config.tolerance
        )
        operator = gcn_operator(adjacency)
        inputs: dict[str, Rows] = {}
        # X and U are separate inputs, so that X is not copied and stays sparse.
        graphs = {"x": graph, "u": replace(graph, features=eigenvectors.values[:, 1:].copy())}
        for name, source in graphs.items():
            powers = [source.feature_rows(), *source.powers(operator, config.hops)]
            inputs |= {f"{name}_{hop}": rows for hop, rows in enumerate(powers)}
        return inputs

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width, inner_width = config.hidden, max(config.hidden // 2, 1)
        self.config = config
        self.feature_linear = nn.Linear(shape.features, width)
        self.eigenvector_linear = nn.Linear(config.rank, width, bias=False)
        self.encoder = nn.Sequential(*(EncoderLayer(config) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(width)
        self.hop_attention = nn.Linear(width, 1, bias=False)
        self.output = nn.Sequential(
            nn.Linear(width, inner_width), nn.ReLU(), nn.Linear(inner_width, shape.classes)
        )
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02 / config.layers**0.5)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def get_lr_factor(self, step: int) -> float:
        config = self.config
        if step <= config.warmup_steps:
            return step / config.warmup_steps
        if step >= config.decay_steps:
            return config.final_lr_factor
        progress = (step - config.warmup_steps) / (config.decay_steps - config.warmup_steps)
        return 1 - progress * (1 - config.final_lr_factor)

    def forward(self, **inputs: Tensor) -> Tensor:
        embeddings = [
            self.feature_linear(inputs[f"x_{hop}"]) + self.eigenvector_linear(inputs[f"u_{hop}"])
            for hop in range(self.config.hops + 1)
        ]
        stacked = torch.stack(embeddings, dim=1)
        tokens = self.norm(self.encoder(stacked.flatten(0, 1))).view_as(stacked)
        weights = self.hop_attention(tokens)[:, 1:].softmax(dim=1)
        weights = nn.functional.pad(weights, (0, 0, 1, 0), value=1.0)
        return self.output((weights * tokens).sum(dim=1))
