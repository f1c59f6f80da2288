import pytest
from torch import nn
from torch_geometric.nn import models

from ld2bench import InputError
from ld2bench.models.loading import load_model
from ld2bench.registry.source import find_model

pytestmark = pytest.mark.user_models

LAYER_AND_NET_SOURCE = """
from torch import nn

class Layer(nn.Module):
    def forward(self, x, edge_index): ...

class Net(nn.Module):
    label = "net"
    def __init__(self):
        self.layers = [Layer() for _ in range(2)]
    def forward(self, x, edge_index): ...
"""
OTHER_SOURCE = """
class Other(nn.Module):
    label = "other"
    def forward(self, x, edge_index): ...
"""


@pytest.fixture
def load_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # restores sys.path, which load_model modifies

    def load(source, suffix=""):
        path = tmp_path / "user_model.py"
        path.write_text(source)
        return load_model(find_model(f"{path}{suffix}"))

    return load


def test_load_model_selects_class_that_no_other_class_uses(load_source):
    assert load_source(LAYER_AND_NET_SOURCE).label == "net"


def test_load_model_selects_named_class_before_model_variable(load_source):
    source = LAYER_AND_NET_SOURCE + OTHER_SOURCE + "MODEL = Net"
    assert load_source(source, ":Other").label == "other"


def test_load_model_lists_classes_for_unknown_class_name(load_source):
    with pytest.raises(InputError, match="Valid choices: Layer, Net"):
        load_source(LAYER_AND_NET_SOURCE, ":Missing")


def test_load_model_selects_model_variable(load_source):
    assert load_source(LAYER_AND_NET_SOURCE + OTHER_SOURCE + "MODEL = Other").label == "other"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (LAYER_AND_NET_SOURCE + OTHER_SOURCE, r"several models \(Net, Other\)"),
        (LAYER_AND_NET_SOURCE + "MODEL = Layer()", "must be a class"),
        ("from torch_geometric.nn.models import GAT", "MODEL = <class>"),
    ],
    ids=["ambiguous", "instance", "imported"],
)
def test_load_model_rejects_file_without_one_model_class(load_source, source, message):
    with pytest.raises(TypeError, match=message):
        load_source(source)


def test_load_model_rejects_module_without_graph_parameter():
    with pytest.raises(TypeError, match=r"forward\(x, edge_index\)"):
        load_model(find_model(nn.Linear))


def test_load_model_prefixes_label_only_if_builtin_model_has_it():
    assert load_model(find_model(models.GCN)).label == "Own GCN"
    assert not load_model(find_model(models.GAT)).label  # the class name is displayed instead


def test_find_model_rejects_instance():
    with pytest.raises(InputError, match="Pass Identity itself"):
        find_model(nn.Identity())


def test_find_model_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        find_model(tmp_path / "missing.py")


def test_find_model_rejects_file_named_like_builtin_model(tmp_path):
    with pytest.raises(InputError, match="my_gcn"):
        find_model(tmp_path / "gcn.py")


def test_subclass_does_not_inherit_label():
    parent = load_model(find_model("mlp"))
    assert (parent.label, type("Wider", (parent,), {}).label) == ("MLP", "")
