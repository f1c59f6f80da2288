"""Estimate the memory of a trial by running its model on small probe graphs.

The network is built at its real size on the meta device. Inputs and activations are measured on
graphs of a few hundred nodes, and extrapolated in the node count and the arc count. The lower
bound includes activations only if the fitted polynomial matches every measurement exactly.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ld2bench.data.dataset import Dataset, Split, open_dataset
from ld2bench.ipc.requests import MemoryEstimate, MemoryEstimateRequest, TrialRequest
from ld2bench.models.adapters import AdaptedModel
from ld2bench.models.base import Model, Shape
from ld2bench.models.estimator import Estimator
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Gather
from ld2bench.models.loading import load_model
from ld2bench.records import DatasetInfo, Trial
from ld2bench.settings import MessagePassingConfig
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.training.labels import add_label_input
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer, can_keep_inputs
from ld2bench.training.precompute import (
    SplitInputs,
    add_module_inputs,
    get_input_shape,
    precompute_inputs,
)
from ld2bench.training.trainer import Trainer
from ld2bench.trial.probing import add_dataset_attributes, build_random_edges

# (node count, out-degree) pairs. There is one more graph than terms, so an exact fit is evidence.
_PROBE_GRAPH_SIZES = [(320, 2), (448, 12), (576, 4), (704, 8), (832, 2)]
_LINEAR_TERM_COUNT = 3  # the terms of `_compute_terms` before the quadratic one
_MAX_PROBE_NETWORK_BYTES = 1 << 27  # the activations of a larger network are not measured
_OPTIMIZER_COPY_COUNT = 3  # of each parameter: its gradient and Adam's two moments
_CPU = torch.device("cpu")


class _GraphSize(NamedTuple):
    node_count: float
    arc_count: float


class _BatchSizes(NamedTuple):
    min_training: _GraphSize
    expected_training: _GraphSize
    evaluation: _GraphSize


class _WeightSizes(NamedTuple):
    state_bytes: int  # all parameters and buffers
    trainable_bytes: dict[str, int]  # by parameter name


class _PolynomialFit(NamedTuple):
    coefficients: np.ndarray  # of `_compute_terms`
    is_exact: bool


@dataclass(frozen=True)
class _ActivationProfile:
    """Allocated tensor bytes for one batch of all nodes. A timeline has one entry per operation."""

    saved_bytes: int = 0  # after the forward pass, retained for the backward pass
    training_timeline: list[int] = field(default_factory=lambda: [0])
    evaluation_timeline: list[int] = field(default_factory=lambda: [0])
    trained_parameters: set[str] = field(default_factory=set)  # those that received a gradient


@dataclass(frozen=True)
class _Probe:
    """The measurements on one probe graph."""

    size: _GraphSize
    shape: Shape
    input_bytes: int  # without the arrays of the dataset
    stored_bytes: int = 0  # with those that are inputs
    fan_out: float = 1  # the mean number of rows that a `Gather` reads for one node
    activations: _ActivationProfile = field(default_factory=_ActivationProfile)


class _AllocationTracker(TorchDispatchMode):
    """Records the bytes of live tensor storage after each torch operation."""

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes = 0
        self.timeline = [0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        argument_storages = _collect_storages([args, kwargs])
        for address, storage in _collect_storages(result).items():
            if address not in argument_storages:
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        self.timeline.append(self.live_bytes)
        return result

    def _add_bytes(self, byte_count: int) -> None:
        self.live_bytes += byte_count


def estimate_memory(request: MemoryEstimateRequest, baseline_bytes: int) -> MemoryEstimate:
    """Estimate the peak memory of a trial whose process starts with `baseline_bytes` of RAM."""
    trial, info = request.job.trial, request.job.trial.dataset
    trial = trial.model_copy(update={"mode": request.job.training_mode or trial.mode})
    model_class = load_model(request.model)
    config = model_class.Config(**trial.settings)
    dataset = open_dataset(request.job.dataset_directory)
    split = dataset.split(trial.run, trial.seed)
    if issubclass(model_class, Estimator):
        byte_count = int(_estimate_estimator_bytes(model_class, config, dataset, split))
        return MemoryEstimate(
            ram_bytes=baseline_bytes + byte_count,
            min_ram_bytes=baseline_bytes,
            gpu_bytes=byte_count if request.on_gpu else None,
        )

    probes = [
        _run_probe(model_class, config, request.job, _build_probe_graph(dataset, *size))
        for size in _PROBE_GRAPH_SIZES
    ]
    batch_sizes = _estimate_batch_sizes(trial, config, split, probes[-1].fan_out)
    shape = _extrapolate_shape(probes, _count_training_graph_nodes(info, split))
    weights = _measure_weights(model_class, config, shape)

    input_fit = _fit_polynomial(probes, [probe.input_bytes for probe in probes])
    input_bytes = input_fit.coefficients @ _compute_terms(_GraphSize(info.nodes, info.arcs))
    device_bytes = (
        2 * weights.state_bytes  # with the weights of the best epoch
        + _OPTIMIZER_COPY_COUNT * sum(weights.trainable_bytes.values())
        + _estimate_activation_bytes(probes, batch_sizes)
    )
    host_bytes = baseline_bytes + input_bytes
    if request.on_gpu:
        # Resident inputs include the dataset's arrays, which the host only maps.
        stored_fit = _fit_polynomial(probes, [probe.stored_bytes for probe in probes])
        stored_bytes = stored_fit.coefficients @ _compute_terms(_GraphSize(info.nodes, info.arcs))
        if can_keep_inputs(stored_bytes, request.job.limits.max_gpu_bytes or math.inf):
            host_bytes, device_bytes = baseline_bytes, device_bytes + stored_bytes
        return MemoryEstimate(
            ram_bytes=int(host_bytes + weights.state_bytes),  # a network is built on the host
            min_ram_bytes=baseline_bytes + weights.state_bytes,
            gpu_bytes=int(device_bytes),
        )
    min_bytes = baseline_bytes + _compute_lower_bound(probes, weights, batch_sizes.min_training)
    return MemoryEstimate(
        ram_bytes=int(host_bytes + device_bytes), min_ram_bytes=int(min_bytes), gpu_bytes=None
    )


def _estimate_estimator_bytes(
    model_class: type[Estimator], config: Any, dataset: Dataset, split: Split
) -> float:
    """Extrapolate the inputs, and add the estimator's own estimate. Nothing is fitted."""
    info, probes = dataset.info, []
    for size in _PROBE_GRAPH_SIZES:
        graph = _build_probe_graph(dataset, *size)
        visited: dict[int, Any] = {}
        inputs = _precompute_probe_inputs(model_class, config, graph, visited)
        input_bytes = _count_array_bytes(inputs.inputs, visited)
        shape = get_input_shape(info, inputs)
        probes.append(_Probe(_get_graph_size(graph), shape, input_bytes))
    input_fit = _fit_polynomial(probes, [probe.input_bytes for probe in probes])
    input_bytes = input_fit.coefficients @ _compute_terms(_GraphSize(info.nodes, info.arcs))
    estimator = model_class(config, _extrapolate_shape(probes, info.nodes))
    return input_bytes + estimator.estimate_fit_bytes(len(split.train))


