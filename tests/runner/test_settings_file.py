import tomllib

import pytest

from ld2bench.errors import InputError
from ld2bench.runner.presets import select_settings
from ld2bench.runner.settings_file import validate_table_path, write_tuned_settings
from ld2bench.utils.files import read_toml

TABLE_PATH = ("mlp", "my graph@0a1b", "standard", "full")
HEADER = '[mlp."my graph@0a1b".standard.full]'
SETTINGS = {"source": "search, 4 trials × 1 split", "lr": 1e-05, "channels": ["a"], "norm": True}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "settings.toml"


def read_table(path):
    table = read_toml(path)
    for key in TABLE_PATH:
        table = table[key]
    return table


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment, with no final newline",
        "# Reviewer 2\n[mlp]  # all graphs\nhidden   = 5  # narrow\n\n[sgc]\nhops = 1\n",
        "mlp.hidden = 5  # a dotted key\n",
        '[mlp.cora]\nlr = 0.1\n[sgc]\nhops = 1\n[mlp."my graph@0a1b"]  # out of order\nlr = 0.2\n',
        "\ufeff[mlp]\r\nhidden = 5  # saved on Windows\r\n",
    ],
)
def test_repeated_write_preserves_existing_text(path, text):
    path.write_bytes(text.encode())
    write_tuned_settings(path, TABLE_PATH, {"source": "first", "hidden": 8, "lr": 0.5})
    write_tuned_settings(path, TABLE_PATH, SETTINGS)
    expected_prefix = text.removeprefix("\ufeff").replace("\r\n", "\n")
    assert path.read_text("utf-8").startswith(expected_prefix)
    assert read_table(path) == SETTINGS


def test_write_preserves_hand_written_values_and_comments_of_its_table(path):
    path.write_text(
        f"{HEADER}\n# Budget\nepochs = 9  # short\nlr = 0.5  # a guess\n\n[sgc]\na = 1\n"
    )
    write_tuned_settings(path, TABLE_PATH, SETTINGS)
    write_tuned_settings(path, TABLE_PATH, SETTINGS | {"lr": 0.25})
    assert read_table(path) == SETTINGS | {"lr": 0.25, "epochs": 9}
    text = path.read_text("utf-8")
    assert "# Budget\nepochs = 9  # short\nlr = 0.25  # tuned; was 0.5 # a guess\n" in text
    assert tomllib.loads(text)["sgc"] == {"a": 1}


def test_write_keeps_note_of_hand_written_value_that_is_no_longer_searched(path):
    path.write_text(f"{HEADER}\nhidden = 5  # narrow\n")
    write_tuned_settings(path, TABLE_PATH, {"hidden": 64})
    write_tuned_settings(path, TABLE_PATH, SETTINGS)
    assert read_table(path) == SETTINGS
    assert "# hidden: was 5 # narrow" in path.read_text("utf-8")


def test_write_drops_unsearched_values_of_format_1_table(path):
    text = f'{HEADER}\nsource = "search, 3 trials × 1 split"\nepochs = 3\ndeterministic = false\n'
    path.write_text(text, encoding="utf-8")
    write_tuned_settings(path, TABLE_PATH, SETTINGS)
    assert read_table(path) == SETTINGS


def test_none_value_survives_round_trip(path):
    write_tuned_settings(path, TABLE_PATH, {"norm": None, "lr": 0.1})
    selected = select_settings(read_toml(path), dict.fromkeys(TABLE_PATH, 1))
    assert selected == {"norm": None, "lr": 0.1}


def test_write_follows_symbolic_link(path):
    path.with_name("link.toml").symlink_to(path)
    write_tuned_settings(path.with_name("link.toml"), TABLE_PATH, SETTINGS)
    assert read_table(path) == SETTINGS


@pytest.mark.parametrize("text", ["mlp = { hidden = 5 }\n", "[mlp\n"])
def test_validation_rejects_file_that_cannot_receive_table(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match=r"settings\.toml"):
        validate_table_path(path, TABLE_PATH)
