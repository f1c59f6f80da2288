"""The harness's side of the contract of `Estimator`."""

import numpy as np
import pandas as pd
import pytest
from helpers.estimators import FEATURES, LABELS_BY_TASK, NODE_COUNT, SPLIT, load_task
from helpers.trials import make_trial_request, run_local_class
from sklearn.metrics import accuracy_score

from ld2bench import Estimator, settings
from ld2bench.ipc.requests import (
    InspectionRequest,
    MemoryEstimateRequest,
    SettingsQuery,
    TuningOptions,
)
from ld2bench.models.base import ContractError
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.registry.source import find_model
from ld2bench.trial.execute import run_trial
from ld2bench.trial.inspection import inspect_model, resolve_settings
from ld2bench.trial.memory_estimation import estimate_memory

LABELS = LABELS_BY_TASK["multiclass"]


class RoundsConfig(settings.BaseConfig):
    epochs: int = 100
    patience: int = 100
    class_weight: settings.ClassWeight = "none"


def run_fit(fit, dataset=None, uses_labels=False, **values):
    """Run an estimator whose `fit` is the function `fit` of the training."""
    attributes = {
        "Config": RoundsConfig,
        "uses_labels": uses_labels,
        "fit": lambda _, training: fit(training),
        "predict": lambda _, node_set: node_set.take("x")[:, :3],
    }
    return run_local_class(
        dataset or load_task(), type("Probe", (Estimator,), attributes), **values
    )


def iter_rounds(correct_counts, confidence=1):
    """Yield logits that classify the given numbers of validation nodes correctly."""
    for count in correct_counts:
        is_wrong = np.arange(len(SPLIT.val)) >= count
        yield confidence * np.eye(3)[(LABELS[SPLIT.val] + is_wrong) % 3]


def capture_training(**options):
    trainings = []
    run_fit(trainings.append, **options)
    return trainings[0]


@pytest.mark.parametrize(
    ("values", "expected_index", "expected_count"),
    [({}, 4, 6), ({"patience": 2}, 1, 4), ({"epochs": 1}, 0, 1)],
)
def test_stop_early_applies_stopping_rule(values, expected_index, expected_count):
    indices, counts = [], [3, 9, 9, 6, 12, 3]
    response = run_fit(
        lambda training: indices.append(training.stop_early(iter_rounds(counts))), **values
    )
    assert indices == [expected_index]
    assert response.history.val_score == [count / 30 for count in counts[:expected_count]]


def test_select_best_ignores_epochs_and_patience():
    indices = []
    rounds = iter_rounds([9, 3, 3, 12])
    run_fit(lambda training: indices.append(training.select_best(rounds)), epochs=1, patience=1)
    assert indices == [3]


def test_select_best_breaks_ties_by_validation_loss():
    indices, rounds = [], [*iter_rounds([30]), *iter_rounds([30], confidence=5)]
    run_fit(lambda training: indices.append(training.select_best(rounds)))
    assert indices == [1]


def test_each_stage_has_its_own_best_round():
    indices = []

    def fit(training):
        for counts in ([15, 3], [3, 6, 3]):
            indices.append(training.stop_early(iter_rounds(counts)))

    measures = run_fit(fit, patience=1).measures
    assert (indices, measures.epochs, measures.best_epoch) == ([0, 1], 5, 4)


def test_validation_score_is_that_of_predict():
    response = run_fit(lambda training: training.stop_early(iter_rounds([3])))
    assert (response.history.val_score, response.measures.val_score) == ([0.1], 1)


def test_fit_and_scoring_have_separate_clocks(monkeypatch):
    clock = [0]
    monkeypatch.setattr(PhaseProfiler, "read_clock", lambda _: clock[0])

    class SlowLogits(np.ndarray):
        @property
        def shape(self):
            clock[0] += 1
            return super().shape

    def iter_slow_rounds():
        for logits in iter_rounds([3, 6]):
            clock[0] += 100
            yield logits.view(SlowLogits)

    def fit(training):
        training.stop_early(iter_slow_rounds())
        clock[0] += 1000

    response = run_fit(fit)
    assert response.history.train_s == [100, 200]
    assert (response.measures.train_s, response.measures.validate_s) == (1200, 2)