def _collect_storages(nested: Any) -> dict[int, Any]:
    """Return the storages of the strided tensors in `nested`, by address."""
    storages = (
        leaf.untyped_storage()
        for leaf in tree_leaves(nested)
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    )
    return {storage.data_ptr(): storage for storage in storages}


def _count_array_bytes(value: Any, visited: dict[int, Any]) -> int:
    """Sum the bytes of the arrays and tensors reachable from `value`, except those in `visited`."""
    if id(value) in visited or callable(value) or isinstance(value, ModuleType):
        return 0
    visited[id(value)] = value
    if isinstance(value, np.ndarray):
        return 0 if value.base is not None and id(value.base) in visited else value.nbytes
    if isinstance(value, torch.Tensor):
        return value.nbytes if value.layout == torch.strided else 0
    children = tree_leaves([value, getattr(value, "__dict__", None)])
    return sum(_count_array_bytes(child, visited) for child in children)


def _build_probe_graph(dataset: Dataset, node_count: int, degree: int) -> Graph:
    edges = build_random_edges(node_count, degree, dataset.info.directed)
    nodes = np.arange(node_count)
    graph = Graph(SparseMatrix.as_adjacency(edges), dataset.features[nodes % dataset.info.nodes])
    return add_dataset_attributes(graph, dataset, nodes)


