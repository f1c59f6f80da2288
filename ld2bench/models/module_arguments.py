"""Build the arguments of a module's `forward` and `precompute` methods from their names."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ld2bench.models.base import LABEL_NAMES, ContractError
from ld2bench.models.module_settings import get_named_parameters
from ld2bench.sparse.matrix import SparseMatrix

FORWARD_SIGNATURES = "forward(x, edge_index), forward(x, adj), forward(data) or forward(graph, x)"

_DGL_NAMES = ("g", "graph")
_GRAPH_NAMES = ("data", "edge_index", "adj", "adj_t", *_DGL_NAMES)
_EDGE_NAMES = ("edge_weight", "edge_type", "adj", "adj_t")
STANDARD_NAMES = ("x", "batch", "n_id", *_GRAPH_NAMES, *_EDGE_NAMES, *LABEL_NAMES)


@dataclass(frozen=True)
class MethodSignature:
    """The named parameters of a module's method, without `self`."""

    name: str
    parameters: list[inspect.Parameter]

    @classmethod
    def from_class(cls, module_class: type, name: str) -> "MethodSignature":
        """Read the first definition in the MRO that has parameters beside `*args, **kwargs`."""
        for base in module_class.__mro__:
            if name in vars(base) and callable(method := getattr(base, name)):
                parameters = get_named_parameters(method)
                if not isinstance(vars(base)[name], staticmethod | classmethod):
                    parameters = parameters[1:]
                if parameters:
                    return cls(name, parameters)
        return cls(name, [])

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def graph_name(self) -> str | None:
        """The first parameter that receives the graph."""
        return next((name for name in self.names if name in _GRAPH_NAMES), None)

    @property
    def takes_dgl_graph(self) -> bool:
        return self.graph_name in _DGL_NAMES

    @property
    def feature_name(self) -> str | None:
        """`x`, or else the parameter beside the graph, such as `h` or `features`."""
        if "x" in self.names:
            return "x"
        if self.graph_name == "data":
            return None
        return next((name for name in self.names[:2] if name not in STANDARD_NAMES), None)

    def bind_values(self, values: "BatchValues") -> dict[str, Any]:
        """Return the arguments, by parameter name. Raise ContractError if one has no value."""
        arguments = {}
        for parameter in self.parameters:
            name, is_required = parameter.name, parameter.default is parameter.empty
            if name in _GRAPH_NAMES and name != self.graph_name and not is_required:
                continue  # an alternative format of the graph
            value = values.get_value(name)
            if value is None and name == self.feature_name:
                value = values.get_value("x")
            if value is not None:
                arguments[name] = value
            elif is_required:
                raise ContractError(
                    f"{self.name} must have a default for its parameter {name!r}, which is not "
                    f"among the available values ({', '.join(values.list_names())})"
                )
        return arguments

    def split_arguments(self, arguments: Mapping[str, Any]) -> tuple[list, dict[str, Any]]:
        """Pass the leading arguments by position, as a subclass that takes `*args` expects."""
        positional, keywords = [], dict(arguments)
        for parameter in self.parameters:
            if parameter.name not in keywords or parameter.kind is parameter.KEYWORD_ONLY:
                break
            positional.append(keywords.pop(parameter.name))
        return positional, keywords


def convert_edges(adjacency: SparseMatrix, **attributes: np.ndarray) -> dict[str, Any]:
    """Return `edge_index`, and the `edge_weight` and `edge_type` that the dataset has."""
    dtypes = {"edge_weight": torch.float32, "edge_type": torch.int64}
    edges = {name: torch.tensor(values, dtype=dtypes[name]) for name, values in attributes.items()}
    return edges | {"edge_index": adjacency.to_edge_index()}


class BatchValues:
    """The values that a module can request for one batch. Derived values are built on first use.

    Args:
        node_values: `x`, `n_id`, the labels, node attributes and the results of `precompute`.
        edges: The result of `convert_edges`. Derived values are added to it, so that a
            full-batch trial builds them once.
    """

    def __init__(self, node_values: Mapping[str, Any], edges: dict[str, Any]) -> None:
        self.requested_names: set[str] = set()
        self._node_values = node_values
        self._edges = edges

    def list_names(self) -> list[str]:
        return list(dict.fromkeys([*STANDARD_NAMES, *self._node_values]))

    def get_value(self, name: str) -> Any:
        """Return the value of the parameter or `Data` attribute `name`, or None if it has none."""
        self.requested_names.add(name)
        if name in self._node_values:
            return self._node_values[name]
        if name == "data":
            return self._build_data()
        if name not in self._edges:
            self._edges[name] = self._derive_value(name)
        return self._edges[name]

    def _derive_value(self, name: str) -> Any:
        edge_index, node_count = self._edges["edge_index"], len(self._node_values["n_id"])
        match name:
            case "batch":
                return edge_index.new_zeros(node_count)
            case "edge_type":
                return edge_index.new_zeros(edge_index.shape[1])
            case "edge_weight":
                return edge_index.new_ones(edge_index.shape[1], dtype=torch.float32)
            case "adj":
                return self._build_adjacency(edge_index, node_count)
            case "adj_t":
                with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta state"
                    return self._build_adjacency(edge_index.flip(0), node_count).to_sparse_csr()
            case "g" | "graph":
                import dgl  # noqa: PLC0415  # optional dependency

                return dgl.graph(tuple(edge_index), num_nodes=node_count)
        return None

    def _build_adjacency(self, indices: Tensor, node_count: int) -> Tensor:
        weights = self._edges.get("edge_weight")
        if weights is None:
            weights = self._derive_value("edge_weight")
        size = node_count, node_count
        return torch.sparse_coo_tensor(indices, weights, size, check_invariants=False).coalesce()

    def _build_data(self) -> Any:
        values = {"edge_index": self._edges["edge_index"], **self._node_values}
        data = get_data_class()(**{key: values[key] for key in values if key not in LABEL_NAMES})
        vars(data)["_get_value"] = self.get_value
        return data


@cache
def get_data_class() -> type:
    """Return a subclass of PyG's `Data` that requests derived attributes when they are read."""
    from torch_geometric.data import Data  # noqa: PLC0415  # adds to every trial's baseline RAM

    lazy_names = ("batch", *_EDGE_NAMES, *LABEL_NAMES)

    class LazyData(Data):
        def __getitem__(self, key: str) -> Any:
            get_value: Callable | None = vars(self).get("_get_value")
            if key in lazy_names and key not in self._store:
                return get_value(key) if get_value else None
            return super().__getitem__(key)

        def __contains__(self, key: str) -> bool:
            return self[key] is not None if key in lazy_names else super().__contains__(key)

    for name in lazy_names:
        setattr(LazyData, name, property(lambda data, name=name: data[name]))  # type: ignore[misc]
    return LazyData
