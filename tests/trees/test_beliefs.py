"""The label-dependent columns of `gbdt_labels`: formulas, leaks and what they can learn."""

import numpy as np
import pytest
import scipy.sparse
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.trees import fit_model, make_node_set
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from ld2bench import Graph
from ld2bench.trees import LabelTreeModel, beliefs, cross_fitting, regression
from ld2bench.trees.descriptors import build_descriptors
from ld2bench.trees.estimates import Labels, fit_estimates
from ld2bench.trees.tasks import Task


def make_graph(adjacency, features=None, **fields):
    if features is None:
        features = np.random.default_rng(1).standard_normal((len(adjacency), 3))
    return Graph(make_sparse_matrix(adjacency), features.astype(np.float32), **fields)


def make_fold_inputs(class_count, *, node_count=120, directed=False):
    """Return a task, descriptors, random labels of the even nodes, and four folds of them."""
    task = Task(class_count, is_multilabel=False)
    graph = make_graph(make_random_adjacency(node_count, 8, directed=directed, isolated=2))
    classes = np.random.default_rng(2).integers(class_count, size=node_count // 2)
    labels = Labels(np.arange(0, node_count, 2), task.encode_labels(classes))
    folds = cross_fitting.assign_folds(len(classes), 4, 1.0, seed=0)
    return task, build_descriptors(graph, 2, rank=2), labels, folds


def fix_round_weights(monkeypatch):
    """Replace the fitted weights, which all folds share, with constants for three rounds."""

    def fit_rounds(task, fold_beliefs, samples, max_rounds):
        term_count = len(next(fold_beliefs[0].iter_terms(samples[0].nodes)).values)
        weights = np.full((3, term_count), 0.1, np.float32)
        for fold in fold_beliefs:
            cross_fitting._run_rounds(fold, weights)
        return weights

    monkeypatch.setattr(cross_fitting, "_fit_rounds", fit_rounds)


def compute_validation_auc(graph, labels, **settings):
    model, node_set, _ = fit_model(LabelTreeModel, graph, labels, rank=0, leaves=4, **settings)
    return roc_auc_score(labels[node_set.nodes], model.predict(node_set)[:, 1])


def test_ridge_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(regression, "_RELATIVE_PENALTIES", np.array([0.3]))
    inputs, targets, weights = np.hsplit(np.random.default_rng(0).random((50, 7)), [4, 6])
    ridge = Ridge(alpha=0.3 * weights.sum()).fit(inputs, targets, weights[:, 0])
    actual = regression.apply_ridge(inputs, regression.fit_ridge(inputs, targets, weights[:, 0]))
    np.testing.assert_allclose(actual, ridge.predict(inputs), atol=1e-5)


def test_term_weights_match_logistic_regression():
    generator = np.random.default_rng(0)
    terms = generator.standard_normal((400, 3))
    terms /= np.sqrt(np.square(terms).mean(axis=0))
    targets = terms @ [1, -2, 0] > generator.logistic(size=400)
    weights, _ = regression.fit_term_weights(
        Task(2, is_multilabel=False), terms[:, None], np.zeros((400, 1)), targets[:, None]
    )
    expected = LogisticRegression(fit_intercept=False).fit(terms, targets).coef_[0]
    np.testing.assert_allclose(weights, expected, atol=0.03)


def test_cavity_messages_match_sums_over_the_other_neighbors():
    task, descriptors, labels, _ = make_fold_inputs(2, node_count=40, directed=True)
    estimates = fit_estimates(task, descriptors, labels)
    mean, correlation = 0.4, -0.05
    composition, covariance = np.zeros((2, *estimates.composition.shape), np.float32)
    composition[:, -1], covariance[:, -1] = mean, correlation * mean * (1 - mean)
    estimates = estimates._replace(composition=composition, covariance=covariance)
    state = beliefs.Beliefs(task, descriptors, estimates, labels)
    _, actual = state._sum_messages(0, slice(1), np.arange(40))

    adjacency = descriptors.relations[0].matrix.to_scipy().toarray()
    expected = np.zeros(40)
    for node, neighbor in zip(*adjacency.nonzero(), strict=True):
        members = np.flatnonzero(adjacency[:, neighbor])
        others = state.probabilities[members[members != node], 0]
        variance = len(members) * mean * (1 - mean)
        precision = 1 / (variance * (1 + (len(members) - 1) * correlation)) - 1 / variance
        shortfall = len(members) * mean - others.sum() - 0.5
        expected[node] += precision * shortfall / (1 + precision * others @ (1 - others))
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_backprojection_matches_dense_formula(convert):
    generator = np.random.default_rng(0)
    features = generator.random((50, 12), np.float32) * (generator.random((50, 12)) < 0.3)
    graph = Graph(make_sparse_matrix(make_random_adjacency(50)), convert(features))
    errors, nodes = generator.standard_normal((50, 2), np.float32), np.arange(5, 20)
    counts = np.count_nonzero(features, axis=0)
    scaled = (features - features.mean(0)) / features.std(0) * np.sqrt(counts / (counts + 10))
    actual = build_descriptors(graph, 4, rank=0).backproject_errors(errors, nodes)
    np.testing.assert_allclose(actual, scaled[nodes] @ scaled.T @ errors, atol=1e-4)


@pytest.mark.parametrize(("class_count", "directed"), [(2, False), (3, True)])
def test_training_row_is_independent_of_its_own_label(monkeypatch, class_count, directed):
    fix_round_weights(monkeypatch)
    task, descriptors, labels, folds = make_fold_inputs(class_count, directed=directed)
    hidden, visible = folds[0]
    changed = labels.targets.copy()
    changed[hidden] = np.roll(changed[hidden], 1, axis=1) if class_count > 2 else ~changed[hidden]
    tables = [
        np.hstack(cross_fitting.fit_label_encoder(task, descriptors, variant, folds, 3)[1])
        for variant in (labels, Labels(labels.nodes, changed))
    ]
    np.testing.assert_array_equal(tables[0][hidden], tables[1][hidden])
    assert np.nanmax(np.abs(tables[0][visible] - tables[1][visible])) > 0.01


def test_out_of_fold_margins_are_at_chance_on_random_labels(monkeypatch):
    monkeypatch.setattr(cross_fitting, "_MIN_RELATIVE_GAIN", -1)  # no round is rejected
    task, descriptors, labels, folds = make_fold_inputs(2, node_count=2400)
    encoder, table = cross_fitting.fit_label_encoder(task, descriptors, labels, folds, 4)
    assert len(encoder.round_weights) == 4
    assert roc_auc_score(labels.targets, table.offsets) < 0.58  # 0.5 ± 0.017 without any fit


@pytest.mark.parametrize(
    ("module", "limit"), [(cross_fitting, "_MAX_CONCURRENT_CELLS"), (beliefs, "_CLASS_BLOCK_SIZE")]
)
def test_table_is_independent_of_memory_limits(monkeypatch, module, limit):
    fix_round_weights(monkeypatch)
    arguments = make_fold_inputs(3)
    expected = np.hstack(cross_fitting.fit_label_encoder(*arguments, 3)[1])
    monkeypatch.setattr(module, limit, 2)
    actual = np.hstack(cross_fitting.fit_label_encoder(*arguments, 3)[1])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_table_width_is_independent_of_many_classes():
    tables = [cross_fitting.fit_label_encoder(*make_fold_inputs(count), 1)[1] for count in (16, 40)]
    assert tables[0].columns.shape == tables[1].columns.shape


def test_folds_see_the_label_density_of_validation_nodes(monkeypatch):
    """Three quarters of a training node's neighbors are labeled, and a quarter of any other's."""
    nodes = np.arange(200)
    offsets = np.abs(nodes[:, None] - nodes)
    is_even = nodes % 2 == 0
    adjacency = np.isin(offsets, [2, 4, 6]) | (offsets == 1)
    graph, labels = make_graph(adjacency), nodes // 2 % 2
    folds = []

    def record_folds(*arguments):
        folds.extend(cross_fitting.assign_folds(*arguments))
        return folds

    monkeypatch.setattr("ld2bench.trees.label_model.assign_folds", record_folds)
    fit_model(LabelTreeModel, graph, labels, rank=0, epochs=1)
    densities = adjacency[:, is_even].sum(axis=1) / adjacency.sum(axis=1)
    expected = 100 * densities[~is_even].mean() / densities[is_even].mean()
    assert [len(fold.visible) for fold in folds] == pytest.approx([expected] * 8, abs=1)


def test_rounds_solve_count_constraints():
    """The only feature is the fraction of positive neighbors."""
    generator = np.random.default_rng(0)
    adjacency = make_random_adjacency(1200, 6)
    labels = (generator.random(1200) < 0.3).astype(np.int64)
    fractions = adjacency @ labels / adjacency.sum(axis=1).clip(min=1)
    graph = make_graph(adjacency, fractions[:, None])
    assert compute_validation_auc(graph, labels) > 0.97


@pytest.mark.parametrize("field", ["edge_types", "edge_weights"])
def test_edge_data_separates_homophilous_from_heterophilous_edges(field):
    adjacency = make_random_adjacency(400, 8, directed=True)
    labels = np.random.default_rng(3).integers(2, size=400)
    sources, targets = scipy.sparse.csr_array(adjacency).nonzero()
    is_equal = labels[sources] == labels[targets]
    values = {"edge_types": is_equal.astype(np.int32), "edge_weights": is_equal - np.float32(0.5)}
    assert compute_validation_auc(make_graph(adjacency), labels) < 0.65
    assert compute_validation_auc(make_graph(adjacency, **{field: values[field]}), labels) > 0.98


def test_model_predicts_without_any_visible_label():
    graph = make_graph(make_random_adjacency(200))
    labels = (graph.features[:, 0] > 0).astype(np.int64)
    model, node_set, _ = fit_model(LabelTreeModel, graph, labels, rank=0)
    unlabeled = make_node_set(node_set.inputs, node_set.nodes, 200, node_set.nodes[:0], labels)
    assert roc_auc_score(labels[node_set.nodes], model.predict(unlabeled)[:, 1]) > 0.95
