"""Training labels as a model input."""

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.binary_task import ADJACENCY, LABELS, NODE_COUNT, SPLIT, load_binary_task
from helpers.graphs import make_sparse_matrix
from helpers.modules import LinearModule, resolve_module
from helpers.trials import run_local_class
from torch import nn

from ld2bench import Edges, Gather, Graph, Model, Rows, settings
from ld2bench.models.adapters import adapt_module

pytestmark = pytest.mark.user_models

MULTILABELS = np.random.default_rng(0).integers(2, size=(NODE_COUNT, 3))
FEATURES = np.c_[np.arange(NODE_COUNT), np.ones(NODE_COUNT)]  # the first column is the node id
STYLES = ["names", "data", "edges", "rows", "gather"]


def make_recording_class(style, calls):
    """Return a class that appends (node ids, y, train_mask, ids in the loss) to `calls`."""

    def record(network, ids, y, train_mask, output_ids=None):
        calls.append([ids.long().numpy(), y.numpy(), train_mask.numpy(), None])
        # The logits carry the node ids to `loss`.
        return (ids if output_ids is None else output_ids)[:, None] + 0 * network.linear.bias

    def loss(self, logits, labels):
        calls[-1][-1] = logits[:, 0].long().numpy()
        return logits.sum()

    class NamedArguments(LinearModule):
        def reset_parameters(self):
            calls.clear()  # of the probe

        def forward(self, x, edge_index, y, train_mask):
            return record(self, x[:, 0], y, train_mask)

    class DataArgument(NamedArguments):
        def forward(self, data):
            return record(self, data.x[:, 0], data.y, data["train_mask"])

    class RowsModel(Model):
        def __init__(self, config, shape):
            super().__init__(config, shape)
            self.linear = nn.Linear(1, shape.classes)

        def forward(self, x, y, train_mask, edges=None):
            return record(self, x[:, 0], y, train_mask)

    class EdgesModel(RowsModel):
        Config = settings.MessagePassingConfig

        @staticmethod
        def precompute(graph, config):
            return {"x": graph.feature_rows(), "edges": Edges(graph.adjacency)}

    class GatherModel(RowsModel):
        @staticmethod
        def precompute(graph, config):
            weights = Rows(graph.adjacency.to_scipy() + scipy.sparse.eye_array(graph.nodes))
            return {"x": graph.feature_rows(), "near": Gather(weights, graph.feature_rows())}

        def forward(self, x, near, y, train_mask):
            return record(self, near.rows[:, 0], y, train_mask, x[:, 0])

    NamedArguments.loss = RowsModel.loss = loss
    classes = NamedArguments, DataArgument, EdgesModel, RowsModel, GatherModel
    return classes[STYLES.index(style)]


def record_calls(style, labels, mode, inductive=False, **options):
    calls = []
    dataset = load_binary_task(features=FEATURES, labels=labels, inductive=inductive)
    options |= {"mode": mode, "features": "raw", "epochs": 2, "batch_size": 40}
    run_local_class(dataset, make_recording_class(style, calls), **options)
    return calls


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("mode", ["minibatch", "full"])
@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("labels", [LABELS, MULTILABELS], ids=["binary", "multilabel"])
def test_visible_labels_are_training_labels_outside_loss(labels, inductive, mode, style):
    calls = record_calls(style, labels, mode, inductive)
    assert calls[0][-1] is not None
    assert calls[0][2].any()
    for ids, y, train_mask, loss_ids in calls:
        hidden_ids = [] if loss_ids is None else loss_ids
        assert np.isin(hidden_ids, SPLIT.train).all()
        np.testing.assert_array_equal(
            train_mask, np.isin(ids, np.setdiff1d(SPLIT.train, hidden_ids))
        )
        np.testing.assert_array_equal(y[train_mask], labels[ids[train_mask]])
        assert (y[~train_mask] == -1).all()


@pytest.mark.parametrize("style", ["data", "gather"])
def test_inputs_are_independent_of_validation_and_test_labels(style):
    flipped = np.where(np.isin(np.arange(NODE_COUNT), SPLIT.train), LABELS, 1 - LABELS)
    np.testing.assert_equal(
        record_calls(style, flipped, "minibatch"), record_calls(style, LABELS, "minibatch")
    )


def test_label_rate_sets_visible_fraction_of_new_sample_in_each_step():
    calls = record_calls("names", LABELS, "full", label_rate=0.75)
    first, second = (train_mask for _, _, train_mask, loss_ids in calls if loss_ids is not None)
    assert first.sum() == second.sum() == 90
    assert (first != second).any()


@pytest.mark.parametrize("mode", ["minibatch", "full"])
def test_model_that_echoes_labels_scores_at_chance(mode):
    class Echo(LinearModule):
        def forward(self, x, edge_index, y):
            return 10 * (y[:, None] == torch.arange(2)) + 0 * self.linear(x)

    response = run_local_class(load_binary_task(), Echo, mode=mode, epochs=2)
    assert (response.measures.val_score, response.measures.score) == (0.5, 0.5)
    assert response.history.loss == pytest.approx([np.log(2)] * 2, abs=1e-5)


def test_node_attribute_named_like_labels_is_not_an_input():
    attributes = dict.fromkeys(["y", "train_mask", "pos"], LABELS)
    graph = Graph(make_sparse_matrix(ADJACENCY), np.float32(FEATURES), node_attributes=attributes)
    model_class = adapt_module(LinearModule)
    inputs = model_class.precompute(graph, model_class.Config())
    assert inputs["node_values"].values.keys() == {"n_id", "pos"}


def test_data_module_uses_labels_only_if_it_reads_them():
    class FeaturesOnly(LinearModule):
        def forward(self, data):
            return self.linear(data.to("cpu").x)

    dataset = load_binary_task()
    without_labels = resolve_module(dataset, FeaturesOnly)
    with_labels = resolve_module(dataset, make_recording_class("data", []))
    assert (without_labels.uses_labels, with_labels.uses_labels) == (False, True)
    assert with_labels.settings.keys() - without_labels.settings.keys() == {"label_rate"}
