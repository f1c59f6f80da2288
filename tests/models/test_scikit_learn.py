"""scikit-learn classifiers as models, against direct fits of the same classifiers."""

import os

import numpy as np
import pytest
import scipy.sparse
import skops.io
from helpers.estimators import (
    FEATURES,
    LABELS_BY_TASK,
    SPLIT,
    fit_pipeline,
    load_task,
    predict_test_nodes,
    restore_estimator,
)
from helpers.trials import make_trial_request
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from ld2bench import InputError
from ld2bench.models.loading import load_model
from ld2bench.models.scikit_learn_state import deserialize_classifiers
from ld2bench.models.search import build_search_space
from ld2bench.registry.source import find_model

FOREST = RandomForestClassifier(5, random_state=0)
PIPELINE = make_pipeline(StandardScaler(), LogisticRegression())
TEST_ROWS = FEATURES[SPLIT.test]
SPARSE_FEATURES = scipy.sparse.csr_array(np.hstack([FEATURES, np.eye(120, 200, dtype=np.float32)]))


def fit_directly(classifier, task="multiclass", features=FEATURES):
    return clone(classifier).fit(features[SPLIT.train], LABELS_BY_TASK[task][SPLIT.train])


def predict_logits(classifier, dataset=None, **settings):
    return predict_test_nodes(fit_pipeline(dataset or load_task(), classifier, **settings))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("classifier", [FOREST, PIPELINE], ids=["forest", "pipeline"])
def test_probabilities_match_direct_fit(classifier, task):
    actual = softmax(predict_logits(classifier, load_task(task)), 1)
    expected = fit_directly(classifier, task).predict_proba(TEST_ROWS)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_pairwise_decision_function_is_converted_to_class_scores():
    expected = fit_directly(SVC()).decision_function(TEST_ROWS)
    actual = predict_logits(SVC(decision_function_shape="ovo"))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_decision_function_gives_the_margins():
    logits = predict_logits(LinearSVC, load_task("binary"))
    expected = fit_directly(LinearSVC(), "binary").decision_function(TEST_ROWS)
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "classifier",
    [SVC(break_ties=True), OutputCodeClassifier(GaussianNB(), random_state=0)],
    ids=["decision_function", "predict"],
)
def test_classes_match_direct_fit_without_probabilities(classifier):
    expected = fit_directly(classifier).predict(TEST_ROWS)
    np.testing.assert_array_equal(predict_logits(classifier).argmax(1), expected)


@pytest.mark.parametrize(
    "classifier", [FOREST, HistGradientBoostingClassifier(max_iter=3)], ids=["sparse", "dense_only"]
)
def test_sparse_features_match_direct_fit(classifier):
    dataset, features = load_task(features=SPARSE_FEATURES), SPARSE_FEATURES.toarray()
    assert scipy.sparse.issparse(dataset.features)
    expected = fit_directly(classifier, features=features).predict_proba(features[SPLIT.test])
    np.testing.assert_allclose(softmax(predict_logits(classifier, dataset), 1), expected, atol=1e-4)


@pytest.mark.parametrize("classifier", [LogisticRegression(), RidgeClassifier()], ids=repr)
def test_class_without_training_node_is_never_predicted(classifier):
    labels = 2 * LABELS_BY_TASK["binary"]
    labels[SPLIT.test[:3]] = 1
    logits = predict_logits(classifier, load_task(labels=labels))
    expected = 2 * fit_directly(classifier, "binary").predict(TEST_ROWS)
    np.testing.assert_array_equal(logits.argmax(1), expected)
    assert softmax(logits, 1)[:, 1].max() < 1e-30


@pytest.mark.parametrize(
    ("classifier", "oracle"),
    [
        (PIPELINE, OneVsRestClassifier(PIPELINE)),
        (LinearSVC(), OneVsRestClassifier(LinearSVC())),
        (FOREST, FOREST),
        (ClassifierChain(GaussianNB()), ClassifierChain(GaussianNB())),
    ],
    ids=["per_label", "per_label_margins", "joint", "joint_only"],
)
def test_multilabel_predictions_match_direct_fit(classifier, oracle):
    logits = predict_logits(classifier, load_task("multilabel"))
    np.testing.assert_array_equal(logits > 0, fit_directly(oracle, "multilabel").predict(TEST_ROWS))


