"""Correct & Smooth, from Huang et al., "Combining Label Propagation and Simple Models Out-performs
Graph Neural Networks" (ICLR 2021), with the `hops` of Lim et al. (NeurIPS 2021).

P holds the probabilities of an MLP, and Y the one-hot training labels. On the symmetrized graph,
spread(E, α, T, f) repeats R ← f(α·Tᵏ·R + (1 − α)·E) from R = E, where k is `hops`.

Correct: E = Y − P on the training nodes, and 0 elsewhere. With `autoscale`, f clamps to ±1 and each
row of R is scaled to the mean L1 norm of E's training rows. Without it, f resets the training rows
to E, and R is multiplied by `scale`.
Smooth: spread P + R, with Y in its training rows, and an f that clamps to [0, 1].

Deviations: the MLP trains on minibatches. An α that is "auto" is chosen on the validation nodes,
first that of the correction. Each row of the result is normalized to probabilities.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ld2bench import Estimator, Graph, Model, NodeSet, Shape, Training, layers, settings
from ld2bench.settings import Depth, Dropout, Fraction, Positive, Width

from .label_propagation import encode_labels, normalize_scores

ALPHAS = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9)  # 0 omits the step
EXPONENTS = {"symmetric": (0.5, 0.5), "row": (1.0, 0.0), "column": (0.0, 1.0)}
MAX_ROW_SCALE = 1000
PREDICTION_BATCH_SIZE = 16_384

Norm = Literal["symmetric", "row", "column"]


class Config(settings.Config):
    hidden: Width = 256
    layers: Depth = 2
    dropout: Dropout = 0.5
    hops: Depth = 1
    iterations: Depth = 50
    autoscale: bool = True
    scale: Positive = 1.0
    correct_alpha: Fraction | Literal["auto"] = "auto"
    correct_norm: Norm = "symmetric"
    smooth_alpha: Fraction | Literal["auto"] = "auto"
    smooth_norm: Norm = "symmetric"


class BasePredictor(Model):
    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = layers.MLP(
            shape.features, config.hidden, shape.classes, config.layers, config.dropout
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)


class CorrectAndSmooth(Estimator):
    label = "C&S"
    family = "features, then labels"
    complexity = {"train": "I·L·n·F² + L·m·c", "infer": "L·n·F² + L·m·c", "memory": "m + n·c"}
    search = {
        "hidden": [64, 128, 256],
        "layers": [2, 3],
        "dropout": [0.2, 0.5, 0.7],
        "hops": [1, 2],
        "autoscale": [True, False],
        "scale": (0.1, 10.0),
        "correct_norm": ["symmetric", "row", "column"],
        "smooth_norm": ["symmetric", "row", "column"],
    }
    uses_labels = True

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Any]:
        adjacency = graph.adjacency.symmetrized()
        return {
            "x": graph.feature_rows(),
            "correct": adjacency.normalized(*EXPONENTS[config.correct_norm]),
            "smooth": adjacency.normalized(*EXPONENTS[config.smooth_norm]),
            "device": graph.workspace.device,
        }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.network = BasePredictor(config, shape)
        self.alphas = torch.nn.Buffer(torch.zeros(2, dtype=torch.float64))

    def fit(self, training: Training) -> None:
        training.fit_network(self.network, self.config, ["x"])
        node_set = training.validation

        def select_alpha(setting: Any, compute_scores: Callable[[float], Tensor]) -> float:
            if setting != "auto":
                return setting
            logits = (self.compute_logits(node_set, compute_scores(alpha)) for alpha in ALPHAS)
            return ALPHAS[training.select_best(logits)]

        base = self.predict_base(node_set)
        correct_alpha = select_alpha(
            self.config.correct_alpha, lambda alpha: self.correct(node_set, base, alpha)
        )
        corrected = self.correct(node_set, base, correct_alpha)
        smooth_alpha = select_alpha(
            self.config.smooth_alpha, lambda alpha: self.smooth(node_set, corrected, alpha)
        )
        self.alphas.copy_(self.alphas.new_tensor([correct_alpha, smooth_alpha]))

    def predict(self, node_set: NodeSet) -> np.ndarray:
        correct_alpha, smooth_alpha = self.alphas.tolist()
        corrected = self.correct(node_set, self.predict_base(node_set), correct_alpha)
        return self.compute_logits(node_set, self.smooth(node_set, corrected, smooth_alpha))

    @torch.no_grad()
    def predict_base(self, node_set: NodeSet) -> Tensor:
        """Return P for every node of the graph, in the columns of `encode_labels`."""
        nodes, batches = np.arange(node_set.graph_node_count), []
        for start in range(0, len(nodes), PREDICTION_BATCH_SIZE):
            x = node_set.inputs["x"].take(nodes[start : start + PREDICTION_BATCH_SIZE])
            batches.append(self.network(x.to(self.alphas.device)).to(node_set.inputs["device"]))
        logits = torch.cat(batches)
        if self.shape.multilabel:
            return torch.cat([logits, -logits], 1).sigmoid()
        return logits.softmax(1)

    def correct(self, node_set: NodeSet, base: Tensor, alpha: float) -> Tensor:
        training_nodes, targets = self.encode_training_labels(node_set)
        residuals = targets - base[training_nodes]
        errors = torch.zeros_like(base).index_copy_(0, training_nodes, residuals)

        def project(values: Tensor) -> Tensor:
            if self.config.autoscale:
                return values.clamp_(-1, 1)
            return values.index_copy_(0, training_nodes, residuals)

        errors = self.spread(node_set.inputs["correct"], errors, alpha, project)
        if not self.config.autoscale:
            return base + self.config.scale * errors
        row_scale = residuals.abs().sum(1).mean() / errors.abs().sum(1, keepdim=True)
        return base + torch.where(row_scale <= MAX_ROW_SCALE, row_scale, 1) * errors

    def smooth(self, node_set: NodeSet, corrected: Tensor, alpha: float) -> Tensor:
        start = corrected.index_copy(0, *self.encode_training_labels(node_set))
        return self.spread(node_set.inputs["smooth"], start, alpha, lambda z: z.clamp_(0, 1))

    def spread(
        self, operator: Any, start: Tensor, alpha: float, project: Callable[[Tensor], Tensor]
    ) -> Tensor:
        if alpha == 0:
            return project(start)
        values, restart = start, (1 - alpha) * start
        for _ in range(self.config.iterations):
            for _ in range(self.config.hops):
                values = operator @ values
            values = project(torch.add(restart, values, alpha=alpha, out=values))
        return values

    def encode_training_labels(self, node_set: NodeSet) -> tuple[Tensor, Tensor]:
        device = node_set.inputs["device"]
        targets = encode_labels(node_set.training_labels, self.shape.classes)
        return torch.from_numpy(node_set.training_nodes).to(device), targets.to(device)

    def compute_logits(self, node_set: NodeSet, scores: Tensor) -> np.ndarray:
        rows = scores[node_set.nodes].clamp(0, 1)
        uniform_prior = rows.new_ones(rows.shape[1])
        return self.convert_to_logits(normalize_scores(rows, uniform_prior, self.shape.multilabel))
