"""Observe a user's module on a small graph, to find what its signatures do not tell."""

import logging
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from ld2bench.data.dataset import Dataset
from ld2bench.models.adapters import AdaptedModel, get_loss_method
from ld2bench.models.base import LABEL_NAMES, ContractError, Shape
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Edges
from ld2bench.records import DatasetInfo
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.training.outputs import unpack_output, validate_logits
from ld2bench.training.precompute import add_module_inputs, count_edge_types

logger = logging.getLogger(__name__)

# Swapping two components renumbers every node, and keeps the order of each node's neighbors.
_COMPONENT_SIZES = (40, 56)
_NODE_COUNT = sum(_COMPONENT_SIZES)
_NODES = np.arange(_NODE_COUNT)
_SWAPPED_NODES = np.roll(_NODES, _COMPONENT_SIZES[1])
_OUT_DEGREE = 3
_RELATIVE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ModuleBehavior:
    """The findings of `probe_module`.

    Attributes:
        uses_labels: The module reads `y` or `train_mask`.
        needs_full_graph: Its result is wrong on a renumbered subgraph, or could not be verified.
        is_transductive: It holds state of one graph, so each split cannot have its own graph.
        rejection: The reason why it cannot run at all.
    """

    uses_labels: bool = False
    needs_full_graph: bool = False
    is_transductive: bool = False
    rejection: str | None = None


def build_random_edges(node_count: int, degree: int, directed: bool) -> scipy.sparse.csr_array:
    """Return a loop-free matrix in which each node has `degree` random targets."""
    sources = np.repeat(np.arange(node_count), degree)
    offsets = np.random.default_rng(0).integers(1, node_count, len(sources))
    coordinates = sources, (sources + offsets) % node_count
    edges = scipy.sparse.csr_array((np.ones(len(sources)), coordinates), (node_count, node_count))
    return edges if directed else edges + edges.T


def add_dataset_attributes(graph: Graph, dataset: Dataset, nodes: np.ndarray) -> Graph:
    """Give `graph` the kinds of attributes that `dataset` has, as functions of the ids `nodes`."""
    pattern = graph.adjacency.pattern
    keys = nodes[pattern.compute_entry_rows()] + nodes[pattern.indices]  # equal in both directions
    rows = nodes % dataset.info.nodes
    has_weights, has_types = dataset.edge_weights is not None, dataset.edge_types is not None
    return replace(
        graph,
        edge_weights=(1 + keys % 3).astype(np.float32) if has_weights else None,
        edge_types=keys % count_edge_types(dataset.edge_types) if has_types else None,
        node_attributes={name: array[rows] for name, array in dataset.node_attributes.items()},
    )


def probe_module(
    model_class: type[AdaptedModel], config: Any, info: DatasetInfo, dataset: Dataset | None
) -> ModuleBehavior:
    """Run the module on a graph, on the same graph renumbered, and on a subgraph.

    An exception in a user's code rejects nothing, since the trial reports it with its frames and
    its log. The module then trains in full batch, which is correct for every module.
    """
    probe = _Probe(model_class, config.model_copy(update={"fusion": False}), info, dataset)
    breakpoint_hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            depends_on_graph = probe.depends_on_graph()
    except ContractError as error:
        return ModuleBehavior(rejection=f"its {error}")
    except Exception as error:
        if model_class.module_class.__module__.startswith("torch_geometric."):
            reason = f"it fails on a small node classification task with {type(error).__name__}"
            return ModuleBehavior(rejection=f"{reason}: {error}".removesuffix("."))
        logger.debug("The probe of %s failed.", model_class.__name__, exc_info=True)
        return ModuleBehavior(probe.reads_labels, True, probe.stores_precomputed_state)
    finally:
        sys.breakpointhook = breakpoint_hook
    is_transductive = depends_on_graph or probe.stores_precomputed_state
    return ModuleBehavior(probe.reads_labels, depends_on_graph, is_transductive)


