"""Evaluation of a function together with its gradients."""

import torch


def evaluate_with_gradients(function, *inputs, parameters=()):
    """Return `function(*inputs)`, then its gradients for `inputs` and for `parameters`.

    The upstream gradient is fixed and differs between elements.
    """
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    upstream = torch.linspace(-1, 2, out.numel(), dtype=out.dtype).view(out.shape)
    return out, *torch.autograd.grad((out * upstream).sum(), [*inputs, *parameters])
