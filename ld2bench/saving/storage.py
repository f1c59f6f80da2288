"""The files of a saved model: safetensors, JSON and text. Reading them executes no code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ld2bench.data.dataset import Split
from ld2bench.data.encoding import DatasetEncoding
from ld2bench.kernels.arrays import to_host, view_as_tensor
from ld2bench.models.scaling import StandardScaler
from ld2bench.saving.manifest import (
    MANIFEST_FILE_NAME,
    SOURCE_DIRECTORY_NAME,
    FileChecksum,
    ModelManifest,
    make_corruption_error,
    verify_files,
)
from ld2bench.utils.directories import write_directory_atomically

_ENCODING_FILE_NAME = "encoding.json"
_NODE_IDS_FILE_NAME = "node_ids.json"
_WEIGHTS_FILE_NAME = "weights.safetensors"
_ARRAYS_FILE_NAME = "arrays.safetensors"


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The content of a saved model's directory. Node indices refer to `node_ids`.

    Attributes:
        manifest: The content of model.json.
        encoding: How the dataset's columns became features and classes.
        node_ids: The id of each node of the training dataset.
        split: The trial's training, validation and test nodes.
        training_labels: The labels of `split.train`. Empty unless they are an input of the model.
        weights: A network's state dict, or an estimator's arrays and text.
        scalers: The scaler of each standardized input.
        fitted_arrays: The arrays of a `Recording`.
        fixed_inputs: The per-node arrays that precomputation cannot reproduce, by name.
    """

    manifest: ModelManifest
    encoding: DatasetEncoding
    node_ids: np.ndarray
    split: Split
    training_labels: np.ndarray
    weights: Mapping[str, Tensor | str]
    scalers: Mapping[str, StandardScaler]
    fitted_arrays: Mapping[str, np.ndarray]
    fixed_inputs: Mapping[str, np.ndarray]


def write_saved_model(directory: Path, saved: SavedModel, source_files: Mapping[str, str]) -> None:
    """Replace `directory` atomically. `source_files` maps relative paths to text."""
    text_weights = [name for name, value in saved.weights.items() if isinstance(value, str)]
    file_by_weight = {name: f"weights_{index}.txt" for index, name in enumerate(text_weights)}
    text_files = {
        _ENCODING_FILE_NAME: saved.encoding.model_dump_json(indent=1),
        _NODE_IDS_FILE_NAME: json.dumps(saved.node_ids.tolist(), separators=(",", ":")),
    } | {file_name: str(saved.weights[name]) for name, file_name in file_by_weight.items()}
    tensors = {name: value for name, value in saved.weights.items() if isinstance(value, Tensor)}

    with write_directory_atomically(directory) as temporary_directory:
        for file_name, text in text_files.items():
            (temporary_directory / file_name).write_bytes(text.encode())
        _write_tensors(temporary_directory / _WEIGHTS_FILE_NAME, tensors)
        _write_tensors(temporary_directory / _ARRAYS_FILE_NAME, _name_arrays(saved))
        paths = sorted(temporary_directory.iterdir())
        files = {path.name: FileChecksum.from_file(path) for path in paths}
        for name, text in source_files.items():
            path = temporary_directory / SOURCE_DIRECTORY_NAME / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        manifest = saved.manifest.model_copy(
            update={"text_weights": file_by_weight, "files": files}
        )
        content = manifest.model_dump_json(indent=1) + "\n"
        (temporary_directory / MANIFEST_FILE_NAME).write_bytes(content.encode())


def read_saved_model(directory: Path, manifest: ModelManifest) -> SavedModel:
    """Read the files of `manifest`. Raise InputError if one is corrupt."""
    verify_files(directory, manifest)
    try:
        return _read_files(directory, manifest)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        reason = f"its files do not match {MANIFEST_FILE_NAME} ({type(error).__name__})"
        raise make_corruption_error(directory, reason) from error


def _read_files(directory: Path, manifest: ModelManifest) -> SavedModel:
    # Tensors are mapped from the file, so that a large basis is not held in memory twice.
    tensors = safetensors.torch.load_file(directory / _ARRAYS_FILE_NAME)
    arrays = {name: to_host(tensor) for name, tensor in tensors.items()}

    def get_group(group: str) -> dict[str, np.ndarray]:
        prefix = f"{group}/"
        return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}

    node_ids = json.loads((directory / _NODE_IDS_FILE_NAME).read_bytes())
    weights: dict[str, Any] = safetensors.torch.load_file(directory / _WEIGHTS_FILE_NAME)
    for name, file_name in manifest.text_weights.items():
        weights[name] = (directory / file_name).read_bytes().decode()
    return SavedModel(
        manifest=manifest,
        encoding=DatasetEncoding.model_validate_json(
            (directory / _ENCODING_FILE_NAME).read_bytes()
        ),
        node_ids=np.array(node_ids, object if isinstance(node_ids[0], str) else np.int64),
        split=Split._make(arrays[f"split/{name}"] for name in Split._fields),
        training_labels=arrays["labels/train"],
        weights=weights,
        scalers={
            name: StandardScaler(mean, arrays[f"scale/{name}"])
            for name, mean in get_group("mean").items()
        },
        fitted_arrays=get_group("fitted"),
        fixed_inputs=get_group("fixed"),
    )


def _name_arrays(saved: SavedModel) -> dict[str, Tensor]:
    groups: dict[str, Mapping[str, Any]] = {
        "split": saved.split._asdict(),
        "labels": {"train": saved.training_labels},
        "mean": {name: scaler.mean for name, scaler in saved.scalers.items()},
        "scale": {name: scaler.scale for name, scaler in saved.scalers.items()},
        "fitted": saved.fitted_arrays,
        "fixed": saved.fixed_inputs,
    }
    return {
        f"{group}/{name}": view_as_tensor(array)
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }


def _write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    host_tensors, addresses = {}, set()
    for name, tensor in tensors.items():
        host_tensor = tensor.detach().cpu().contiguous()
        address = host_tensor.untyped_storage().data_ptr()
        # The format has no shared storage, which tied weights use.
        host_tensors[name] = host_tensor.clone() if address in addresses else host_tensor
        addresses.add(address)
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.torch.save_file(host_tensors, path)
        path.chmod(mode)  # safetensors ignores the umask, and makes the file private
    except SafetensorError as error:  # such as a full disk, after which the trial runs again
        raise OSError(f"Cannot write {path.name}: {error}") from None