@pytest.mark.parametrize(
    ("rounds", "error_type", "message"),
    [
        ([], ContractError, "got no round"),
        ([np.zeros(30)], ContractError, r"logits of shape \(30, 3\); got \(30,\)"),
        ([np.full((30, 3), np.nan)], FloatingPointError, "not finite"),
    ],
)
def test_invalid_rounds_are_rejected(rounds, error_type, message):
    with pytest.raises(error_type, match=message):
        run_fit(lambda training: training.stop_early(rounds))


def test_node_sets_have_no_labels_without_uses_labels():
    assert capture_training().validation.training_labels.size == 0


def test_inductive_validation_graph_maps_the_training_nodes():
    training = capture_training(dataset=load_task(inductive=True), uses_labels=True)
    validation = training.validation
    assert (training.train.graph_node_count, validation.graph_node_count) == (60, 90)
    np.testing.assert_array_equal(validation.take("x"), FEATURES[SPLIT.val])
    training_rows = validation.take("x", validation.training_nodes)
    np.testing.assert_array_equal(training_rows, FEATURES[SPLIT.train])
    np.testing.assert_array_equal(validation.training_labels, LABELS[SPLIT.train])


def test_balanced_weights_give_each_class_equal_mass():
    training = capture_training(class_weight="balanced")
    assert np.bincount(training.labels, training.weights) == pytest.approx([20, 20, 20])


def test_estimator_cannot_modify_the_scored_nodes():
    def fit(training):
        training.validation.nodes[:] = 0

    assert run_fit(fit).measures.val_score == 1


@pytest.mark.parametrize("mode", ["minibatch", "full"])
def test_estimator_ignores_global_gradient_settings(mode):
    query = SettingsQuery(
        dataset=load_task().info, mode=mode, settings={}, if_present={"epochs": 3, "lr": 0.1}
    )
    response = inspect_model(
        InspectionRequest(model=find_model("label_propagation"), cases=[query])
    )
    (resolved,) = response.cases
    assert not {"epochs", "lr", "batch_size", "optimizer"} & {*resolved.settings, *response.search}
    assert (resolved.training_mode or mode, resolved.uses_labels) == ("full", True)


def test_missing_requirement_is_reported_with_its_install_command():
    model_class = type("Trees", (Estimator,), {"requires": {"absent_module": "package[extra]"}})
    query = SettingsQuery(dataset=load_task().info, mode="full", settings={})
    reason = resolve_settings(model_class, "Trees", query).unsupported
    assert reason == "it needs absent_module: run `pip install 'package[extra]'`"


def test_tuning_trial_is_not_pruned():
    request = make_trial_request(load_task(), "label_propagation")
    options = TuningOptions(pruning_thresholds={0: 2.0, 1: 2.0})
    measures = run_trial(request.model_copy(update={"search": options})).measures
    assert (measures.epochs, measures.score) == (7, None)


def test_saved_predictions_give_the_recorded_score(tmp_path):
    path = tmp_path / "predictions.csv"
    request = make_trial_request(load_task(), "label_propagation")
    measures = run_trial(request.model_copy(update={"predictions": path})).measures
    table = pd.read_csv(path)
    assert len(table) == NODE_COUNT
    for name, expected in [("val", measures.val_score), ("test", measures.score)]:
        rows = table[table.split == name]
        assert accuracy_score(rows.label, rows.predicted) == pytest.approx(expected)


def test_memory_estimate_grows_with_the_node_count(easy_dataset):
    small, large = (
        estimate_memory(
            MemoryEstimateRequest(
                job=make_trial_request(dataset, "label_propagation"), on_gpu=False
            ),
            baseline_bytes=0,
        )
        for dataset in (load_task(), easy_dataset)
    )
    assert large.ram_bytes / small.ram_bytes == pytest.approx(2, rel=0.1)
