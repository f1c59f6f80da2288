"""Label propagation and Correct & Smooth against dense float64 formulas and PyG."""

import numpy as np
import pytest
import torch
from helpers.devices import on_devices, run_trial_on
from helpers.estimators import (
    ADJACENCY,
    FEATURES,
    LABELS_BY_TASK,
    NODE_COUNT,
    SPLIT,
    fit_pipeline,
    load_task,
    predict_test_nodes,
    restore_estimator,
)
from helpers.trials import run_trial_in_process
from scipy.special import expit, softmax
from torch_geometric.nn import CorrectAndSmooth, LabelPropagation
from torch_geometric.utils import add_self_loops

SYMMETRIC = np.maximum(ADJACENCY, ADJACENCY.T)
EDGE_INDEX = torch.tensor(np.array(SYMMETRIC.nonzero()))
SMALL_MLP = {"hidden": 8, "epochs": 2}


def normalize_adjacency(left=0.5, right=0.5, loops=0):
    adjacency = SYMMETRIC + loops * np.eye(NODE_COUNT)
    degree = adjacency.sum(1).clip(1)
    return degree[:, None] ** -left * adjacency * degree**-right


def encode_training_labels(task):
    labels = LABELS_BY_TASK[task]
    rows = np.hstack([labels, 1 - labels]) if labels.ndim == 2 else np.eye(labels.max() + 1)[labels]
    return rows * np.isin(np.arange(NODE_COUNT), SPLIT.train)[:, None]


def spread(start, alpha, operator, project=lambda values: values):
    values = start
    for _ in range(50):
        values = project(alpha * operator @ values + (1 - alpha) * start)
    return values


def normalize_test_rows(scores, task, prior):
    scores = np.asarray(scores, float)[SPLIT.test]
    if task == "multilabel":
        totals, prior_total = np.tile(scores[:, :3] + scores[:, 3:], 2), prior[0] + prior[3]
    else:
        totals, prior_total = scores.sum(1, keepdims=True), prior.sum()
    probabilities = np.where(totals > 0, scores / totals.clip(1e-300), prior / prior_total)
    return probabilities[:, :3]


def predict_probabilities(pipeline):
    logits = predict_test_nodes(pipeline)
    return expit(logits) if pipeline.shape.multilabel else softmax(logits, 1)


def predict_base(pipeline):
    with torch.no_grad():
        logits = pipeline.model.network(torch.tensor(FEATURES)).double().numpy()
    return expit(np.hstack([logits, -logits])) if pipeline.shape.multilabel else softmax(logits, 1)


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize(
    ("task", "alpha"), [("binary", 0.01), ("multiclass", 0.99), ("multilabel", 0.5)]
)
def test_label_propagation_matches_dense_formula(task, alpha, hops):
    pipeline = fit_pipeline(
        load_task(task, directed=True), "label_propagation", alpha=alpha, hops=hops
    )
    seeds = encode_training_labels(task)
    scores = spread(seeds, alpha, np.linalg.matrix_power(normalize_adjacency(loops=1), hops))
    assert not scores[SPLIT.test].sum(1).all()  # some test nodes are unreachable
    expected = normalize_test_rows(scores, task, seeds.sum(0))
    np.testing.assert_allclose(predict_probabilities(pipeline), expected, atol=1e-5)


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_label_propagation_returns_scores_as_logits_without_normalize(task):
    pipeline = fit_pipeline(load_task(task), "label_propagation", alpha=0.5, normalize=False)
    scores = spread(encode_training_labels(task), 0.5, normalize_adjacency(loops=1))[SPLIT.test]
    expected = scores[:, :3] - scores[:, 3:] if task == "multilabel" else scores
    np.testing.assert_allclose(predict_test_nodes(pipeline), expected, atol=1e-6)


def test_label_propagation_matches_pyg():
    seeds = encode_training_labels("multiclass")
    edge_index = add_self_loops(EDGE_INDEX, num_nodes=NODE_COUNT)[0]
    scores = LabelPropagation(50, 0.75)(
        torch.tensor(seeds).float(), edge_index, post_step=lambda z: z
    )
    actual = predict_probabilities(fit_pipeline(load_task(), "label_propagation", alpha=0.75))
    expected = normalize_test_rows(scores, "multiclass", seeds.sum(0))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_label_propagation_balances_the_mass_of_classes(task):
    pipeline = fit_pipeline(
        load_task(task), "label_propagation", alpha=0.5, class_weight="balanced"
    )
    seeds = encode_training_labels(task)
    seeds = seeds / seeds.sum(0)
    expected = normalize_test_rows(
        spread(seeds, 0.5, normalize_adjacency(loops=1)), task, seeds.sum(0)
    )
    np.testing.assert_allclose(predict_probabilities(pipeline), expected, atol=1e-5)


