import inspect
import typing

import pytest
import torch
from torch_geometric.nn import GCNConv

from ld2bench.trial.pyg_compatibility import guard_pyg_import, patch_pyg_inspector


def test_message_passing_layer_builds_after_patch():
    patch_pyg_inspector()
    output = GCNConv(2, 3)(torch.ones(2, 2), torch.tensor([[0], [1]]))
    assert output.shape == (2, 3)


def require_type_params(annotation, globalns, localns, type_params): ...
def default_type_params(annotation, globalns, localns, type_params=None): ...


@pytest.mark.parametrize(
    ("function", "expected"), [(require_type_params, ()), (default_type_params, None)]
)
def test_patch_adds_default_only_where_missing(monkeypatch, function, expected):
    monkeypatch.setattr(typing, "_eval_type", function)
    patch_pyg_inspector()
    assert inspect.signature(function).parameters["type_params"].default == expected


def test_import_guard_reports_mkl_and_restores_torch():
    show_config = torch.__config__.show
    with guard_pyg_import():
        guarded = torch.__config__.show()
    assert ("USE_MKL=OFF" in guarded) == ("USE_MKL=OFF" in show_config())
    assert torch.__config__.show is show_config
