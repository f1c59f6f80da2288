"""Compare fused calls with the same calls as written."""

import copy

import torch
from torch import nn

from ld2bench.fusion import FusionRunner
from ld2bench.kernels.cpu.fused import CpuKernelOverrides

NODE_COUNT, EDGE_COUNT, WIDTH = 14, 60, 6


def make_edges(seed=0, source_count=NODE_COUNT, target_count=NODE_COUNT):
    """Return unsorted directed edges with duplicates and self-loops, none to the last node."""
    generator = torch.Generator().manual_seed(seed)
    counts = source_count, target_count - 1
    edges = torch.stack([torch.randint(n, (EDGE_COUNT,), generator=generator) for n in counts])
    edges[:, -3:] = edges[:, :3]
    edges[:, 5] = 2
    return edges


def make_values(*shape, seed=0):
    """Return random values in [0.5, 1.5) that require gradients."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.rand(*shape, generator=generator) + 0.5).requires_grad_()


def _run_step(call, function, arguments, seed, use_autocast):
    torch.manual_seed(seed)
    first_tensor = next(item for item in arguments if isinstance(item, torch.Tensor))
    autocast = torch.autocast(first_tensor.device.type, torch.bfloat16, enabled=use_autocast)
    with autocast, CpuKernelOverrides():
        output = call(function, *arguments)
    parameters = function.parameters() if isinstance(function, nn.Module) else ()
    variables = [item for item in (*arguments, *parameters) if getattr(item, "requires_grad", 0)]
    direction = torch.linspace(-1, 2, output.numel()).view(output.shape).to(output)
    return output, torch.autograd.grad(output, variables, direction, allow_unused=True)


def assert_matches_unfused(function, *arguments, use_autocast=False, fused_arguments=None):
    """Check the output and the gradients of three consecutive steps, and return the runner."""
    runner, fused_function = FusionRunner(), copy.deepcopy(function)
    fused_arguments = fused_arguments or copy.deepcopy(arguments)
    for seed in range(3):
        expected, expected_grads = _run_step(
            lambda function, *args: function(*args), function, arguments, seed, use_autocast
        )
        actual, actual_grads = _run_step(
            runner.run, fused_function, fused_arguments, seed, use_autocast
        )
        assert type(actual) is torch.Tensor
        tolerance = 0.05 if use_autocast else 2e-5
        _assert_close(actual, expected, tolerance * expected.abs().max())
        grad_scale = max(grad.to_dense().abs().max() for grad in expected_grads if grad is not None)
        for actual_grad, expected_grad in zip(actual_grads, expected_grads, strict=True):
            _assert_close(actual_grad, expected_grad, tolerance * grad_scale)
    return runner


def _assert_close(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance.item())