def _measure_weights(model_class: type[Model], config: Any, shape: Shape) -> _WeightSizes:
    with torch.device("meta"):
        network = model_class(config, shape)
    # Keyed by id, so that tied weights count once.
    state = {id(tensor): tensor for tensor in network.state_dict(keep_vars=True).values()}
    trainable_bytes = {
        name: parameter.nbytes
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }
    return _WeightSizes(sum(tensor.nbytes for tensor in state.values()), trainable_bytes)


def _get_graph_size(graph: Graph) -> _GraphSize:
    return _GraphSize(graph.nodes, len(graph.adjacency.pattern.indices))


def _precompute_probe_inputs(
    model_class: type[Model], config: Any, graph: Graph, visited: dict[int, Any]
) -> SplitInputs:
    """Add the arrays of `graph`, which a trial maps from files, to `visited`."""
    _count_array_bytes(graph, visited)
    split = Split(*np.array_split(np.arange(graph.nodes), 3))
    return precompute_inputs(
        model_class, config, graph, split, inductive=False, every_node=True
    ).train


def _run_probe(model_class: type[Model], config: Any, job: TrialRequest, graph: Graph) -> _Probe:
    trial, nodes = job.trial, np.arange(graph.nodes)
    visited: dict[int, Any] = {}
    train_inputs = _precompute_probe_inputs(model_class, config, graph, visited)
    inputs = train_inputs.inputs
    split_inputs = replace(train_inputs, nodes=nodes, training_nodes=nodes)
    if job.uses_labels:
        label_shape = (trial.dataset.classes,) if trial.dataset.task == "multilabel" else ()
        labels = np.zeros((graph.nodes, *label_shape), np.int64)
        split_inputs = add_label_input(split_inputs, model_class, config, labels)
    shape = get_input_shape(trial.dataset, split_inputs)
    input_bytes = _count_array_bytes(inputs, visited)
    gathers = [value for value in inputs.values() if isinstance(value, Gather)]
    fan_out = max((gather.weights.values.out_degree.mean() for gather in gathers), default=1)

    if _measure_weights(model_class, config, shape).state_bytes > _MAX_PROBE_NETWORK_BYTES:
        activations = _ActivationProfile()
    else:
        network = model_class(config, shape)
        if isinstance(network, AdaptedModel):
            inputs = add_module_inputs(network, inputs, DeviceTransfer(_CPU))
            input_bytes += _count_array_bytes(inputs, visited)
            split_inputs = replace(split_inputs, inputs=inputs)
        activations = _profile_activations(network, config, trial, split_inputs)
    stored_bytes = sum(value.nbytes for value in inputs.values())
    return _Probe(_get_graph_size(graph), shape, input_bytes, stored_bytes, fan_out, activations)


def _profile_activations(
    network: Model, config: Any, trial: Trial, split_inputs: SplitInputs
) -> _ActivationProfile:
    def build_loader() -> BatchLoader:
        return BatchLoader(split_inputs, config, "full", DeviceTransfer(_CPU), 0, {})

    trainer = Trainer(network, config, trial.dataset.classes, _CPU, trial.precision)
    with _AllocationTracker() as training_tracker:
        loader = build_loader()  # the variable keeps the batch alive, as in a full-batch trial
        loss = trainer.compute_logits(next(loader.iter_training_batches())).sum()
        saved_bytes = training_tracker.live_bytes
        loss.backward()
    with _AllocationTracker() as evaluation_tracker:
        trainer.predict(build_loader())
    trained_parameters = {
        name for name, parameter in network.named_parameters() if parameter.grad is not None
    }
    return _ActivationProfile(
        saved_bytes, training_tracker.timeline, evaluation_tracker.timeline, trained_parameters
    )


def _compute_terms(size: _GraphSize) -> np.ndarray:
    return np.array([1, size.node_count, size.arc_count, size.node_count**2], float)


def _fit_polynomial(probes: Sequence[_Probe], byte_counts: Sequence[int]) -> _PolynomialFit:
    terms = np.stack([_compute_terms(probe.size) for probe in probes])
    values = np.array(byte_counts, float)
    coefficients, residual = nnls(terms, values)
    if residual < 0.01:
        return _PolynomialFit(coefficients.round(6), is_exact=True)
    # An inexact fit omits the quadratic term, which would amplify noise.
    coefficients, _ = nnls(terms[:, :_LINEAR_TERM_COUNT], values)
    return _PolynomialFit(np.append(coefficients, 0), is_exact=False)


