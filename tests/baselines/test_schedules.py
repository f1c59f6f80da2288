"""The training stages of Polynormer and the learning-rate schedule of NAGphormer."""

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency
from helpers.model_harness import ModelHarness, load_builtin_model, make_random_features
from helpers.trials import run_trial_in_process
from torch.nn.utils import parameters_to_vector

from ld2bench.training.trainer import Trainer


@pytest.fixture
def train_polynormer(easy_dataset, monkeypatch):
    """Return a function that runs a trial, and returns its response and the trainer's states.

    A state is the stage, the parameters and the optimizer's step counts at the start of an epoch.
    The last one is that of the finished trial.
    """
    trainers, states, train_epoch = [], [], Trainer.train_epoch

    def record_state(trainer):
        step_counts = {int(state["step"]) for state in trainer.optimizer.state.values()}
        parameters = parameters_to_vector(trainer.network.parameters()).detach()
        states.append((int(trainer.network.is_global), parameters, step_counts))

    def record_epoch(trainer, *arguments):
        trainers.append(trainer)
        record_state(trainer)
        return train_epoch(trainer, *arguments)

    def train(**settings):
        response = run_trial_in_process(
            easy_dataset, "polynormer", mode="full", hidden=8, layers=1, **settings
        )
        record_state(trainers[-1])
        return response, *zip(*states, strict=True)

    monkeypatch.setattr(Trainer, "train_epoch", record_epoch)
    return train


def test_polynormer_switches_stage_after_local_epochs(train_polynormer):
    _, stages, _, _ = train_polynormer(local_epochs=2, epochs=5)
    assert stages[:-1] == (0, 0, 1, 1, 1)


def test_polynormer_global_stage_starts_from_best_local_state(train_polynormer):
    # At this learning rate the validation score soon falls, which ends the local stage.
    _, stages, parameters, step_counts = train_polynormer(epochs=20, patience=2, lr=0.5)
    first_global_index = stages.index(1)
    best_epoch = first_global_index - 2
    assert torch.equal(parameters[first_global_index], parameters[best_epoch])
    assert step_counts[first_global_index] == {best_epoch}


@pytest.mark.parametrize(("local_epochs", "epochs", "expected"), [(15, 16, 0), (1, 25, 1)])
def test_polynormer_ends_in_stage_of_best_epoch(train_polynormer, local_epochs, epochs, expected):
    response, stages, _, _ = train_polynormer(local_epochs=local_epochs, epochs=epochs, lr=0.03)
    assert stages[response.measures.best_epoch - 1] == stages[-1] == expected
    assert response.measures.score > 0.8


@pytest.mark.parametrize("stage", [0, 1])
def test_polynormer_state_dict_restores_stage(stage):
    graph = make_random_adjacency(24), make_random_features(24)
    source, target = (ModelHarness("polynormer", *graph) for _ in range(2))
    source.network.start_stage(stage)
    target.network.start_stage(1 - stage)
    assert not torch.equal(target.compute_logits(), source.compute_logits())
    target.network.load_state_dict(source.network.state_dict())
    assert torch.equal(target.compute_logits(), source.compute_logits())


def test_nagphormer_learning_rate_rises_then_falls_linearly(easy_dataset):
    settings = {"warmup_steps": 3, "decay_steps": 7, "final_lr_factor": 0.2, "lr": 0.01}
    response = run_trial_in_process(
        easy_dataset, "nagphormer", mode="full", epochs=9, hidden=4, hops=1, **settings
    )
    expected = np.interp(np.arange(1, 10), [0, 3, 7], [0, 0.01, 0.002])
    assert response.history.lr == pytest.approx(expected)


def test_nagphormer_warm_up_is_shorter_in_full_batch_mode():
    config = load_builtin_model("nagphormer").Config()
    assert config.for_mode("full").warmup_steps < config.for_mode("minibatch").warmup_steps
