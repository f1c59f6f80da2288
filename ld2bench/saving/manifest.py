"""The manifest of a saved model, and the checks of its directory. docs/predict.md has the format.

A model of any released format must open in every later release. A new field needs a default. Any
other change increments `MODEL_FORMAT_VERSION`, and adds a migration to `read_manifest`.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ld2bench.data.dataset import Dataset
from ld2bench.errors import InputError
from ld2bench.utils.hashing import compute_digest

MODEL_FORMAT_VERSION = 1
MANIFEST_FILE_NAME = "model.json"
SOURCE_DIRECTORY_NAME = "source"

_MANIFEST_TYPE = "ld2bench-model"

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _ManifestSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", protected_namespaces=())


class FileChecksum(_ManifestSection):
    size_bytes: int
    sha256: str

    @classmethod
    def from_file(cls, path: Path) -> "FileChecksum":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(size_bytes=path.stat().st_size, sha256=digest)


class SourceReference(_ManifestSection):
    """The identity of the model's code. Only `builtin_name` ever selects code to run."""

    builtin_name: str | None = None
    digest: str
    file_name: str | None = None  # of a user's main file, which is copied to source/
    class_name: str | None = None  # the class that FILE.py:Class selected


class TrainingDataset(_ManifestSection):
    name: str
    protocol: Literal["standard", "paper"]
    metric: str
    node_count: int
    key: str  # the result of `compute_dataset_key`


class InputShape(_ManifestSection):
    """The fields of `Shape`."""

    nodes: int
    features: int
    classes: int
    directed: bool
    widths: dict[str, int]
    edge_types: int
    full_graph_nodes: int | None
    multilabel: bool


class ModelManifest(_ManifestSection):
    """The content of model.json. It shares no class with records, whose format is separate."""

    type: str = _MANIFEST_TYPE
    format: int = MODEL_FORMAT_VERSION
    ld2bench_version: str
    trial_id: str
    model: str
    label: str
    source: SourceReference
    settings: dict[str, Any]
    mode: Literal["minibatch", "full"]  # in which the model was trained
    precision: Literal["fp32", "bf16"]
    seed: int
    run: int
    uses_labels: bool
    dataset: TrainingDataset
    class_names: list[str]
    positive_index: int  # of a binary task's positive class
    threshold_logit: float | None  # the least log-odds of a positive prediction, under f1
    val_score: float | None
    shape: InputShape
    text_weights: dict[str, FileName] = {}  # the file of each text value of an estimator's state
    files: dict[FileName, FileChecksum] = {}


def compute_dataset_key(dataset: Dataset) -> str:
    """Hash the node ids and the encoding, which a saved model holds and a trial's id omits."""
    id_checksums = [dataset.manifest.checksums.get(name) for name in ("ids.npy", "ids.json")]
    return compute_digest([id_checksums, dataset.read_encoding().model_dump_json()])


def is_saved_for_dataset(directory: Path, dataset: Dataset) -> bool:
    """Return True if `directory` holds an intact model with the ids and encoding of `dataset`."""
    try:
        manifest = read_manifest(directory)
        if manifest.dataset.key != compute_dataset_key(dataset):
            return False
        verify_files(directory, manifest)
    except InputError:
        return False
    return True


def make_corruption_error(directory: Path, reason: str) -> InputError:
    return InputError(
        f"The saved model {directory} is corrupt: {reason}. "
        "Copy it again, or repeat `ld2bench run --save-models`."
    )


def read_manifest(directory: Path) -> ModelManifest:
    """Read model.json. Raise InputError if it is absent, foreign, corrupt or of a newer format."""
    try:
        fields = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise _make_foreign_directory_error(directory) from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except ValueError:
        raise make_corruption_error(directory, f"{MANIFEST_FILE_NAME} is not valid JSON") from None
    if not isinstance(fields, dict) or fields.get("type") != _MANIFEST_TYPE:
        raise _make_foreign_directory_error(directory)
    version = fields.get("format")
    if isinstance(version, int) and version > MODEL_FORMAT_VERSION:
        raise InputError(
            f"The saved model {directory} has format {version}, and this ld2bench reads formats up "
            f"to {MODEL_FORMAT_VERSION}. Upgrade ld2bench."
        )
    try:
        return ModelManifest.model_validate(fields)
    except ValidationError as error:
        field_name = ".".join(map(str, error.errors()[0]["loc"]))
        reason = f"the field {field_name} of {MANIFEST_FILE_NAME} is missing or invalid"
        raise make_corruption_error(directory, reason) from None


def verify_files(directory: Path, manifest: ModelManifest) -> None:
    """Raise InputError unless every file of `manifest` has its checksum."""
    for name, expected in manifest.files.items():
        try:
            actual = FileChecksum.from_file(directory / name)
        except OSError as error:
            reason = f"{name} cannot be read ({error.strerror})"
            raise make_corruption_error(directory, reason) from None
        if actual.size_bytes != expected.size_bytes:
            reason = f"{name} has {actual.size_bytes:,} bytes instead of {expected.size_bytes:,}"
            raise make_corruption_error(directory, reason)
        if actual != expected:
            raise make_corruption_error(directory, f"{name} does not match its checksum")


def _make_foreign_directory_error(directory: Path) -> InputError:
    message = (
        "model_directory must be a directory that `ld2bench run --save-models` wrote under "
        f"OUT/models; got {directory}, which "
    )
    if not directory.exists():
        return InputError(message + "does not exist.")
    message += f"has no {MANIFEST_FILE_NAME} of ld2bench."
    if links := sorted([*directory.glob("best-*"), *directory.glob("models/best-*")]):
        message += f" Did you mean {' or '.join(map(str, links))}?"
    return InputError(message)
