"""Write the best settings of the leaderboard's searches into the models' presets.

Usage: python reports/presets.py

A preset of another origin, such as a published one, is kept. The searches started from the
defaults, so a merge with it would give settings that were never evaluated.
"""

from pathlib import Path
from typing import Any

import tomlkit

from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.runner.presets import TablePath, iter_tables, select_settings
from ld2bench.utils.files import read_toml

SETTINGS_PATH = Path(__file__).resolve().parent / "settings/leaderboard.toml"


def update_preset(text: str, table_path: TablePath, settings: dict[str, Any]) -> str:
    """Return the preset file `text` with `settings` as its table DATASET.PROTOCOL.MODE."""
    dataset_name, protocol, mode = table_path
    document = tomlkit.parse(text)
    other_tables = document.unwrap()
    previous = other_tables.get(dataset_name, {}).get(protocol, {}).pop(mode, None)
    if select_settings(other_tables, dict.fromkeys(table_path, 1)):
        return text
    if previous is None:
        return f"{text.rstrip()}\n\n[{'.'.join(table_path)}]\n{tomlkit.dumps(settings)}".lstrip()
    table = document[dataset_name][protocol][mode]
    for name in previous.keys() - settings.keys():
        del table[name]
    table.update(settings)
    return document.as_string()


def main() -> None:
    model_paths = get_builtin_model_paths()
    for (model_name, *table_path), settings in iter_tables(read_toml(SETTINGS_PATH)):
        if model_name in model_paths:  # a variant has no presets
            del settings["presets"]
            path = model_paths[model_name].with_suffix(".toml")
            text = path.read_text(encoding="utf-8") if path.exists() else ""
            path.write_text(update_preset(text, tuple(table_path), settings), encoding="utf-8")


if __name__ == "__main__":
    main()
