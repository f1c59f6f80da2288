import numpy as np
import pytest
import scipy.sparse
from helpers.binary_task import ADJACENCY, FEATURES, NODE_COUNT, SPLIT, load_binary_task
from helpers.graphs import compute_relative_error, make_sparse_matrix

from ld2bench import Edges, Graph, Model, Rows
from ld2bench.ld2.model import LD2
from ld2bench.settings import Config, MessagePassingConfig
from ld2bench.training.precompute import build_graph, precompute_inputs


def precompute_all_nodes(model_class, config, graph):
    return precompute_inputs(model_class, config, graph, SPLIT, inductive=False, every_node=True)


@pytest.mark.parametrize("sparse", [False, True])
def test_scaled_features_are_independent_of_units(sparse):
    density, zero_column_count = (0.08, 20) if sparse else (1, 0)
    mask = np.random.default_rng(0).random(FEATURES.shape) < density
    features = np.c_[FEATURES[:, 0], FEATURES * mask, np.zeros((NODE_COUNT, zero_column_count))]
    converted = features * np.r_[2, 1e9, 1e-6, 1, 30, 1e4, 1e-3, np.ones(zero_column_count)]
    converted[:, 0] += 500

    def compute_training_rows(values):
        dataset = load_binary_task(features=values)
        assert scipy.sparse.issparse(dataset.features) == sparse
        config = Config().for_dataset(dataset.info)
        inputs = precompute_all_nodes(Model, config, build_graph(dataset)).train.inputs
        return inputs["x"].take(SPLIT.train).to_dense().numpy()

    expected, actual = compute_training_rows(features), compute_training_rows(converted)
    assert compute_relative_error(expected, actual) < 1e-4
    assert (actual[:, 0].mean(), actual[:, 0].std()) == pytest.approx((0, 1), abs=1e-3)


def test_inductive_graphs_omit_unlabeled_nodes_of_later_splits():
    graph = Graph(make_sparse_matrix(ADJACENCY), np.float32(np.arange(NODE_COUNT)[:, None]))
    split = SPLIT._replace(val=SPLIT.val[:-10], test=SPLIT.test[:-10])
    options = {"every_node": True, "hidden_nodes": (SPLIT.val[-10:], SPLIT.test[-10:])}
    config = Config(features="raw")
    inputs = precompute_inputs(Model, config, graph, split, inductive=True, **options)
    for split_inputs, node_count in zip(inputs, [120, 180, NODE_COUNT], strict=True):
        np.testing.assert_array_equal(split_inputs.inputs["x"].values[:, 0], np.arange(node_count))


@pytest.fixture(scope="module")
def channel_rows():
    """Return the features, whose last column is constant, and LD²'s test rows by channel."""
    features = np.float32(np.c_[FEATURES + 1000, np.full(NODE_COUNT, 0.1)])
    graph = Graph(make_sparse_matrix(ADJACENCY), features)
    config = LD2.Config(channels="identity,low_pass", norm=1, features="raw")
    inputs = precompute_all_nodes(LD2, config, graph).test.inputs
    return features, {name: rows.take(SPLIT.test) for name, rows in inputs.items()}


def test_channels_are_standardized_on_training_nodes(channel_rows):
    features, rows_by_channel = channel_rows
    columns = features[:, :-1].astype(np.float64)
    expected = (columns - columns[SPLIT.train].mean(0)) / columns[SPLIT.train].std(0)
    assert compute_relative_error(rows_by_channel["identity"][:, :-1], expected[SPLIT.test]) < 1e-4


def test_constant_column_is_standardized_to_zero(channel_rows):
    _, rows_by_channel = channel_rows
    assert not any(rows[:, -1].any() for rows in rows_by_channel.values())


@pytest.mark.parametrize(
    ("inputs", "config_class", "message"),
    [
        ([Rows(FEATURES)], Config, "must return a dict of Rows, Gather and Edges; got list"),
        ({"x": FEATURES}, Config, "got ndarray for 'x'"),
        ({"x": Rows(FEATURES[:5])}, Config, "'x' of MyNet.precompute must have 240 rows; got 5"),
        (
            {"operator": Edges(make_sparse_matrix(ADJACENCY))},
            Config,
            "'operator', so its Config must subclass MessagePassingConfig; got Config",
        ),
        ({"x": Rows(FEATURES)}, MessagePassingConfig, "must return an Edges input"),
    ],
    ids=["list", "array", "row_count", "unexpected_edges", "missing_edges"],
)
def test_precompute_inputs_rejects_invalid_result(inputs, config_class, message):
    class MyNet(Model):
        @staticmethod
        def precompute(graph, config):
            return inputs

    graph = Graph(make_sparse_matrix(ADJACENCY), np.float32(FEATURES))
    with pytest.raises((TypeError, ValueError), match=message):
        precompute_all_nodes(MyNet, config_class(features="raw"), graph)
