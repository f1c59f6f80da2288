"""The registry of rewrite rules.

A rule takes the context, the intercepted function and that function's arguments. It returns the
result, or None if the call must run as written. Arguments that its signature lacks have that
effect too.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from ld2bench.fusion.context import FusionContext, can_rewrite, is_plain_float
from ld2bench.fusion.expressions import MAX_DEPTH, Expression
from ld2bench.fusion.lazy_tensor import LazyTensor, materialize


class Rule(NamedTuple):
    """A rewrite, and whether it applies only to calls with a lazy argument."""

    rewrite: Callable
    signature: inspect.Signature
    needs_lazy_argument: bool

    def apply(self, context: FusionContext, func: Any, args: tuple, kwargs: dict) -> Any:
        """Return the result of the rewritten call, or None."""
        if not can_rewrite():
            return None
        try:
            self.signature.bind(context, func, *args, **kwargs)
        except TypeError:
            return None
        return self.rewrite(context, func, *args, **kwargs)


# A library function that is not imported yet is registered by its qualified name.
RULES: dict[Callable | str, list[Rule]] = {}


def register_rule(*functions: Callable | str, needs_lazy_argument: bool = False) -> Callable:
    """Return a decorator that registers a rewrite for calls of `functions`."""

    def register_rewrite(rewrite: Callable) -> Callable:
        rule = Rule(rewrite, inspect.signature(rewrite), needs_lazy_argument)
        for function in functions:
            RULES.setdefault(function, []).append(rule)
        return rewrite

    return register_rewrite


def match_expression[T: Expression](value: Any, *classes: type[T]) -> T | None:
    """Return the expression of the lazy `value`, if it is rewritable and of one of `classes`."""
    if not isinstance(value, LazyTensor) or not isinstance(value.expression, classes):
        return None
    is_usable = value.expression.depth < MAX_DEPTH and value.is_rewritable()
    return value.expression if is_usable else None


def match_float_tensor(value: Any, like: Expression) -> Any:
    """Return `value` as an ordinary float tensor on the device of `like`, or None."""
    value = materialize(value)
    return value if is_plain_float(value) and value.device == like.device else None
