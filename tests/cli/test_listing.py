import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from ld2bench.cli.listing import app
from ld2bench.registry.builtin import get_builtin_model_paths


def run_list_models(*arguments):
    result = CliRunner().invoke(app, ["models", *arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_json_listing_has_every_model_with_both_modes():
    rows = {row["name"]: row for row in json.loads(run_list_models("--json"))}
    assert list(rows) == list(get_builtin_model_paths())
    assert len(rows) >= 27
    assert all(row["modes"] == ["minibatch", "full"] for row in rows.values())


def test_text_listing_shows_modes_family_and_complexity():
    line = next(line for line in run_list_models().splitlines() if line.startswith("ld2 "))
    assert line.split()[1:5] == ["minibatch,full", "decoupled", "K·m·F", "I·L·n·F²"]


def test_model_details_show_equation_limits_settings_and_preset_path():
    text = run_list_models("GloGNN")
    assert "HᵀH" in text
    assert "No inductive form" in text
    assert "glognn.toml" in text
    assert ["gamma", "0.5"] in [line.split() for line in text.splitlines()]


def test_json_model_details_include_inherited_settings():
    [row] = json.loads(run_list_models("resgat", "--json"))
    assert row["settings"].items() >= {"heads": 4, "norm": "layer", "epochs": 500}.items()


@pytest.mark.integration
def test_listing_imports_neither_torch_nor_numba():
    code = (
        "import sys; from ld2bench.cli.listing import list_models;"
        "list_models(); list_models('ld2');"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
