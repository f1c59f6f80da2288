"""Graph layers in plain torch, on int32 CSR with a stored transpose.

PyG transposes a CSR tensor in every backward pass, which takes most of its step.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn import functional

from .measuring import time_call
from .peer_models import Propagation
from .peer_operators import build_torch_products


class _FastestProduct:
    """Multiplies by `matrix` with the torch kernel that was fastest on the first x of a width."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self._products = list(build_torch_products(matrix).values())
        self._product_by_width: dict[int, Callable] = {}

    def __call__(self, x: Tensor) -> Tensor:
        x, width = x.contiguous(), x.shape[1]
        if width not in self._product_by_width:
            self._product_by_width[width] = min(
                self._products,
                key=lambda product: min(time_call(partial(product, x))[1] for _ in range(2)),
            )
        return self._product_by_width[width](x)


class StoredTransposeOperator:
    """A differentiable `operator @ x`."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.multiply = _FastestProduct(matrix)
        self.multiply_transposed = _FastestProduct(matrix.T.tocsr())

    def __matmul__(self, x: Tensor) -> Tensor:
        return _ProductFunction.apply(x, self)


class _ProductFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: StoredTransposeOperator) -> Tensor:
        ctx.operator = operator
        return operator.multiply(x.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.multiply_transposed(grad), None


class _Propagation(nn.Module):
    def forward(self, x: Tensor, operator: StoredTransposeOperator) -> Tensor:
        return operator @ x


class _GCNConv(nn.Module):
    """Propagates the narrower of x and x·W, as the built-in layer does."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = copy.deepcopy(weight), copy.deepcopy(bias)

    def forward(self, x: Tensor, operator: StoredTransposeOperator) -> Tensor:
        if x.shape[1] <= len(self.weight):
            return functional.linear(operator @ x, self.weight, self.bias)
        return operator @ functional.linear(x, self.weight) + self.bias


class _GCN2Conv(nn.Module):
    def __init__(self, conv: pyg.GCN2Conv) -> None:
        super().__init__()
        self.weight, self.alpha, self.beta = conv.weight1, conv.alpha, conv.beta

    def forward(self, x: Tensor, initial: Tensor, operator: StoredTransposeOperator) -> Tensor:
        mixed = torch.lerp(operator @ x, initial, self.alpha)
        return torch.addmm(mixed, mixed, self.weight, beta=1 - self.beta, alpha=self.beta)


def replace_pyg_layers(module: nn.Module) -> nn.Module:
    """Modify a model of `peer_models` to take a `StoredTransposeOperator` as its graph."""
    match module:
        case pyg.GCNConv():
            return _GCNConv(module.lin.weight, module.bias)
        case pyg.GCN2Conv():
            return _GCN2Conv(module)
        case Propagation():
            return _Propagation()
    for name, child in list(module.named_children()):
        setattr(module, name, replace_pyg_layers(child))
    return module


class ResGCN(nn.Module):
    """ResGCN with plain blocks and BatchNorm, with weights copied from an untrained model."""

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        blocks = model.blocks
        self.convs = nn.ModuleList(_GCNConv(block.conv.weight, block.conv.bias) for block in blocks)
        self.linears = nn.ModuleList(copy.deepcopy(block.linear) for block in blocks)
        self.norms = nn.ModuleList(nn.BatchNorm1d(config.hidden) for _ in blocks)
        self.dropout = nn.Dropout(config.dropout)
        self.output = copy.deepcopy(model.output)

    def forward(self, x: Tensor, operator: StoredTransposeOperator) -> Tensor:
        for conv, linear, norm in zip(self.convs, self.linears, self.norms, strict=True):
            x = self.dropout(norm(conv(x, operator) + linear(x)).relu_())
        return self.output(x)