def test_label_propagation_selects_alpha_with_best_validation_score():
    dataset = load_task("binary")
    scores = [
        run_trial_in_process(dataset, "label_propagation", alpha=alpha).measures.val_score
        for alpha in (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
    ]
    response = run_trial_in_process(dataset, "label_propagation")
    assert response.history.val_score == pytest.approx(scores, abs=1e-6)
    assert response.measures.val_score == max(scores) > min(scores)


@pytest.mark.parametrize("autoscale", [True, False])
@pytest.mark.parametrize(("task", "hops"), [("multiclass", 2), ("multilabel", 1)])
def test_correct_smooth_matches_dense_formula(task, hops, autoscale):
    settings = {"correct_alpha": 0.8, "correct_norm": "row", "scale": 1.5, "hops": hops}
    settings |= {"smooth_alpha": 0.6, "smooth_norm": "column", "autoscale": autoscale}
    pipeline = fit_pipeline(load_task(task), "correct_smooth", **settings, **SMALL_MLP)
    base, seeds = predict_base(pipeline), encode_training_labels(task)
    is_training = seeds.any(1, keepdims=True)
    errors = (seeds - base) * is_training
    operator = np.linalg.matrix_power(normalize_adjacency(1, 0), hops)
    if autoscale:
        residuals = spread(errors, 0.8, operator, lambda values: values.clip(-1, 1))
        factor = abs(errors[SPLIT.train]).sum(1).mean() / abs(residuals).sum(1).clip(1e-30)
        residuals *= np.where(factor > 1000, 1, factor)[:, None]
    else:
        residuals = 1.5 * spread(errors, 0.8, operator, lambda z: np.where(is_training, errors, z))
    operator = np.linalg.matrix_power(normalize_adjacency(0, 1), hops)
    start = np.where(is_training, seeds, base + residuals)
    scores = spread(start, 0.6, operator, lambda values: values.clip(0, 1))
    expected = normalize_test_rows(scores, task, np.ones(scores.shape[1]))
    np.testing.assert_allclose(predict_probabilities(pipeline), expected, atol=1e-4)


@pytest.mark.parametrize("autoscale", [True, False])
def test_correct_smooth_matches_pyg(autoscale):
    settings = {"correct_alpha": 0.8, "smooth_alpha": 0.6, "autoscale": autoscale, "scale": 1.5}
    pipeline = fit_pipeline(load_task(), "correct_smooth", **settings, **SMALL_MLP)
    oracle = CorrectAndSmooth(50, 0.8, 50, 0.6, autoscale, 1.5)
    labels, nodes = torch.tensor(LABELS_BY_TASK["multiclass"]), torch.tensor(SPLIT.train)
    arguments = labels[nodes], nodes, EDGE_INDEX
    corrected = oracle.correct(torch.tensor(predict_base(pipeline)).float(), *arguments)
    expected = normalize_test_rows(oracle.smooth(corrected, *arguments), "multiclass", np.ones(3))
    np.testing.assert_allclose(predict_probabilities(pipeline), expected, atol=1e-4)


def test_correct_smooth_improves_on_its_mlp_with_homophily(easy_dataset):
    response = run_trial_in_process(easy_dataset, "correct_smooth", hidden=2, epochs=1, lr=1e-4)
    assert len(response.history.val_score) == 1 + 6 + 6
    assert response.history.val_score[0] < 0.7 < 0.9 < response.measures.score


@pytest.mark.parametrize("model", ["label_propagation", "correct_smooth"])
def test_restored_state_gives_equal_logits(model):
    settings = SMALL_MLP if model == "correct_smooth" else {"class_weight": "balanced"}
    pipeline = fit_pipeline(load_task("multilabel", inductive=True), model, **settings)
    expected = predict_test_nodes(pipeline)
    np.testing.assert_array_equal(predict_test_nodes(restore_estimator(pipeline)), expected)


@on_devices
@pytest.mark.parametrize("model", ["label_propagation", "correct_smooth"])
def test_device_scores_equal_host_scores(model, device, easy_dataset):
    settings = SMALL_MLP if model == "correct_smooth" else {}
    expected = run_trial_in_process(easy_dataset, model, **settings).measures.score
    actual = run_trial_on(device, easy_dataset, model, **settings).measures.score
    assert actual == pytest.approx(expected, abs=0.05)
