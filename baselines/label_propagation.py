"""Label propagation (Zhou et al., "Learning with Local and Global Consistency", NeurIPS 2003), as
in Lim et al., "Large Scale Learning on Non-Homophilous Graphs" (NeurIPS 2021). It uses no feature.

Y holds the one-hot training labels. From Z = Y, repeat Z ← α·Âᵏ·Z + (1 − α)·Y, where
Â = (D + I)^(-1/2)·(A + I)·(D + I)^(-1/2) on the symmetrized graph and k is `hops`. `alpha = "auto"`
chooses α on the validation nodes. A multilabel task has two columns for each label.

Deviations: each row of Z is normalized to probabilities, and a node that no label reaches gets the
class frequencies of the training nodes. With `normalize = false`, Z holds the logits, as for Lim et
al.; ROC-AUC then ranks by the difference of two scores instead of their ratio.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ld2bench import Estimator, Graph, NodeSet, Shape, Training, settings
from ld2bench.settings import ClassWeight, Depth, FeatureScaling, Fraction

ALPHAS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


class Config(settings.BaseConfig):
    features: FeatureScaling = "raw"
    class_weight: ClassWeight = "none"
    hops: Depth = 1
    alpha: Fraction | Literal["auto"] = "auto"
    iterations: Depth = 50
    normalize: bool = True


class LabelPropagation(Estimator):
    label = "Label propagation"
    family = "labels only"
    complexity = {"train": "L·m·c", "infer": "L·m·c", "memory": "m + n·c"}
    search = {"hops": [1, 2], "normalize": [True, False]}
    uses_labels = True

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Any]:
        operator = graph.adjacency.symmetrized().normalized(loops=True)
        return {"operator": operator, "device": graph.workspace.device}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        column_count = 2 * shape.classes if shape.multilabel else shape.classes
        self.alpha = torch.nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.column_weights = torch.nn.Buffer(torch.ones(column_count))
        self.prior = torch.nn.Buffer(torch.ones(column_count))

    def fit(self, training: Training) -> None:
        targets = encode_labels(training.labels, self.shape.classes)
        counts = weighted_counts = targets.sum(0)
        if training.weights is not None:
            weights = torch.from_numpy(training.weights).view(len(targets), -1)
            weighted_counts = (targets * weights.repeat(1, len(counts) // weights.shape[1])).sum(0)
        self.prior.copy_(weighted_counts)
        self.column_weights.copy_(weighted_counts / counts.clamp(min=1))
        alphas = ALPHAS if self.config.alpha == "auto" else [self.config.alpha]
        best_index = 0
        if len(alphas) > 1:
            best_index = training.select_best(self.compute_logits(training.validation, alphas))
        self.alpha.fill_(alphas[best_index])

    def predict(self, node_set: NodeSet) -> Any:
        return self.compute_logits(node_set, [float(self.alpha)])[0]

    def compute_logits(self, node_set: NodeSet, alphas: Sequence[float]) -> list[Any]:
        """Expand the recurrence in powers of Âᵏ, so that all `alphas` share the products."""
        device, iteration_count = node_set.inputs["device"], self.config.iterations
        nodes = torch.from_numpy(node_set.nodes).to(device)
        seeds = encode_labels(node_set.training_labels, self.shape.classes).to(device)
        power = seeds.new_zeros(node_set.graph_node_count, seeds.shape[1])
        power[node_set.training_nodes] = seeds * self.column_weights.to(device)
        totals = [(1 - alpha) * power[nodes].double() for alpha in alphas]
        for iteration in range(1, iteration_count + 1):
            for _ in range(self.config.hops):
                power = node_set.inputs["operator"] @ power
            rows = power[nodes].double()
            for total, alpha in zip(totals, alphas, strict=True):
                restart = 1 - alpha if iteration < iteration_count else 1
                total.add_(rows, alpha=restart * alpha**iteration)
        return [self.convert_scores(total) for total in totals]

    def convert_scores(self, scores: Tensor) -> Any:
        multilabel = self.shape.multilabel
        if self.config.normalize:
            return self.convert_to_logits(normalize_scores(scores, self.prior, multilabel))
        return torch.sub(*scores.chunk(2, dim=1)) if multilabel else scores


def encode_labels(labels: Any, class_count: int) -> Tensor:
    """Return one-hot rows. In a multilabel task, the positive columns precede the negative ones."""
    labels = torch.as_tensor(labels)
    if labels.ndim == 2:
        return torch.cat([labels, 1 - labels], 1).float()
    return torch.zeros(len(labels), class_count).scatter_(1, labels[:, None], 1)


def normalize_scores(scores: Tensor, prior: Tensor, multilabel: bool) -> Tensor:
    """Convert columns of `encode_labels` to probabilities. `prior` replaces all-zero scores."""
    group_shape = (2, len(prior) // 2) if multilabel else (len(prior), 1)
    groups = scores.double().unflatten(1, group_shape)
    groups = torch.where(
        groups.sum(1, keepdim=True) > 0, groups, prior.to(groups).view(group_shape)
    )
    probabilities = groups / groups.sum(1, keepdim=True)
    return probabilities[:, 0] if multilabel else probabilities[:, :, 0]
