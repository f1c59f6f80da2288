"""The arguments of `predict`, validated before torch is imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from ld2bench.data.catalog import check_source
from ld2bench.errors import InputError
from ld2bench.runner.console import log_to_stderr
from ld2bench.runner.options import RunOptions
from ld2bench.saving.manifest import read_manifest
from ld2bench.saving.sources import find_saved_source

if TYPE_CHECKING:
    from ld2bench.saving.predictions import Predictions

_HEADER_START = b"node,split,label,predicted,"


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The arguments of `ld2bench.predict`, which documents them."""

    model_directory: str | Path
    dataset: Any
    output: str | Path | None = None
    model: Any = None
    allow_changed_source: bool = False
    device: str = RunOptions.device
    threads: int | None = None
    load_options: Mapping[str, Any] = field(default_factory=dict)


def run_prediction(options: PredictOptions) -> "Predictions":
    """Classify every node of the dataset, and write the table to `options.output` if it is set."""
    limits = RunOptions(device=options.device, threads=options.threads).build_limits()
    directory = Path(options.model_directory).expanduser()
    manifest = read_manifest(directory)
    source = find_saved_source(directory, manifest, options.model, options.allow_changed_source)
    if isinstance(options.dataset, str | Path):
        check_source(str(options.dataset))
    output_path = None if options.output is None else Path(options.output).expanduser()
    if output_path:
        _validate_output_path(output_path)

    from ld2bench.trial.prediction import predict_dataset  # noqa: PLC0415  # imports torch

    with log_to_stderr():
        predictions = predict_dataset(
            directory, manifest, source, options.dataset, options.load_options, limits
        )
    if output_path:
        predictions.write_file(output_path)
    return predictions


def _validate_output_path(path: Path) -> None:
    """Raise InputError unless `path` is writable, and is new or holds earlier predictions."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"output must be a path that ends in .csv; got {str(path)!r}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
        if not path.exists():
            return
        with path.open("rb") as file:
            header = file.readline(1024)
    except OSError as error:
        raise InputError(f"Cannot write predictions to {path}: {error.strerror}.") from None
    header = header.removeprefix(b"\xef\xbb\xbf").replace(b'"', b"")
    if header and not header.startswith(_HEADER_START):
        raise InputError(
            f"output must be a new file or one of earlier predictions; got {path}, which holds "
            "other data."
        )
