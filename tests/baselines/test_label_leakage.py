"""Every built-in model that takes labels as input, found from the registry."""

import numpy as np
import pytest
from helpers.estimators import LABELS_BY_TASK, SPLIT, load_task
from helpers.trials import run_trial_in_process

import ld2bench
from ld2bench.data.generators import block_model
from ld2bench.models.loading import load_model
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import find_model
from ld2bench.training.early_stopping import EarlyStopping
from ld2bench.training.labels import find_label_parameters
from ld2bench.training.scoring import Scorer

MODEL_CLASSES = {name: load_model(find_model(name)) for name in get_builtin_model_paths()}
LABEL_MODELS = [
    name
    for name, model_class in MODEL_CLASSES.items()
    if getattr(model_class, "uses_labels", False) or find_label_parameters(model_class)
]


def get_short_settings(model):
    fields = MODEL_CLASSES[model].Config.model_fields
    return {name: value for name, value in {"epochs": 4, "hidden": 8}.items() if name in fields}


def test_registry_yields_the_label_models():
    assert {"label_propagation", "correct_smooth", "gbdt_labels"} <= set(LABEL_MODELS)


@pytest.mark.parametrize("model", LABEL_MODELS)
def test_score_is_at_chance_on_shuffled_labels(model):
    source = block_model(nodes=1200, edges=6000, features=4, classes=2, homophily=0.95, signal=2.0)

    def measure_scores(labels):
        dataset = ld2bench.load(source.adjacency(), features=source.features, labels=labels)
        measures = run_trial_in_process(dataset, model, **get_short_settings(model)).measures
        return [measures.val_score, measures.score]

    # The standard deviation of ROC-AUC on 300 nodes with random labels is 0.033.
    shuffled_labels = np.random.default_rng(0).permutation(source.labels)
    assert measure_scores(shuffled_labels) == pytest.approx([0.5, 0.5], abs=0.11)
    assert min(measure_scores(np.array(source.labels))) > 0.9


@pytest.mark.parametrize("model", LABEL_MODELS)
@pytest.mark.parametrize(("task", "inductive"), [("multiclass", False), ("multilabel", True)])
def test_every_round_is_independent_of_validation_and_test_labels(
    model, task, inductive, monkeypatch
):
    """The choice of rounds may depend on validation labels, so it is fixed to the last round."""
    compute_score, record_epoch = Scorer.compute_score, EarlyStopping.record_epoch
    monkeypatch.setattr(
        EarlyStopping, "record_epoch", lambda self, epoch, *_: record_epoch(self, epoch, epoch)
    )

    def collect_logits(changed_nodes):
        scored_logits = []

        def record_logits(scorer, logits, labels):
            scored_logits.append(np.array(logits))
            return compute_score(scorer, logits, labels)

        monkeypatch.setattr(Scorer, "compute_score", record_logits)
        labels = LABELS_BY_TASK[task].copy()
        labels[changed_nodes] = (labels[changed_nodes] + 1) % (labels.max() + 1)
        dataset = load_task(task, labels=labels, inductive=inductive)
        run_trial_in_process(dataset, model, **get_short_settings(model))
        assert len(scored_logits) > 4  # the rounds, then the test nodes
        return scored_logits

    expected = collect_logits([])
    np.testing.assert_equal(collect_logits(np.concatenate([SPLIT.val, SPLIT.test])), expected)
    assert not np.array_equal(collect_logits(SPLIT.train)[0], expected[0])