class _Probe:
    """Instances of one module, and their batches."""

    def __init__(
        self,
        model_class: type[AdaptedModel],
        config: Any,
        info: DatasetInfo,
        dataset: Dataset | None,
    ) -> None:
        self.stores_precomputed_state = False
        self._model_class = model_class
        self._config = config
        self._info = info
        self._dataset = dataset
        self._networks: list[AdaptedModel] = []
        generator = np.random.default_rng(0)
        self._features = generator.random((_NODE_COUNT, info.features), np.float32)
        if info.task == "multilabel":
            self._labels = generator.integers(2, size=(_NODE_COUNT, info.classes)).astype("f4")
        else:
            self._labels = generator.integers(info.classes, size=_NODE_COUNT)
        self._labels[::2] = -1

    @property
    def reads_labels(self) -> bool:
        is_declared = not set(LABEL_NAMES).isdisjoint(self._model_class.forward_signature.names)
        return is_declared or any(network.reads_labels for network in self._networks)

    def depends_on_graph(self) -> bool:
        """Return True if the logits depend on node ids, or on a graph from an earlier call."""
        network, inputs = self._build_network()
        original = self._build_batch(inputs, _NODES)
        swapped = self._build_batch(inputs, _SWAPPED_NODES)
        # A module can read labels in training mode only.
        self._compute_logits(self._build_network()[0].train(), original)
        self._initialize_weights(network, original)
        expected = self._compute_logits(network, original)
        if _are_close(expected, self._compute_logits(network, original, seed=1)):
            expected = expected[_SWAPPED_NODES]
        elif self._model_class.constructor.takes_node_count and not self._declares_node_ids():
            return True
        else:
            # Random logits are not equivariant. Compare with an instance that saw one graph only.
            reference, _ = self._build_network()
            self._initialize_weights(reference, swapped)
            expected = self._compute_logits(reference, swapped)
        try:
            actual = self._compute_logits(network, swapped)
            network.train()
            self._compute_logits(network, original)
            self._compute_logits(network, self._build_batch(inputs, _NODES[_COMPONENT_SIZES[0] :]))
        except Exception:  # the module ran on the original graph, so the graph is the cause
            return True
        return not _are_close(expected, actual)

    def _declares_node_ids(self) -> bool:
        return "n_id" in self._model_class.forward_signature.names

    def _build_graph(self, nodes: np.ndarray) -> Graph:
        """Return the graph whose node i is the probe's node `nodes[i]`."""
        directed = self._info.directed
        components = [build_random_edges(size, _OUT_DEGREE, directed) for size in _COMPONENT_SIZES]
        edges = scipy.sparse.block_diag(components, format="csr")[nodes][:, nodes]
        graph = Graph(SparseMatrix.as_adjacency(edges), self._features[nodes])
        return add_dataset_attributes(graph, self._dataset, nodes) if self._dataset else graph

    def _build_network(self) -> tuple[AdaptedModel, Any]:
        """Return a network in evaluation mode, and its inputs on the original graph."""
        info, graph = self._info, self._build_graph(_NODES)
        type_count = count_edge_types(self._dataset.edge_types if self._dataset else None)
        shape = Shape(_NODE_COUNT, info.features, info.classes, info.directed, {}, type_count)
        torch.manual_seed(0)
        network = self._model_class(self._config, shape)
        self._networks.append(network)
        get_loss_method(network)  # raises ContractError for an unsupported signature
        state = _collect_attributes(network)
        inputs = add_module_inputs(network, network.precompute(graph, self._config), lambda x: x)
        self.stores_precomputed_state = any(
            value is not state.get(key) for key, value in _collect_attributes(network).items()
        )
        return network.eval(), inputs

    def _build_batch(self, inputs: Any, nodes: np.ndarray) -> dict[str, Any]:
        edges = self._model_class.precompute(self._build_graph(nodes), self._config)["edges"]
        assert isinstance(edges, Edges)
        return {
            "x": inputs["x"].take(nodes),
            "node_values": inputs["node_values"].take(nodes),
            "edges": edges.prepare_full_graph(),
            "y": torch.from_numpy(self._labels[nodes]),
            "train_mask": torch.from_numpy(nodes % 2 == 1),
        }

    def _initialize_weights(self, network: AdaptedModel, batch: dict[str, Any]) -> None:
        """Create lazy parameters, and add noise to all: a table of zeros would have no effect."""
        self._compute_logits(network, batch)
        parameters = [item for item in network.parameters() if not nn.parameter.is_lazy(item)]
        if not any(parameter.requires_grad for parameter in parameters):
            raise ContractError("parameters must include a trainable one; got none")
        for parameter in parameters:
            if parameter.is_floating_point() and parameter.numel():
                fan_in = parameter.shape[-1] if parameter.ndim > 1 else 16
                parameter.add_(torch.randn_like(parameter), alpha=0.3 / fan_in**0.5)

    def _compute_logits(self, network: AdaptedModel, batch: dict, seed: int = 0) -> Tensor:
        torch.manual_seed(seed)
        # The module can modify its features in place.
        logits = unpack_output(network(**batch | {"x": batch["x"].clone()})).logits
        node_count = len(batch["x"])
        if logits.shape == (self._info.nodes, self._info.classes) and len(logits) != node_count:
            raise RuntimeError("the module has the dataset's node count as a constant")
        validate_logits(logits, node_count, self._info.classes)
        return logits


def _collect_attributes(network: nn.Module) -> dict[tuple[str, str], Any]:
    """Return the attributes, buffers and parameters of all submodules, by path and name."""
    return {
        (path, name): value
        for path, module in network.named_modules()
        for name, value in (vars(module) | module._buffers | module._parameters).items()
    }


def _are_close(expected: Tensor, actual: Tensor) -> bool:
    expected, actual = expected.double(), actual.double()
    return bool((expected - actual).norm() <= _RELATIVE_TOLERANCE * expected.norm())
