"""Settings and search spaces that are derived from a module's constructor."""

import pytest
from helpers.modules import LinearModule
from torch_geometric.nn import models

from ld2bench import Shape
from ld2bench.models.adapters import adapt_module
from ld2bench.models.search import build_search_space

pytestmark = pytest.mark.user_models


class Base(LinearModule):
    def __init__(self, in_channels, out_channels, hidden=128, dropout=0.5, high_pass=True):
        super().__init__(in_channels, out_channels)
        self.arguments = hidden, dropout, high_pass


class Ablation(Base):
    def __init__(self, in_channels, out_channels, **kwargs):
        super().__init__(in_channels, out_channels, high_pass=False, **kwargs)


class SecondAblation(Ablation):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, dropout=0.1, **kwargs)


class FixedWidth(Base):
    def __init__(self, in_channels, out_channels, **kwargs):
        Base.__init__(self, in_channels, out_channels, 4, **kwargs)


class IgnoredKeywords(Base):
    def __init__(self, in_channels, out_channels, **kwargs):
        super().__init__(in_channels, out_channels)


class CustomDecay(LinearModule):
    def __init__(self, in_channels, out_channels, weight_decay=5e-4):
        super().__init__(in_channels, out_channels)


@pytest.mark.parametrize(
    ("module_class", "settings", "expected"),
    [
        (Ablation, {"hidden": 16, "dropout": 0.2}, (16, 0.2, False)),
        (SecondAblation, {"hidden": 16}, (16, 0.1, False)),
        (FixedWidth, {"dropout": 0.2, "high_pass": False}, (4, 0.2, False)),
        (IgnoredKeywords, {}, (128, 0.5, True)),
    ],
)
def test_subclass_has_settings_that_its_keywords_reach(module_class, settings, expected):
    model_class = adapt_module(module_class)
    base_settings = {"hidden", "dropout", "high_pass"}
    assert base_settings & model_class.Config.model_fields.keys() == settings.keys()
    network = model_class(model_class.Config(**settings), Shape(5, 4, 3, False, {}))
    assert network.module.arguments == expected


@pytest.mark.parametrize(
    ("module_class", "optimizer", "decay_range"),
    [(CustomDecay, "adam", (1e-6, 1e-2)), (LinearModule, "adamw", (1e-4, 1.0))],
)
def test_constructor_weight_decay_selects_adam(module_class, optimizer, decay_range):
    model_class = adapt_module(module_class)
    assert model_class.Config().optimizer == optimizer
    assert build_search_space(model_class)["weight_decay"] == decay_range


def test_search_attribute_extends_default_space():
    class Searched(models.GCN):
        search = {"hidden_channels": [8], "act": ["relu", "elu"]}

    assert build_search_space(adapt_module(Searched)) == {
        "hidden": [8],
        "act": ["relu", "elu"],
        "layers": [2, 3, 4],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
        "optimizer": ["adamw", "adam"],
        "features": ["auto", "standard", "row_sum", "quantile"],
    }
