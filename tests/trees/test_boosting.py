"""The tree models against LightGBM's own objectives, and their state and determinism."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.trees import fit_model

from ld2bench import Graph
from ld2bench.trees import LabelTreeModel, TreeModel

NODE_COUNT = 300
TASKS = ["binary", "multiclass", "multilabel"]
MODELS = pytest.mark.parametrize("model_class", [TreeModel, LabelTreeModel])


def make_problem(task, *, node_count=NODE_COUNT, width=5, sparse=False):
    generator = np.random.default_rng(0)
    features = generator.standard_normal((node_count, width), np.float32)
    scores = features[:, :3] + 0.5 * generator.standard_normal((node_count, 3))
    labels = {
        "binary": scores[:, 0] > 0.5,
        "multiclass": scores.argmax(1),
        "multilabel": scores > 0,
    }
    if sparse:
        features = scipy.sparse.csr_array(features * (features > 1))
    adjacency = make_sparse_matrix(make_random_adjacency(node_count, isolated=3))
    return Graph(adjacency, features), labels[task].astype(np.int64)


@pytest.mark.parametrize("task", TASKS)
def test_margins_match_builtin_objective_with_weights(task):
    graph, labels = make_problem(task)
    weights = np.where(labels[::2] == 1, 3, 1).astype(np.float32)
    settings = {"column_fraction": 1, "row_fraction": 1, "leaves": 4, "min_leaf_rows": 1}
    model, node_set, _ = fit_model(TreeModel, graph, labels, weights=weights, **settings)
    (intercept,) = model.get_state()["intercepts"]

    def fit_builtin(labels, weights, intercept):
        parameters = {"learning_rate": 0.1, "num_leaves": 4, "lambda_l2": 1, "verbosity": -1}
        parameters |= {"objective": "binary" if len(intercept) == 1 else "multiclass"}
        parameters |= {"num_class": len(intercept), "min_data_in_leaf": 1, "num_threads": 1}
        offsets = np.tile(intercept, (len(labels), 1)).squeeze()
        features = graph.features[::2].copy()
        dataset = lightgbm.Dataset(
            features, labels.copy(), weight=weights.copy(), init_score=offsets
        )
        booster = lightgbm.train(parameters, dataset, 10)
        return (
            booster.predict(graph.features[1::2], raw_score=True).reshape(-1, len(intercept))
            + intercept
        )

    if task == "multilabel":
        expected = np.hstack(list(map(fit_builtin, labels[::2].T, weights.T, intercept[:, None])))
    else:
        expected = fit_builtin(labels[::2], weights, intercept)
    np.testing.assert_allclose(model.predict(node_set)[:, -len(intercept) :], expected, atol=1e-4)


@MODELS
@pytest.mark.parametrize("task", TASKS)
def test_restored_model_averages_the_chosen_epochs_of_its_members(model_class, task):
    graph, labels = make_problem(task, width=70, sparse=task == "binary")
    model, node_set, history = fit_model(model_class, graph, labels, leaves=3, members=2)
    restored = model_class(model.config, model.shape)
    restored.load_state(model.get_state())
    assert np.abs(history[1] - history[0]).max() > 0.01
    np.testing.assert_allclose(restored.predict(node_set), (history[0] + history[2]) / 2, atol=1e-5)


@MODELS
def test_logits_are_independent_of_the_other_predicted_nodes(model_class):
    model, node_set, _ = fit_model(model_class, *make_problem("multiclass"), leaves=3)
    subset = replace(node_set, nodes=node_set.nodes[::-7].copy())
    np.testing.assert_array_equal(model.predict(subset), model.predict(node_set)[::-7])


@MODELS
@pytest.mark.parametrize("sparse", [False, True])
def test_logits_are_independent_of_the_thread_count(model_class, sparse):
    original_count, results = torch.get_num_threads(), []
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            problem = make_problem("binary", node_count=2400, width=8, sparse=sparse)
            model, node_set, _ = fit_model(model_class, *problem, leaves=4, epochs=1)
            results.append(model.predict(node_set))
    finally:
        torch.set_num_threads(original_count)
    np.testing.assert_array_equal(*results)


@MODELS
@pytest.mark.parametrize("width", [0, 2])
def test_model_predicts_class_frequencies_without_information(model_class, width):
    graph = Graph(make_sparse_matrix(np.zeros((80, 80))), np.ones((80, width), np.float32))
    labels = (np.arange(80) % 8 == 0).astype(np.int64)
    settings = {"rounds": 0, "min_leaf_rows": 100} if model_class is LabelTreeModel else {}
    model, node_set, _ = fit_model(model_class, graph, labels, **settings)
    np.testing.assert_allclose(model.predict(node_set), [[0, np.log(10.5 / 30.5)]] * 40, atol=1e-6)
