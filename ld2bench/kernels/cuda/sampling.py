"""Random walks on tensors."""

import torch
from torch import Tensor


def compute_walks(indptr: Tensor, indices: Tensor, roots: Tensor, draws: Tensor) -> Tensor:
    """Return walks of shape (roots, steps + 1), from uniform `draws` of shape (roots, steps)."""
    steps = [roots]
    for draw in draws.T:
        nodes = steps[-1]
        if len(indices):
            starts = indptr[nodes]
            degrees = indptr[1:][nodes] - starts
            entries = (starts + (draw * degrees).long()).clamp_(max=len(indices) - 1)
            nodes = torch.where(degrees > 0, indices[entries], nodes)
        steps.append(nodes)
    return torch.stack(steps, dim=1)
