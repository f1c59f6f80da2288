import numpy as np
import pytest
import torch
from helpers.binary_task import ADJACENCY, NODE_COUNT
from helpers.graphs import make_sparse_matrix

from ld2bench import Edges, Rows
from ld2bench.settings import Config, MessagePassingConfig
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import SplitInputs

SPLIT_NODES = np.arange(1, NODE_COUNT, 2)[:101]


def make_loader(config, **extra_inputs):
    """Return a minibatch loader whose input `x` holds each node's id."""
    inputs = {"x": Rows(np.arange(NODE_COUNT)[:, None])} | extra_inputs
    split_inputs = SplitInputs(inputs, NODE_COUNT, SPLIT_NODES)
    transfer = DeviceTransfer(torch.device("cpu"))
    return BatchLoader(split_inputs, config, "minibatch", transfer, seed=0, full_graph_cache={})


def get_batch_nodes(batch):
    return batch.inputs["x"][:, 0].long().numpy()


@pytest.fixture
def row_batches():
    return list(make_loader(Config(batch_size=10)).iter_training_batches())


@pytest.fixture
def subgraph_loader():
    config = MessagePassingConfig(batch_size=20, walk_length=2, partitions=10)
    return make_loader(config, edges=Edges(make_sparse_matrix(ADJACENCY)))


def test_epoch_contains_each_training_node_once(row_batches):
    nodes = np.concatenate([get_batch_nodes(batch) for batch in row_batches])
    assert sorted(nodes) == list(SPLIT_NODES)


def test_row_batches_have_nearly_equal_sizes(row_batches):
    assert {len(batch.split_indices) for batch in row_batches} == {9, 10}


def test_split_indices_identify_nodes_of_row_batch(row_batches):
    for batch in row_batches:
        np.testing.assert_array_equal(get_batch_nodes(batch), SPLIT_NODES[batch.split_indices])


def test_random_walk_batches_follow_step_count_and_walk_length(subgraph_loader):
    batches = list(subgraph_loader.iter_training_batches())
    assert len(batches) == 5
    assert all(20 < len(get_batch_nodes(batch)) <= 60 for batch in batches)


def test_partitions_contain_each_split_node_once(subgraph_loader):
    indices = [batch.split_indices for batch in subgraph_loader.iter_evaluation_batches()]
    assert sorted(torch.cat(indices)) == list(range(len(SPLIT_NODES)))


def test_sampled_and_partitioned_batches_are_induced_subgraphs(subgraph_loader):
    batches = [*subgraph_loader.iter_training_batches(), *subgraph_loader.iter_evaluation_batches()]
    for batch in batches:
        nodes = get_batch_nodes(batch)
        subgraph = batch.inputs["edges"].to_scipy().toarray()
        np.testing.assert_array_equal(subgraph, ADJACENCY[np.ix_(nodes, nodes)])
        np.testing.assert_array_equal(
            nodes[batch.output_rows.numpy()], SPLIT_NODES[batch.split_indices.numpy()]
        )
