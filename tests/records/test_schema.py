"""The stability and the documentation of the stored record format."""

import re
from pathlib import Path
from typing import get_args

import pytest
from helpers.records import make_dataset, make_record
from pydantic import BaseModel

from ld2bench.records import Record
from ld2bench.reporting.export import COLUMNS

ROOT = Path(__file__).parents[2]


def test_only_first_class_as_positive_changes_cell():
    unknown, first, second = (
        make_record(dataset=make_dataset(positive_index=index)).trial.cell for index in (None, 0, 1)
    )
    assert unknown == second != first


@pytest.mark.parametrize("overrides", [{"seed": 1}, {"run": 1}])
def test_seed_and_run_change_id_but_not_cell(overrides):
    default_trial, trial = make_record().trial, make_record(**overrides).trial
    assert trial.id != default_trial.id
    assert trial.cell == default_trial.cell


def iter_field_names(model_class, heading):
    """Yield the docs heading and the field names of `model_class` and of every nested model."""
    yield heading, set(model_class.model_fields)
    for name, field in model_class.model_fields.items():
        for field_type in (field.annotation, *get_args(field.annotation)):
            if isinstance(field_type, type) and issubclass(field_type, BaseModel):
                path = name if model_class is Record else f"{heading}.{name}"
                yield from iter_field_names(field_type, path)


def read_documented_names(heading):
    """Return the names in the first table column of a section of docs/results.md."""
    page = (ROOT / "docs/results.md").read_text("utf-8")
    [section] = re.findall(rf"^#+ `?{re.escape(heading)}`?$(.*?)(?=^#|\Z)", page, re.M | re.S)
    first_cells = re.findall(r"^\|([^|]*)\|", section, re.M)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


EXPECTED_NAMES = dict(iter_field_names(Record, "Stored record")) | {"Export columns": set(COLUMNS)}


@pytest.mark.parametrize("heading", EXPECTED_NAMES)
def test_results_page_defines_every_field(heading):
    assert read_documented_names(heading) == EXPECTED_NAMES[heading]
