"""The decisions of the training loop, in whole trials on a small graph."""

import numpy as np
import pytest
import torch
from helpers.binary_task import NODE_COUNT, SPLIT, load_binary_task
from helpers.trials import run_local_class

import ld2bench
from ld2bench.models.base import ContractError

IMBALANCED_LABELS = (np.arange(NODE_COUNT) % 10 == 0).astype(int)


class Prior(ld2bench.Model):
    """Predicts the same logits for every node."""

    instances = []

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.logits = torch.nn.Parameter(torch.tensor([1.0, 0.0]))
        self.instances.append(self)

    def forward(self, x):
        return self.logits.expand(len(x), 2)


def fit_prior(model_class=Prior, **settings):
    """Return the measures of a trial, and the positive probability of its best epoch."""
    dataset = load_binary_task(labels=IMBALANCED_LABELS, metric="roc_auc")
    response = run_local_class(
        dataset, model_class, mode="full", lr=0.05, weight_decay=0, epochs=60, **settings
    )
    return response.measures, Prior.instances[-1].logits.softmax(0)[1].item()


def test_tied_scores_select_weights_of_lowest_validation_loss():
    measures, probability = fit_prior()
    assert measures.best_epoch > 1
    assert probability == pytest.approx(IMBALANCED_LABELS[SPLIT.val].mean(), abs=0.005)
    assert measures.val_loss == pytest.approx(-0.1 * np.log(0.1) - 0.9 * np.log(0.9), abs=1e-3)


def test_balanced_class_weight_equalizes_learned_prior():
    assert fit_prior(class_weight="balanced")[1] == pytest.approx(0.5, abs=0.02)


def test_custom_loss_receives_class_weights():
    class Weighted(Prior):
        def loss(self, logits, labels, class_weights=None):
            return torch.nn.functional.cross_entropy(logits, labels, class_weights)

    assert fit_prior(Weighted, class_weight="balanced")[1] == pytest.approx(0.5, abs=0.02)


def test_class_weight_is_rejected_if_custom_loss_would_ignore_it():
    class Unweighted(Prior):
        def loss(self, logits, labels):
            return torch.nn.functional.cross_entropy(logits, labels)

    with pytest.raises(ContractError, match="class_weight must be none"):
        fit_prior(Unweighted, class_weight="balanced")
