"""Resolution of FILE.py:Class."""

from typing import get_args

import pytest

from ld2bench.errors import InputError
from ld2bench.records import Mode
from ld2bench.registry.builtin import MODES
from ld2bench.registry.source import find_model, split_class_name


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("net.py:Wide", ("net.py", "Wide")),
        (r"C:\models\net.py:Wide", (r"C:\models\net.py", "Wide")),
        (r"C:\models\net.py", (r"C:\models\net.py", None)),
        ("a.py:b/net.py", ("a.py:b/net.py", None)),
    ],
)
def test_split_class_name_keeps_colons_of_path(reference, expected):
    assert split_class_name(reference) == expected


def test_classes_of_one_file_have_distinct_names_and_digests(tmp_path):
    (tmp_path / "net.py").touch()
    sources = [find_model(f"{tmp_path}/net.py{suffix}") for suffix in ("", ":Wide", ":Deep")]
    assert [source.name for source in sources] == ["net", "Wide", "Deep"]
    assert len({source.digest for source in sources}) == 3


@pytest.mark.parametrize("class_name", ["", "a b", "Net()"])
def test_find_model_rejects_invalid_class_name(class_name):
    with pytest.raises(InputError, match=r"FILE\.py:Class"):
        find_model(f"net.py:{class_name}")


def test_modes_equal_those_of_schema():
    assert get_args(Mode) == MODES


@pytest.mark.parametrize(("model", "expected"), [("mlp", ()), ("gbdt", ("lightgbm",))])
def test_only_the_libraries_of_a_model_are_preloaded(model, expected):
    assert find_model(model).list_preloaded_modules() == expected