def test_label_that_is_constant_in_training_is_predicted_as_constant():
    labels = LABELS_BY_TASK["multilabel"].copy()
    labels[SPLIT.train, :2] = [0, 1]
    probabilities = expit(predict_logits(FOREST, load_task(labels=labels)))
    np.testing.assert_allclose(probabilities[:, :2], np.tile([0, 1], (30, 1)), atol=1e-9)
    assert probabilities[:, 2].std() > 0.1


def test_settings_reach_nested_parameters():
    actual = predict_logits(PIPELINE, logisticregression__alpha=100, class_weight="balanced")
    oracle = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, class_weight="balanced"))
    expected = fit_directly(oracle).predict_proba(TEST_ROWS)
    np.testing.assert_allclose(softmax(actual, 1), expected, atol=1e-4)


def test_list_setting_restores_tuple_parameter():
    config = load_model(find_model(MLPClassifier)).Config(hidden_layer_sizes=[4, 2])
    assert config.build_estimator().hidden_layer_sizes == (4, 2)


def test_parameter_with_reserved_name_gets_prefix():
    config = load_model(find_model(SVC)).Config(module_class_weight="balanced")
    assert (config.class_weight, config.build_estimator().class_weight) == ("none", "balanced")


@pytest.mark.parametrize(
    ("classifier", "settings", "message"),
    [
        (PIPELINE, {"logisticregression__alpha": -1}, "'alpha' parameter of LogisticRegression"),
        (KNeighborsClassifier, {"class_weight": "balanced"}, "takes no sample_weight"),
        (PIPELINE, {"lr": 0.1}, "Unknown setting 'lr'"),
    ],
)
def test_invalid_setting_is_reported_before_the_trial(classifier, settings, message):
    with pytest.raises(AssertionError, match=message):
        make_trial_request(load_task(), classifier, **settings)


def test_regressor_is_rejected():
    with pytest.raises(TypeError, match="must be a classifier; got LinearRegression"):
        load_model(find_model(LinearRegression()))


def test_random_state_follows_the_run():
    first, repeated, second = (
        predict_logits(RandomForestClassifier(3), run=run) for run in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, second)


def test_identity_depends_on_parameters_and_not_on_fit():
    unfitted, fitted, changed = map(
        find_model, [PIPELINE, fit_directly(PIPELINE), make_pipeline(LogisticRegression(alpha=2))]
    )
    assert unfitted.name == "LogisticRegressionPipeline"
    assert unfitted.digest == fitted.digest != changed.digest


def test_search_attribute_extends_default_space():
    classifier = clone(PIPELINE)
    classifier.search = {"standardscaler__with_std": [True, False]}
    space = build_search_space(load_model(find_model(classifier)))
    assert space == {"logisticregression__alpha": (1e-5, 1e3), **classifier.search}


@pytest.mark.parametrize(
    ("suffix", "expected"), [("", "Pipeline"), (":step", "SVC"), (":SVC", "SVC")]
)
def test_file_yields_outermost_or_named_classifier(suffix, expected, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(
        "from sklearn.pipeline import make_pipeline\nfrom sklearn.svm import SVC\n"
        "step = SVC()\npipeline = make_pipeline(step)\n"
    )
    assert type(load_model(find_model(f"{path}{suffix}")).Config.template).__name__ == expected


@pytest.mark.parametrize(
    "classifier",
    [
        FOREST,
        HistGradientBoostingClassifier(max_iter=3),
        KNeighborsClassifier(),
        GridSearchCV(GaussianNB(), {"var_smoothing": [0.1, 1]}, scoring="accuracy", cv=2),
        make_pipeline(FunctionTransformer(lambda rows: rows**3), SVC()),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_restored_state_gives_equal_logits(classifier):
    pipeline = fit_pipeline(load_task("multilabel"), classifier)
    expected = predict_test_nodes(pipeline)
    np.testing.assert_array_equal(predict_test_nodes(restore_estimator(pipeline)), expected)


def test_state_with_foreign_function_is_rejected():
    content = skops.io.dumps([FunctionTransformer(os.path.basename)])
    with pytest.raises(InputError, match=r"got \w+path.basename"):
        deserialize_classifiers(content, PIPELINE)


def test_functions_with_equal_names_cannot_be_saved():
    steps = [FunctionTransformer(lambda rows: rows**3), FunctionTransformer(lambda rows: -rows)]
    pipeline = fit_pipeline(load_task(), make_pipeline(*steps, GaussianNB()))
    with pytest.raises(InputError, match="<lambda> twice"):
        pipeline.model.get_state()
