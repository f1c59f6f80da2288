"""Slice a model's inputs into batches, by the node ids of a sampler."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor

from ld2bench.kernels.arrays import (
    Array,
    find_nonzero,
    get_namespace,
    move_array,
    sort_values,
    to_device,
    view_as_tensor,
)
from ld2bench.models.inputs import Edges
from ld2bench.records import Mode
from ld2bench.settings import MessagePassingConfig
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.training import samplers
from ld2bench.training.neighbors import sample_neighborhood
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import SplitInputs

_MIN_EVALUATION_BATCH_SIZE = 4096


class Batch(NamedTuple):
    """The tensors of one step, on the device."""

    inputs: dict[str, Any]  # the keyword arguments of `forward`
    output_rows: Tensor | None  # the rows of the logits that belong to the split; None means all
    split_indices: Tensor  # for each of those rows, the index of its node in `SplitInputs.nodes`
    nodes: Tensor  # the node id of each row of the logits


class Sample(NamedTuple):
    """What differs between steps. A captured step includes the remaining work of `load_batch`.

    With neither `batch` nor `split_indices`, it denotes the full batch.
    """

    batch: Batch | None = None  # a subgraph or streamed rows, which are loaded already
    split_indices: Array | None = None  # resident rows to gather
    targets: Tensor | None = None  # the split's rows in the loss, if the others' labels are inputs

    @property
    def is_subgraph(self) -> bool:
        """Whether the shapes of the batch are random."""
        return self.batch is not None and self.batch.output_rows is not None


class BatchLoader:
    """Produces the batches of one split. Sampling runs where the inputs are stored.

    Args:
        split_inputs: The inputs, on `transfer.storage_device`, and the nodes of the split.
        config: The model's config, with every "auto" resolved.
        mode: "full" for one batch, or "minibatch".
        transfer: The function that copies a batch to the device.
        seed: The seed of the samplers.
        full_graph_cache: A dict that all loaders of a trial share, so that splits of one graph
            transfer its inputs once.
    """

    def __init__(
        self,
        split_inputs: SplitInputs,
        config: Any,
        mode: Mode,
        transfer: DeviceTransfer,
        seed: int,
        full_graph_cache: dict[int, Any],
    ) -> None:
        self.split_inputs = split_inputs
        self.config = config
        self._transfer = transfer
        self._full_graph_cache = full_graph_cache
        self._is_full_batch = mode == "full"
        self._is_message_passing = isinstance(config, MessagePassingConfig)
        self._generator = samplers.make_generator(seed, transfer.storage_device)
        self._nodes = move_array(split_inputs.nodes, transfer.storage_device)
        label_input = split_inputs.label_input
        self._label_input = label_input and label_input.to(transfer.device)

    def iter_training_batches(self) -> Iterator[Batch]:
        """Yield the batches of one epoch."""
        return map(self.load_batch, self.iter_training_samples())

    def iter_evaluation_batches(self) -> Iterator[Batch]:
        """Yield batches that cover each node of the split once."""
        return map(self.load_batch, self.iter_evaluation_samples())

    def iter_training_samples(self) -> Iterator[Sample]:
        samples: Iterable[Sample]
        if self._is_full_batch:
            samples = [Sample()]
        elif self._is_message_passing:
            samples = self._iter_sampled_subgraphs()
        else:
            indices = self._generator.permutation(len(self._nodes))
            samples = self._iter_row_samples(indices, self.config.batch_size)
        return map(self._add_targets, samples)

    def iter_evaluation_samples(self) -> Iterator[Sample]:
        if not self._is_full_batch and not self._is_message_passing:
            batch_size = max(self.config.batch_size, _MIN_EVALUATION_BATCH_SIZE)
            yield from self._iter_row_samples(self._make_range(len(self._nodes)), batch_size)
        elif self._is_full_batch or self.config.partitions == 1:
            yield Sample()
        else:
            partitions = samplers.iter_random_partitions(
                self.split_inputs.graph_node_count, self.config.partitions, self._generator
            )
            yield from self._iter_subgraph_samples(partitions)

    def load_batch(self, sample: Sample) -> Batch:
        """Return the batch of `sample`, with the labels that the model requests."""
        if sample.split_indices is not None:
            batch = self._load_rows(sample.split_indices)
        else:
            batch = sample.batch or self._full_batch
        if self._label_input is None:
            return batch
        hidden_indices, targets = None, sample.targets
        if targets is not None:
            hidden_indices = batch.split_indices[targets]
            output_rows = targets if batch.output_rows is None else batch.output_rows[targets]
            batch = batch._replace(output_rows=output_rows, split_indices=hidden_indices)
        labels = self._label_input.take(batch.nodes, hidden_indices)
        return batch._replace(inputs=batch.inputs | labels)

    def _add_targets(self, sample: Sample) -> Sample:
        """Restrict the loss to a random part of the batch, so that the other labels are inputs."""
        if self._label_input is None:
            return sample
        indices = sample.batch.split_indices if sample.batch else sample.split_indices
        node_count = len(self._nodes if indices is None else indices)
        targets = self._label_input.sample_targets(node_count, self._generator)
        return sample._replace(targets=to_device(targets, self._transfer.device))

    @cached_property
    def _full_batch(self) -> Batch:
        split_indices = self._make_range(len(self._nodes))
        if not self._is_message_passing:
            return self._load_rows(split_indices)
        graph_nodes = self._make_range(self.split_inputs.graph_node_count)
        key = id(self.split_inputs.inputs)
        if key not in self._full_graph_cache:
            self._full_graph_cache[key] = self._load_inputs(graph_nodes)
        indices = self._transfer_indices(self._nodes, split_indices, graph_nodes)
        return Batch(self._full_graph_cache[key], *indices)

    @cached_property
    def _split_index_by_node(self) -> Array:
        """The index of each node of the graph in the split, or -1 if it is not in the split."""
        xp, shape = get_namespace(self._nodes), (self.split_inputs.graph_node_count,)
        split_indices = xp.full(shape, -1, device=self._nodes.device)
        split_indices[self._nodes] = self._make_range(len(self._nodes))
        return split_indices

    def _make_range(self, count: int) -> Array:
        return get_namespace(self._nodes).arange(count, device=self._nodes.device)

    def _iter_row_samples(self, split_indices: Array, batch_size: int) -> Iterator[Sample]:
        for chunk in samplers.iter_chunks(split_indices, batch_size):
            if self._transfer.is_streamed:
                yield Sample(self._load_rows(chunk))
            else:
                yield Sample(split_indices=chunk)

    def _load_rows(self, split_indices: Array) -> Batch:
        nodes = self._nodes[split_indices]
        return Batch(self._load_inputs(nodes), None, *self._transfer_indices(split_indices, nodes))

    def _iter_sampled_subgraphs(self) -> Iterator[Sample]:
        config, generator = self.config, self._generator
        inputs = self.split_inputs.inputs.values()
        adjacency = next(value for value in inputs if isinstance(value, Edges)).adjacency
        node_sets: Iterable[Array]
        if config.sampler == "neighbor":
            return self._iter_neighborhood_samples(adjacency)
        if config.sampler == "partition":
            node_count = self.split_inputs.graph_node_count
            partition_count = math.ceil(node_count / config.batch_size)
            node_sets = samplers.iter_random_partitions(node_count, partition_count, generator)
        else:
            node_sets = (
                samplers.sample_walk_nodes(
                    adjacency, config.batch_size, config.walk_length, generator
                )
                for _ in range(config.steps_per_epoch)
            )
        return self._iter_subgraph_samples(node_sets)

    def _iter_neighborhood_samples(self, adjacency: SparseMatrix) -> Iterator[Sample]:
        """Yield a subgraph around each chunk of the split's nodes. Only those are its outputs."""
        config, generator = self.config, self._generator
        permutation = generator.permutation(len(self._nodes))
        for split_indices in map(sort_values, samplers.iter_chunks(permutation, config.batch_size)):
            seeds = self._nodes[split_indices]
            nodes = sample_neighborhood(
                adjacency, seeds, config.fanout, config.walk_length, generator
            )
            output_rows = get_namespace(nodes).searchsorted(nodes, seeds)
            inputs = self._load_inputs(nodes)
            yield Sample(Batch(inputs, *self._transfer_indices(output_rows, split_indices, nodes)))

    def _iter_subgraph_samples(self, node_sets: Iterable[Array]) -> Iterator[Sample]:
        """Yield a sample for each of the sorted `node_sets` that contains a node of the split."""
        for nodes in node_sets:
            split_indices = self._split_index_by_node[nodes]
            output_rows = find_nonzero(split_indices >= 0)
            if len(output_rows):
                inputs = self._load_inputs(nodes)
                indices = self._transfer_indices(output_rows, split_indices[output_rows], nodes)
                yield Sample(Batch(inputs, *indices))

    def _load_inputs(self, nodes: Array) -> dict[str, Any]:
        inputs = {name: value.take(nodes) for name, value in self.split_inputs.inputs.items()}
        self._transfer.limit_prefetching()
        return self._transfer(inputs)

    def _transfer_indices(self, *arrays: Array) -> list[Tensor]:
        return self._transfer([view_as_tensor(array) for array in arrays])
