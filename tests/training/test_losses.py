import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from ld2bench.training.class_weights import compute_class_weights
from ld2bench.training.losses import compute_cross_entropy


def compute_balanced_loss(logits, labels):
    weights = torch.from_numpy(compute_class_weights(labels, logits.shape[1]))
    return compute_cross_entropy(logits, torch.from_numpy(labels), weights).item()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_class_weights_match_scikit_learn(labels):
    labels = np.array(labels)
    actual = compute_class_weights(labels, 5)
    np.testing.assert_allclose(actual[labels], compute_sample_weight("balanced", labels), 1e-6)
    assert actual[4] == 1


def test_weighted_loss_matches_scikit_learn():
    labels = np.array([0] * 12 + [1] * 3 + [2])
    logits = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
    weights = compute_sample_weight("balanced", labels)
    expected = log_loss(labels, logits.double().softmax(1).numpy(), sample_weight=weights)
    assert compute_balanced_loss(logits, labels) == pytest.approx(expected, rel=1e-5)


def test_multilabel_loss_balances_each_label():
    labels = (np.random.default_rng(0).random((40, 3)) < [0.1, 0.5, 0]).astype(np.uint8)
    logits = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    losses = [
        log_loss(
            column, scores, labels=[0, 1], sample_weight=compute_sample_weight("balanced", column)
        )
        for column, scores in zip(labels.T, logits.double().sigmoid().numpy().T, strict=True)
    ]
    assert compute_balanced_loss(logits, labels) == pytest.approx(np.mean(losses), rel=1e-5)
