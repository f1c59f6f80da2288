"""Pickling and fingerprints of classes that are passed by value."""

import subprocess
import sys
from functools import partial

import pytest
import torch

from ld2bench import InputError
from ld2bench.registry.source import find_model

pytestmark = pytest.mark.user_models

CELL = """
import functools
import torch
from torch import nn
from ld2bench import Model, settings

SCALE = 1.5
TABLE = torch.tensor([2.5])

def apply_power(x, power=2):
    return SCALE * x**power + TABLE

class Config(settings.Config):
    hidden: int = 16

def make_layer(shift):
    class Layer(nn.Module):
        @staticmethod
        def activate(x):
            return x.relu()

        @torch.no_grad()
        def forward(self, x):
            return self.activate(apply_power(x)) + shift + 0.25

    return Layer

LAYER = functools.partial(make_layer(7))

class Net(Model):
    search = {"lr": [0.125]}

    def __init__(self, config: Config, shape):
        super().__init__(config, shape)
        self.layer = LAYER()

UNUSED = "first"
"""


def compute_cell_digest(code, filename="<cell-1>", name="__main__"):
    namespace = {"__name__": name}
    exec(compile(code, filename, "exec"), namespace)
    return find_model(namespace["Net"]).digest


@pytest.mark.parametrize("name", ["__main__", "no_such_module"])
def test_fingerprint_ignores_comments_locations_and_unused_values(name):
    digest = partial(compute_cell_digest, name=name)
    moved = "# a comment\n\n" + CELL.replace('"first"', '"second"')
    assert digest(CELL) == digest(CELL) == digest(moved, "<cell-2>")


@pytest.mark.parametrize(
    "edit",
    [
        ("1.5", "1.6"),
        ("[2.5]", "[2.6]"),
        ("power=2", "power=3"),
        ("= 16", "= 17"),
        ("relu", "tanh"),
        ("0.25", "0.35"),
        ("+ shift", "- shift"),
        ("make_layer(7)", "make_layer(8)"),
        ("0.125", "0.135"),
        ("Layer(nn.Module)", "Layer(nn.Identity)"),
    ],
    ids=lambda edit: edit[0],
)
def test_fingerprint_changes_with_behavior(edit):
    assert compute_cell_digest(CELL.replace(*edit)) != compute_cell_digest(CELL)


def test_fingerprint_covers_imported_user_modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user_sizes.py").write_text("WIDTH = 4")
    code = "import user_sizes\nclass Net:\n    def forward(self): return user_sizes.WIDTH"
    first = compute_cell_digest(code)
    sys.modules["user_sizes"].WIDTH = 5
    assert compute_cell_digest(code) != first
    del sys.modules["user_sizes"]


def test_find_model_rejects_unpicklable_class(tmp_path):
    with (tmp_path / "log").open("w") as log:

        class Logging(torch.nn.Module):
            def forward(self, x, edge_index):
                log.write("step")

        with pytest.raises(InputError, match="Put it in a file"):
            find_model(Logging)


def test_class_with_cyclic_data_has_digest():
    code = "LOOP = [{}]\nLOOP.append(LOOP)\nclass Net:\n    def forward(self): return LOOP"
    assert compute_cell_digest(code.format(1)) != compute_cell_digest(code.format(2))


ANNOTATED_CELL = """
import dataclasses, typing
from torch import Tensor, nn
from ld2bench import Model, settings
if typing.TYPE_CHECKING:
    from somewhere import Undefined

@dataclasses.dataclass
class Sizes:
    width: int = 3

class Config(settings.Config):
    hidden: int = 16

class Net(Model):
    depth: int = 2

    def __init__(self, config: Config, shape):
        self.sizes = Sizes()

    def forward(self, x: Tensor, mask: Undefined = None) -> Tensor:
        return x
"""


@pytest.mark.integration
@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs lazy annotations")
def test_annotated_class_survives_pickling():
    namespace = {"__name__": "__main__"}
    exec(ANNOTATED_CELL, namespace)
    source = find_model(namespace["Net"])
    # In a new process, since cloudpickle returns the original class in this one.
    code = """if True:
        import sys
        from ld2bench.registry.pickling import deserialize_model_class
        model = deserialize_model_class(sys.stdin.read())
        print(model.__annotations__, model.Config(hidden="4").hidden, model(None, None).sizes)
    """
    output = subprocess.check_output([sys.executable, "-c", code], input=source.pickled, text=True)
    assert output.strip() == "{'depth': <class 'int'>} 4 Sizes(width=3)"
    assert (
        source.digest == find_model(namespace["Net"]).digest == compute_cell_digest(ANNOTATED_CELL)
    )
