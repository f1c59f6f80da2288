"""Updates of a settings file that preserve its comments and hand-written values."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.items import Table

from ld2bench.errors import InputError
from ld2bench.runner.presets import TablePath
from ld2bench.utils.files import read_toml, write_text

# The comment of a value that `tune` wrote, and may therefore replace or delete.
_TUNED_COMMENT = "# tuned"


def validate_table_path(path: Path, table_path: TablePath) -> None:
    """Raise InputError unless `write_tuned_settings` can write `table_path` in the file `path`."""
    if path.exists():
        read_toml(path)
        _render_update(path, table_path, {"source": ""})


def write_tuned_settings(path: Path, table_path: TablePath, settings: Mapping[str, Any]) -> None:
    """Replace the tuned values of the table `table_path` in the file `path` with `settings`."""
    path = path.resolve()  # an atomic write would replace a symbolic link
    with FileLock(path.with_name(f".{path.name}.lock")):
        write_text(path, _render_update(path, table_path, settings))


def _render_update(path: Path, table_path: TablePath, settings: Mapping[str, Any]) -> str:
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(text)
    values = {name: value for name, value in settings.items() if value is not None}
    if null_names := [name for name in settings if name not in values]:
        values["null"] = null_names
    table: Any = document
    for key in table_path:
        table = table.get(key) if isinstance(table, Mapping) else None
    if isinstance(table, Table) and not table.is_super_table():
        _update_table(table, values)
        return document.as_string()

    # Appending leaves every existing line as it is, whichever syntax defines the parent tables.
    table = tomlkit.table()
    _update_table(table, values)
    header = f"[{'.'.join(tomlkit.key(key).as_string() for key in table_path)}]"
    text = f"{text.rstrip()}\n\n{header}\n{table.as_string()}".lstrip("\n")
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise InputError(
            f"Cannot add the table {header} to {path}, which defines it or a parent as an inline "
            "table, a dotted key or a value. Use a [table] header there, or another --output."
        ) from None
    return text


def _update_table(table: Table, values: Mapping[str, Any]) -> None:
    """Assign `values`. A hand-written value that this replaces is kept in the line's comment."""
    # Format 1 stored every setting of the winner, with no comments.
    is_format_1 = "deterministic" in table and str(table.get("source")).startswith("search, ")
    comments = {}
    for key, item in list(table.value.body):
        if key is None or item.is_table():
            continue
        name, comment = key.key, item.trivia.comment
        is_tuned = comment.startswith(_TUNED_COMMENT) or (is_format_1 and not comment)
        if name in values and is_tuned:
            comments[name] = comment or _TUNED_COMMENT
        elif name in values:
            previous = tomlkit.item(item.unwrap()).as_string()
            comments[name] = f"{_TUNED_COMMENT}; was {previous} {comment}".rstrip()
        elif is_tuned:
            table.remove(name)
            if remainder := comment.removeprefix(_TUNED_COMMENT).lstrip("; "):
                table.add(tomlkit.comment(f"{name}: {remainder}"))
    for name, value in values.items():
        item = tomlkit.item(value)
        item.trivia.comment_ws, item.trivia.comment = "  ", comments.get(name, _TUNED_COMMENT)
        table[name] = item
