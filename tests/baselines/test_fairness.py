"""The rules that make the built-in networks comparable."""

import pytest

from ld2bench import settings
from ld2bench.models.loading import load_model
from ld2bench.models.search import build_search_space
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import find_model

STOPPING_RULES = {"minibatch": (500, 50), "full": (2500, 250)}


@pytest.fixture(scope="module")
def networks():
    classes = {name: load_model(find_model(name)) for name in get_builtin_model_paths()}
    return {
        name: item for name, item in classes.items() if issubclass(item.Config, settings.Config)
    }


@pytest.mark.parametrize("mode", STOPPING_RULES)
def test_networks_share_stopping_rule(networks, mode):
    configs = {name: network.Config().for_mode(mode) for name, network in networks.items()}
    actual = {name: (config.epochs, config.patience) for name, config in configs.items()}
    assert actual == dict.fromkeys(networks, STOPPING_RULES[mode])


def test_every_network_searches_optimizer_and_features(networks):
    for name, network in networks.items():
        space = build_search_space(network, built_in=True)
        assert space.keys() >= {"optimizer", "features", "lr", "weight_decay"}, name


def test_default_search_space_contains_that_of_mlp(networks):
    class UserModel(networks["mlp"]):
        search = {}

    actual = build_search_space(UserModel)
    for name, expected in build_search_space(networks["mlp"], built_in=True).items():
        assert set(actual[name]) >= set(expected), name


def test_full_batch_defaults_yield_to_assigned_value():
    config = settings.Config(epochs=500).for_mode("full")
    assert (config.epochs, config.patience) == (500, 250)


def test_full_batch_defaults_yield_to_redeclared_field():
    class Config(settings.Config):
        patience: settings.Count = 7

    config = Config().for_mode("full")
    assert (config.epochs, config.patience) == (2500, 7)
