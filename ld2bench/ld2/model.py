"""LD² (Liao, Luo, Li and Shi, NeurIPS 2023).

Z = MLP(ReLU(P_1·W_1 ‖ … ‖ P_c·W_c)), where the P_i are standardized embedding channels.

Deviations: products are exact unless `push_threshold` is set. Inductive tasks omit the spectral
channels, because the eigenbases of two graphs do not align. If many columns are rare indicators,
they are not standardized in the identity and high-pass channels.
"""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Graph, InputError, Model, Rows, Shape, settings
from ld2bench.layers import MLP
from ld2bench.ld2.channels import EmbeddingConfig, is_spectral
from ld2bench.ld2.inputs import compute_inputs, should_factor_channels
from ld2bench.records import DatasetInfo
from ld2bench.settings import Depth, Dropout, NonNegative, Positive, Width


class Config(EmbeddingConfig, settings.Config):
    """The embedding, network and training settings of LD²."""

    # One step in each epoch needs a higher learning rate, and more epochs before halving.
    full_batch_defaults = {"lr": 0.005, "halve_lr_after": 25}

    hidden: Width = 256
    layers: Depth = 3
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    lr: Positive = 0.002
    weight_decay: NonNegative = 1e-4
    optimizer: settings.Optimizer = "adam"
    halve_lr_after: settings.Epochs = 6
    factored: bool | Literal["auto"] = "auto"  # store sparse features, not their dense filters

    @model_validator(mode="after")
    def _validate_factored(self) -> Self:
        if self.factored is True and (self.input_dropout or self.push_threshold):
            raise ValueError(
                "factored must be auto or false unless input_dropout and push_threshold are 0; "
                "got true."
            )
        return self

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Resolve `factored`, and remove the spectral channels if `dataset` is inductive."""
        config = super().for_dataset(dataset)
        if self.factored == "auto":
            assert isinstance(config.batch_size, int)
            is_possible = not (self.input_dropout or self.push_threshold)
            factored = is_possible and should_factor_channels(self, dataset, config.batch_size)
            config = config.model_copy(update={"factored": factored})
        if not dataset.inductive:
            return config
        feature_channels = tuple(name for name in self.channels if not is_spectral(name))
        if not feature_channels:
            raise InputError(
                "channels must include a non-spectral channel on an inductive dataset; "
                f"got {','.join(self.channels)}"
            )
        return config.model_copy(update={"channels": feature_channels})


class LD2(Model):
    """One linear map per embedding channel, followed by an MLP on their concatenation."""

    label = "LD²"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·L·n·F²",
        "infer": "L·n·F²",
        "memory": "L·b·F + L·F²",
    }
    search = {
        "channels": [
            "spectral,identity,two_hop,high_pass",
            "identity,two_hop,high_pass",
            "spectral,two_hop",
            "spectral",
            "identity",
            "identity,two_hop",
            "identity,low_pass",
            "identity,two_hop,high_pass,low_pass_no_loops",
            "spectral,identity,low_pass_no_loops",
            "spectral_1hop,identity,low_pass,low_pass_no_loops",
            "low_pass",
        ],
        "hops": [1, 2, 4, 8],
        "norm": [0.0, 0.5, 1.0],
        "rank": [128, 512],
        "lr": (1e-3, 1e-2),
        "weight_decay": (1e-5, 1e-2),
        "dropout": [0.2, 0.5, 0.7],
        "input_dropout": [0.0, 0.3, 0.6],
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        return compute_inputs(graph, config, factored=config.factored is True)

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        # With layers == 1, the linear maps output logits, which forward() sums.
        width = config.hidden if config.layers > 1 else shape.classes
        self.input_dropout = nn.Dropout(config.input_dropout)
        self.maps = nn.ModuleDict(
            {name: nn.Linear(input_width, width) for name, input_width in shape.widths.items()}
        )
        self.head = None
        if config.layers > 1:
            total_width = width * len(self.maps)
            self.head = MLP(total_width, width, shape.classes, config.layers - 1, config.dropout)

    def forward(self, **channels: Tensor) -> Tensor:
        projections = (self.maps[name](self.input_dropout(rows)) for name, rows in channels.items())
        if self.head is None:
            return torch.stack(list(projections)).sum(dim=0)
        # The head's first layer is applied per channel, because the concatenated projections and
        # their gradient would dominate the memory of a large batch.
        first_layer, *remaining_layers = self.head
        assert isinstance(first_layer, nn.Linear)
        weights = first_layer.weight.chunk(len(self.maps), dim=1)
        hidden = functional.linear(next(projections).relu_(), weights[0], first_layer.bias)
        for projection, weight in zip(projections, weights[1:], strict=True):
            hidden = hidden + functional.linear(projection.relu_(), weight)
        for layer in remaining_layers:
            hidden = layer(hidden)
        return hidden
