"""The cross-entropy of training and validation."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor | None) -> Tensor:
    """Return the mean loss of the nodes, each times the weight of its class.

    `class_weights` is a result of `compute_class_weights`. The mean is not divided by the weights
    of the batch, which would undo them in a batch that holds one class.
    """
    if labels.ndim == 2:
        weights = None
        if class_weights is not None:
            weights = torch.where(labels > 0, class_weights[1], class_weights[0])
        return functional.binary_cross_entropy_with_logits(logits, labels.float(), weights)
    if not logits.is_cuda:
        # In the layout (1, classes, nodes), the softmax is vectorized over the nodes.
        logits, labels = logits.T.contiguous()[None], labels[None]
    # On a GPU, the built-in reduction runs in a single thread block.
    return functional.cross_entropy(logits, labels, class_weights, reduction="none").mean()
