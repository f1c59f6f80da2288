"""Entire trials, run in this process."""

import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers.binary_task import ADJACENCY, FEATURES, LABELS, NODE_COUNT, SPLIT, load_binary_task
from helpers.graphs import make_random_adjacency
from helpers.trials import make_trial_request, run_trial_in_process
from sklearn.metrics import roc_auc_score

from ld2bench.ipc.requests import ResourceLimits, TuningOptions
from ld2bench.runner.suite import PAPER_MODELS
from ld2bench.training.trainer import Trainer
from ld2bench.trial.execute import run_trial


def run_with_predictions(dataset, model, path, **settings):
    request = make_trial_request(dataset, model, **settings)
    response = run_trial(request.model_copy(update={"predictions": path}))
    return response, pd.read_csv(path)


def run_tuning_trial(pruning_thresholds, **settings):
    request = make_trial_request(load_binary_task(), "mlp", **settings)
    options = TuningOptions(pruning_thresholds=pruning_thresholds)
    return run_trial(request.model_copy(update={"search": options})).measures


@pytest.mark.integration
@pytest.mark.parametrize("model", PAPER_MODELS)
def test_predictions_are_independent_of_test_labels(model, tmp_path):
    flipped_labels = LABELS.copy()
    flipped_labels[SPLIT.test] = 1 - LABELS[SPLIT.test]
    path = tmp_path / "predictions.csv"
    original, original_table = run_with_predictions(load_binary_task(), model, path, epochs=4)
    flipped, flipped_table = run_with_predictions(
        load_binary_task(labels=flipped_labels), model, path, epochs=4
    )
    pd.testing.assert_frame_equal(
        original_table.drop(columns="label"), flipped_table.drop(columns="label")
    )
    assert original.history.val_score == flipped.history.val_score
    assert original.measures.accuracy == pytest.approx(1 - flipped.measures.accuracy)


@pytest.mark.integration
@pytest.mark.parametrize("mode", ["minibatch", "full"])
@pytest.mark.parametrize("model", ["ld2", "pprgo", "gcnjk"])
def test_inductive_training_is_independent_of_test_nodes(model, mode):
    adjacency, features = ADJACENCY.copy(), FEATURES.copy()
    other_adjacency = make_random_adjacency(NODE_COUNT, 20, seed=1)
    adjacency[SPLIT.test] = other_adjacency[SPLIT.test]
    adjacency[:, SPLIT.test] = other_adjacency[:, SPLIT.test]
    features[SPLIT.test] = 100 * features[SPLIT.test] + 50
    modified = {"adjacency": adjacency, "features": features}

    def compute_history(**overrides):
        dataset = load_binary_task(**overrides)
        history = run_trial_in_process(dataset, model, mode=mode, epochs=3).history
        return history.loss, history.val_score

    assert compute_history(inductive=True) == compute_history(inductive=True, **modified)
    assert compute_history() != compute_history(**modified)


def test_scores_use_weights_of_best_epoch(tmp_path):
    response, table = run_with_predictions(
        load_binary_task(), "mlp", tmp_path / "predictions.csv", patience=7, lr=0.05
    )
    measures, val_scores = response.measures, response.history.val_score
    assert measures.best_epoch == 1 + np.argmax(val_scores) == measures.epochs - 7
    assert val_scores[-1] < max(val_scores)
    for split_name, expected in [("val", measures.val_score), ("test", measures.score)]:
        rows = table[table.split == split_name]
        assert roc_auc_score(rows.label, rows.p_1) == pytest.approx(expected, abs=2e-3)


def test_learning_rate_halves_after_epochs_without_improvement():
    settings = {"lr": 0.04, "halve_lr_after": 2, "patience": 5}
    rates = run_trial_in_process(load_binary_task(), "mlp", **settings).history.lr
    assert rates[0] == 0.04
    assert [after / before for before, after in pairwise(rates[-6:])] == [1, 1, 0.5, 1, 0.5]


def test_split_measures_depend_on_split_and_not_on_model():
    dataset = load_binary_task(split=None)
    first, other_model, other_run = (
        run_trial_in_process(dataset, model, run=run, epochs=1).measures
        for model, run in [("mlp", 0), ("sgc", 0), ("mlp", 1)]
    )
    assert (first.train_count, first.val_count, first.test_count) == (120, 60, 60)
    assert first.split_digest == other_model.split_digest != other_run.split_digest


def test_tuning_trial_has_no_test_scores():
    measures = run_tuning_trial({}, epochs=3)
    assert (measures.score, measures.accuracy, measures.roc_auc) == (None, None, None)


def test_tuning_trial_stops_below_pruning_threshold():
    assert run_tuning_trial({12: 1.1}, epochs=30).epochs == 3  # four steps in each epoch


def test_score_is_undefined_with_note_when_test_nodes_have_one_class():
    labels = LABELS.copy()
    labels[SPLIT.test] = 0
    measures = run_trial_in_process(load_binary_task(labels=labels), "mlp", epochs=2).measures
    assert measures.score is None
    assert "one class" in measures.notes[0]


@pytest.mark.integration
@pytest.mark.parametrize("model", ["ld2", "pprgo"])
def test_results_are_unchanged_by_skipping_unlabeled_rows_and_spilling_to_disk(model, tmp_path):
    labels = np.where(np.arange(NODE_COUNT) % 3, LABELS, -1)
    dataset = load_binary_task(labels=labels, split=None)
    request = make_trial_request(dataset, model, epochs=3)
    spilled = run_trial(request.model_copy(update={"limits": ResourceLimits(max_ram_bytes=1)}))
    assert spilled.measures.diagnostics["mapped_bytes"] > 0
    expected, _ = run_with_predictions(dataset, model, tmp_path / "predictions.csv", epochs=3)
    assert spilled.history.loss == expected.history.loss
    assert spilled.measures.score == expected.measures.score


@pytest.mark.integration
@pytest.mark.parametrize("model", ["ld2", "mixhop"])
def test_bfloat16_losses_approximate_float32_losses(model):
    float32, bfloat16 = (
        run_trial_in_process(load_binary_task(), model, precision=precision, epochs=3)
        for precision in ("fp32", "bf16")
    )
    assert bfloat16.history.loss != float32.history.loss
    assert bfloat16.history.loss == pytest.approx(float32.history.loss, abs=0.03)


def test_cpu_trial_is_deterministic_without_the_setting():
    assert run_trial_in_process(load_binary_task(), "mlp", epochs=1).deterministic


def test_notes_list_only_nondeterminism_warnings(monkeypatch):
    message = "put_ does not have a deterministic implementation"
    train_epoch = Trainer.train_epoch

    def train_epoch_with_warnings(*arguments):
        warnings.warn(message, stacklevel=1)
        warnings.warn("unrelated", stacklevel=1)
        return train_epoch(*arguments)

    monkeypatch.setattr(Trainer, "train_epoch", train_epoch_with_warnings)
    response = run_trial_in_process(load_binary_task(), "mlp", epochs=2, deterministic=True)
    assert response.measures.notes == [message]
