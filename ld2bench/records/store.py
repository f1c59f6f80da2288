"""A results directory: one JSON file per trial under `trials/`, and the files that go with it."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ld2bench.errors import InputError
from ld2bench.records.migrations import migrate_record
from ld2bench.records.schema import FORMAT_VERSION, Record, Trial
from ld2bench.utils.directories import copy_directory
from ld2bench.utils.files import remove_path, write_atomically, write_text
from ld2bench.utils.hashing import compute_digest


class CorruptRecordError(ValueError):
    """A result file cannot be read. The message contains its path."""


def parse_record(content: bytes, source: str | Path) -> Record:
    """Parse the JSON of one record. `source` identifies it in error messages.

    Raises:
        CorruptRecordError: `content` is not a valid record.
        InputError: The record has a newer format than this version can read.
    """
    try:
        fields = json.loads(content)
        if fields["format"] <= FORMAT_VERSION:
            return Record.model_validate(migrate_record(fields))
    except (ValueError, KeyError, TypeError):
        raise CorruptRecordError(f"{source} is corrupt") from None
    raise InputError(f"{source} was written by a newer ld2bench. Upgrade to read it.")


def _read_record(path: Path) -> Record:
    try:
        return parse_record(path.read_bytes(), path)
    except OSError:
        raise CorruptRecordError(f"{path} is corrupt") from None


def _make_slug(text: str) -> str:
    """Reduce `text` to characters that are safe in a file name. The result is not unique."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "unnamed"


def _get_file_stem(trial: Trial) -> str:
    dataset, model = _make_slug(trial.dataset.name), _make_slug(trial.model)
    return f"{dataset}_{model}_{trial.mode}_{trial.run}_{trial.id}"


def get_row_key(trial: Trial) -> tuple[str, ...]:
    """Return a key that is equal for all versions of a model on a dataset in one table."""
    info = trial.dataset
    return info.name, info.protocol, info.metric, trial.model, trial.mode, trial.precision


def _copy_file(source_path: Path, target_path: Path) -> None:
    with write_atomically(target_path) as temporary_path:
        shutil.copyfile(source_path, temporary_path)


@dataclass(frozen=True)
class RecordStore:
    """Reads and writes the records of one results directory."""

    directory: Path

    def get_path(self, trial: Trial) -> Path:
        return self.directory / "trials" / f"{_get_file_stem(trial)}.json"

    def get_predictions_path(self, trial: Trial) -> Path:
        return self.directory / "predictions" / f"{_get_file_stem(trial)}.csv"

    def get_model_directory(self, trial: Trial) -> Path:
        return self.directory / "models" / _get_file_stem(trial)

    def get_best_model_link(self, dataset_name: str) -> Path:
        return self.directory / "models" / f"best-{_make_slug(dataset_name)}"

    def get_log_path(self, trial: Trial) -> Path:
        return self.directory / "logs" / f"{_get_file_stem(trial)}.log"

    def get_source_directory(self, trial: Trial) -> Path:
        return self.directory / "sources" / trial.model_digest

    def load_record(self, trial: Trial) -> Record | None:
        """Return the record of `trial`, or None if it has no file."""
        path = self.get_path(trial)
        return _read_record(path) if path.exists() else None

    def save_record(self, record: Record) -> None:
        """Write `record` atomically, replacing any earlier record of its trial."""
        write_text(self.get_path(record.trial), record.model_dump_json() + "\n")

    def load_records(self) -> tuple[list[Record], list[Path]]:
        """Return every readable record, and the paths of the corrupt files."""
        records, corrupt_paths = [], []
        for path in sorted((self.directory / "trials").glob("*.json")):
            try:
                records.append(_read_record(path))
            except CorruptRecordError:
                corrupt_paths.append(path)
        return records, corrupt_paths

    def load_model_records(self, model_name: str) -> list[Record]:
        """Return the readable records of one model."""
        records = []
        for path in (self.directory / "trials").glob(f"*_{_make_slug(model_name)}_*.json"):
            with suppress(CorruptRecordError):
                records.append(_read_record(path))
        return [record for record in records if record.trial.model == model_name]

    def save_source(self, trial: Trial, files: Mapping[str, str]) -> None:
        """Store the model's `files`, which map relative paths to text, unless they are stored."""
        for name, text in files.items():
            if not (path := self.get_source_directory(trial) / name).exists():
                write_text(path, text)

    def load_source(self, trial: Trial, name: str) -> str | None:
        """Return the stored text of the model's file `name`, or None if it has no such file."""
        path = self.get_source_directory(trial) / name
        return path.read_text("utf-8") if path.is_file() else None

    def get_archive(self, record: Record) -> "RecordStore":
        """Return the results directory that keeps `record` once a rerun has superseded it."""
        environment = record.environment
        version = [record.dependencies, environment.hardware, environment.shared_device]
        return RecordStore(self.directory / "superseded" / compute_digest(version))

    def list_archives(self) -> list["RecordStore"]:
        return [RecordStore(path) for path in sorted(self.directory.glob("superseded/*"))]

    def copy_trial(self, trial: Trial, target: "RecordStore") -> None:
        """Replace the record and the other files of `trial` in `target` with those here."""
        for path, target_path in zip(self._get_paths(trial), target._get_paths(trial), strict=True):
            if path.is_dir():
                copy_directory(path, target_path)
            elif path.exists():
                _copy_file(path, target_path)
            elif target_path.exists():
                remove_path(target_path)

    def delete_trial(self, trial: Trial) -> None:
        for path in reversed(self._get_paths(trial)):
            with suppress(FileNotFoundError):
                remove_path(path)

    def _get_paths(self, trial: Trial) -> list[Path]:
        # The record is last, so that an interrupted copy leaves no record without its files.
        return [
            self.get_model_directory(trial),
            self.get_predictions_path(trial),
            self.get_log_path(trial),
            self.get_path(trial),
        ]
