"""Deferred computations. Every operand is a private copy, so evaluation may happen at any time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ld2bench.fusion.cache import Constant

MAX_DEPTH = 6  # bounds the work that expressions with common operands repeat


@dataclass(eq=False)
class Expression:
    """The value `function(*operands)`. Its subclass tells the rewrite rules what `function` does.

    Attributes:
        function: A function of tensors and scalars.
        operands: Expressions, constants, tensors and scalars.
        shape, dtype, device: Those of the value.
        value: The tensor that the module's code has received, if it has received one.
        value_version: The version of `value` before any edit, or -1 if edits cannot be detected.
    """

    function: Callable[..., Tensor]
    operands: tuple
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    value: Tensor | None = field(default=None, init=False)
    value_version: int = field(default=-1, init=False)

    @property
    def children(self) -> list["Expression"]:
        return [operand for operand in self.operands if isinstance(operand, Expression)]

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @property
    def is_edited(self) -> bool:
        """Whether the module's code may have changed `value` in place."""
        return self.value is not None and self.value._version != self.value_version

    @property
    def is_observed(self) -> bool:
        """Whether the module's code holds an intermediate value whose gradient it could hook."""
        has_observed_value = self.value is not None and self.value.requires_grad
        return has_observed_value or any(child.is_observed for child in self.children)

    def iter_differentiable_tensors(self) -> Iterator[Tensor]:
        """Yield the operands at any depth that require gradients."""
        for operand in self.operands:
            if isinstance(operand, Expression):
                yield from operand.iter_differentiable_tensors()
            elif isinstance(operand, Tensor) and operand.requires_grad:
                yield operand


def evaluate(operand: Any, substitutes: Mapping[int, Tensor] | None = None) -> Any:
    """Return the value of `operand`, with tensors replaced by the `substitutes` for their ids."""
    if isinstance(operand, Constant):
        return operand.tensor
    if not isinstance(operand, Expression):
        return substitutes.get(id(operand), operand) if substitutes else operand
    if operand.value is not None and not operand.is_edited and not substitutes:
        return operand.value
    arguments = [evaluate(item, substitutes) for item in operand.operands]
    with torch.autocast(operand.device.type, enabled=False):
        return operand.function(*arguments)


def compute_gradients(
    expression: Expression, tensors: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """Evaluate `expression` as written, and backpropagate `grad` to its distinct `tensors`."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # With aliases, no gradient flows from one operand into another that it was computed from.
        aliases = {id(tensor): tensor.view_as(tensor) for tensor in tensors}
        value = evaluate(expression, aliases)
    return torch.autograd.grad(value, list(aliases.values()), grad, create_graph=create_graph)


class Gather(Expression):
    """The rows `x[index]`, for the operands (x, index)."""


class EdgeMap(Expression):
    """An elementwise function of gathered rows. Its children have its own shape."""


class Projection(Expression):
    """The product `x @ weight.T` that widens x, for the operands (x, weight)."""


class FeatureMap(Expression):
    """A function of sparse features that is linear in its children and treats all columns alike.

    It therefore commutes with a projection of the columns.
    """


class SparseFeatures(FeatureMap):
    """A sparse feature matrix, which is the only operand."""
