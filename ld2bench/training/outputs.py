"""Interpret the result of a model's `forward`."""

from typing import Any, NamedTuple

from torch import Tensor

from ld2bench.models.base import ContractError


class ModelOutput(NamedTuple):
    logits: Tensor
    auxiliary_losses: list[Tensor]


def unpack_output(output: Any) -> ModelOutput:
    """Split `output` into its first item and its scalars. Other items, such as embeddings, drop."""
    logits, *others = output if isinstance(output, tuple | list) and output else [output]
    if not isinstance(logits, Tensor):
        raise ContractError(
            "forward must return a tensor of logits, or a tuple that starts with one; "
            f"got {type(logits).__name__}"
        )
    scalars = [item for item in others if isinstance(item, Tensor) and item.shape in ((), (1,))]
    return ModelOutput(logits, [scalar.sum().float() for scalar in scalars])


def validate_logits(logits: Tensor, node_count: int, class_count: int) -> None:
    if logits.shape != (node_count, class_count):
        raise ContractError(
            f"forward must return logits of shape (nodes, {class_count}); "
            f"got {tuple(logits.shape)} for {node_count} nodes"
        )