def _extrapolate_peak(
    probes: Sequence[_Probe], timelines: list[list[int]], size: _GraphSize
) -> float:
    """Extrapolate each operation separately, because the peak can move as the graph grows."""
    if len({len(timeline) for timeline in timelines}) > 1:
        timelines = [[max(timeline)] for timeline in timelines]
    return max(
        _fit_polynomial(probes, byte_counts).coefficients @ _compute_terms(size)
        for byte_counts in set(zip(*timelines, strict=True))
    )


def _estimate_activation_bytes(probes: Sequence[_Probe], batch_sizes: _BatchSizes) -> float:
    training_timelines = [probe.activations.training_timeline for probe in probes]
    evaluation_timelines = [probe.activations.evaluation_timeline for probe in probes]
    return max(
        _extrapolate_peak(probes, training_timelines, batch_sizes.expected_training),
        _extrapolate_peak(probes, evaluation_timelines, batch_sizes.evaluation),
    )


def _compute_lower_bound(
    probes: Sequence[_Probe], weights: _WeightSizes, min_batch: _GraphSize
) -> float:
    """Return the bytes that a CPU trial needs in its first forward pass or first validation."""
    forward_bytes = weights.state_bytes
    fit = _fit_polynomial(probes, [probe.activations.saved_bytes for probe in probes])
    if fit.is_exact:
        # The quadratic term is omitted: a tensor of shape (nodes, min(nodes, 1000)) is quadratic
        # on the probe graphs only.
        linear_terms = _compute_terms(min_batch)[:_LINEAR_TERM_COUNT]
        forward_bytes += fit.coefficients[:_LINEAR_TERM_COUNT] @ linear_terms
    trained_bytes = sum(
        weights.trainable_bytes.get(name, 0) for name in probes[-1].activations.trained_parameters
    )
    return max(forward_bytes, 2 * weights.state_bytes + _OPTIMIZER_COPY_COUNT * trained_bytes)


def _count_training_graph_nodes(info: DatasetInfo, split: Split) -> int:
    return info.nodes - len(split.val) - len(split.test) if info.inductive else info.nodes


def _estimate_batch_sizes(trial: Trial, config: Any, split: Split, fan_out: float) -> _BatchSizes:
    if isinstance(config, MessagePassingConfig):
        return _estimate_subgraph_sizes(trial, config, split)
    info = trial.dataset

    def estimate_size(row_count: int) -> _GraphSize:
        return _GraphSize(min(row_count * fan_out, info.nodes), row_count * info.arcs / info.nodes)

    training_count, evaluation_count = len(split.train), max(len(split.val), len(split.test))
    if trial.mode != "full":
        training_count //= math.ceil(training_count / config.batch_size)
        evaluation_count = min(evaluation_count, config.batch_size)
    return _BatchSizes(
        min_training=_GraphSize(training_count, 0),
        expected_training=estimate_size(training_count),
        evaluation=estimate_size(evaluation_count),
    )


def _estimate_subgraph_sizes(trial: Trial, config: Any, split: Split) -> _BatchSizes:
    info = trial.dataset
    node_count = _count_training_graph_nodes(info, split)
    arc_count = info.arcs * (node_count / info.nodes) ** 2
    if trial.mode == "full":
        return _BatchSizes(
            min_training=_GraphSize(node_count, 0 if info.inductive else arc_count),
            expected_training=_GraphSize(node_count, arc_count),
            evaluation=_GraphSize(info.nodes, info.arcs),
        )
    visit_count = config.batch_size * (config.walk_length + 1)
    if config.sampler == "neighbor":
        visit_count = min(config.batch_size * (config.fanout + 1) ** config.walk_length, 2**62)
    visited_fraction = -math.expm1(-visit_count / node_count)
    if config.sampler == "partition":
        visited_fraction = min(config.batch_size / node_count, 1)
    return _BatchSizes(
        min_training=_GraphSize(0, 0),
        expected_training=_GraphSize(node_count * visited_fraction, arc_count * visited_fraction),
        evaluation=_GraphSize(info.nodes / config.partitions, info.arcs / config.partitions**2),
    )


def _extrapolate_shape(probes: Sequence[_Probe], node_count: int) -> Shape:
    """Return the shape for `node_count` nodes, widening inputs that have one column per node."""
    shape = probes[-1].shape
    widths = dict(shape.widths)
    for name in widths:
        if all(probe.shape.widths[name] == probe.size.node_count for probe in probes):
            widths[name] = node_count
    return replace(shape, nodes=node_count, widths=widths)
