"""The LD² network."""

import pytest
from helpers.trials import run_trial_in_process

import ld2bench
from ld2bench.ld2.model import LD2, Config


def test_parameter_count_matches_published_value_on_actor():
    widths = dict(zip("abcde", [932, 298, 932, 932, 932], strict=True))
    network = LD2(Config(hidden=256, layers=3), ld2bench.Shape(7600, 932, 5, False, widths))
    assert sum(parameter.numel() for parameter in network.parameters()) == 1_361_669


@pytest.mark.integration
def test_loss_decreases_with_maximum_high_pass_hops_and_large_features():
    base = ld2bench.load("synth-hetero", scale=0.2)
    dataset = ld2bench.load(base.adjacency(), features=base.features * 1e12, labels=base.labels)
    response = run_trial_in_process(
        dataset, "ld2", channels="high_pass", hops=64, features="raw", epochs=3
    )
    assert response.history.loss[-1] < response.history.loss[0]
