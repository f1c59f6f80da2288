"""`list models`, `list datasets`, `list suites` and `list studies`."""

from typing import Annotated

import typer

from ld2bench.cli.options import AsJson
from ld2bench.cli.output import print_json, print_rows
from ld2bench.errors import make_unknown_name_error
from ld2bench.studies import STUDIES
from ld2bench.utils.files import read_toml

app = typer.Typer(help="List models, datasets, suites or studies.", no_args_is_help=True)

_MODEL_COLUMNS = ("name", "modes", "family", "precompute", "train", "infer", "memory")
_DATASET_COLUMNS = ("name", "origin", "task", "nodes", "edges", "features", "classes")
_COMPLEXITY_LEGEND = (
    "n nodes, m edges, d degree, F width, C classes, L layers, K hops, I epochs, b batch size,\n"
    "k retained neighbors, α and ε of personalized PageRank.\n"
    "Memory is what training needs on the device. See one model with: ld2bench list models NAME"
)


@app.command("models")
def list_models(
    name: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False
) -> None:
    """List each model's modes, family and complexity, or the settings of the model NAME."""
    from ld2bench.registry import builtin  # noqa: PLC0415  # too slow for --help

    if name is not None:
        _print_model_details(name, as_json)
        return
    rows = [
        builtin.read_model_metadata(model_name) for model_name in builtin.get_builtin_model_paths()
    ]
    if as_json:
        print_json(rows)
        return
    print_rows([{**row, **row["complexity"]} for row in rows], _MODEL_COLUMNS)
    typer.echo(f"\n{_COMPLEXITY_LEGEND}")


def _print_model_details(name: str, as_json: bool) -> None:
    from ld2bench.registry import builtin  # noqa: PLC0415  # too slow for --help

    model_paths = builtin.get_builtin_model_paths()
    if name.lower() not in model_paths:
        raise make_unknown_name_error("model", name, model_paths)
    name = name.lower()
    metadata, settings = builtin.read_model_metadata(name), builtin.read_default_settings(name)
    if as_json:
        print_json([{**metadata, "settings": settings}])
        return
    typer.echo(builtin.read_model_description(name) + "\n")
    for task, reason in metadata["unsupported"].items():
        typer.echo(f"No {task} form: {reason}.\n")
    rows = [{"setting": key, "default": value} for key, value in settings.items()]
    print_rows(rows, ("setting", "default"))
    preset_path = model_paths[name].with_suffix(".toml")
    if preset_path.exists():
        typer.echo(f"\nPresets that override these: {preset_path}")


@app.command("datasets")
def list_datasets(as_json: AsJson = False) -> None:
    """List the catalog datasets and the generated graphs."""
    from ld2bench.data import catalog  # noqa: PLC0415  # too slow for --help

    print_rows(catalog.list_datasets(), _DATASET_COLUMNS, as_json)


@app.command("suites")
def list_suites(as_json: AsJson = False) -> None:
    """List the built-in suites."""
    from ld2bench.utils.paths import get_suite_paths  # noqa: PLC0415  # too slow for --help

    rows = [{"name": name} | read_toml(path) for name, path in get_suite_paths().items()]
    print_rows(rows, ("name", "description"), as_json)


@app.command("studies")
def list_studies(as_json: AsJson = False) -> None:
    """List the parameter studies."""
    rows = [{"name": name, "description": description} for name, description in STUDIES.items()]
    print_rows(rows, ("name", "description"), as_json)
