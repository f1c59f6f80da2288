"""Per-node inputs that precomputation cannot reproduce, which a saved model therefore stores.

Eigenvectors with arbitrary signs and random-walk embeddings change with the order of the nodes, or
with every call. The weights fit only the values that they were trained on.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_map_with_path

from ld2bench.kernels.arrays import Array, convert_like, to_host, view_as_tensor
from ld2bench.models.inputs import Gather, NodeValues, Rows
from ld2bench.utils.fields import replace_fields
from ld2bench.utils.iterables import iter_row_slices

# The relative error of a column above which it counts as changed. Rounding and approximate
# products stay below it; a flipped sign gives 2, and independent values give about 1.4.
_MAX_RELATIVE_ERROR = 0.1


def map_node_arrays(
    function: Callable[[str, Array], Array],
    inputs: Mapping[str, Any],
    model: nn.Module,
    attribute_names: Iterable[str],
    node_count: int,
) -> dict[str, Any]:
    """Apply `function(name, array)` to each dense float array that has one row for each node.

    The arrays are those in `inputs`, which are returned, and the `attribute_names` of `model`,
    which are replaced in place.
    """

    def map_value(name: str, value: Any) -> Any:
        if isinstance(value, Gather):
            return replace(value, rows=map_value(name, value.rows))
        if isinstance(value, Rows) and value.nodes is None:
            return replace_fields(value, values=map_value(name, value.storage))
        if isinstance(value, NodeValues):
            return replace(value, values=map_items(value.values))
        return function(name, value) if _is_node_array(value, node_count) else value

    def map_items(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: tree_map_with_path(
                lambda path, leaf, name=name: map_value(name + keystr(path), leaf), value
            )
            for name, value in values.items()
        }

    for name in attribute_names:
        owner_name, _, attribute = name.rpartition(".")
        owner = model.get_submodule(owner_name)
        setattr(owner, attribute, map_value(name, getattr(owner, attribute, None)))
    return map_items(inputs)


def is_permutation_of(permuted: Array, original: Array, order: np.ndarray) -> bool:
    """Return True if every column of `permuted` is close to that of `original[order]`."""
    if permuted.shape != original.shape:
        return False
    actual, expected = (
        view_as_tensor(array).reshape(len(order), -1) for array in (permuted, original)
    )
    errors, norms = torch.zeros(2, expected.shape[1], dtype=torch.float64)
    for rows in iter_row_slices(expected):
        block = expected[convert_like(order[rows], expected)].cpu().double().nan_to_num()
        errors += (actual[rows].cpu().double().nan_to_num() - block).square().sum(0)
        norms += block.square().sum(0)
    # A column that is zero up to rounding has no meaningful relative error.
    norms = norms.clamp(min=1e-10 * float(norms.sum()) / max(len(norms), 1))
    return bool((errors <= _MAX_RELATIVE_ERROR**2 * norms).all())


def convert_to_stored(array: Array) -> np.ndarray:
    is_bfloat16 = isinstance(array, Tensor) and array.dtype == torch.bfloat16
    return to_host(array.float() if is_bfloat16 else array)


def _is_node_array(value: Any, node_count: int) -> bool:
    if isinstance(value, Tensor):
        is_float = value.layout == torch.strided and value.is_floating_point()
    else:
        is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and value.shape[:1] == (node_count,)
