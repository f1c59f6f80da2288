"""Keep a results directory consistent as models change: sources, stale records and `selected`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import Record, Trial
from ld2bench.records.schema import get_timestamp
from ld2bench.records.store import CorruptRecordError, RecordStore, get_row_key
from ld2bench.registry.dependencies import (
    MISSING_DIGEST,
    DependencyChecker,
    compute_file_digest,
    resolve_dependency,
)
from ld2bench.registry.source import ModelSource
from ld2bench.utils.iterables import group_by

logger = logging.getLogger(__name__)

# The fields that describe a trial without determining its result.
_DESCRIPTIVE_FIELDS = ("label", "settings_source", "base_model", "dataset_notes")


def create_trial_lock(store: RecordStore, trial: Trial) -> BaseFileLock:
    """Return the nonblocking lock that a command holds while it may write the trial's files."""
    return FileLock(store.directory / ".locks" / trial.id, blocking=False)


def archive_record(store: RecordStore, record: Record) -> None:
    """Copy `record` with its files to `superseded/`, if it is a success."""
    if record.status == "ok":
        store.copy_trial(record.trial, store.get_archive(record))


def save_model_source(store: RecordStore, job: TrialRequest, record: Record) -> None:
    """Store the model's files, and the user's other modules that the trial imported."""
    model = job.model
    files = model.files or {f"{Path(model.base_name or model.name).name}.py": model.class_text}
    files = {name: text for name, text in files.items() if text}
    for key, digest in (record.dependencies or {}).items():
        if key.endswith(".py") and not key.startswith("ld2bench:"):
            path = resolve_dependency(key, model)
            if compute_file_digest(path) == digest:
                files[f"imports/{digest}/{path.name}"] = path.read_text("utf-8", "replace")
    store.save_source(job.trial, files)


def _replace_if_unchanged(store: RecordStore, record: Record, replacement: Record | None) -> None:
    """Replace `record`, or with None archive it, unless another command is writing its trial."""
    with suppress(Timeout, CorruptRecordError), create_trial_lock(store, record.trial):
        if (stored := store.load_record(record.trial)) and stored.finished == record.finished:
            if replacement:
                store.save_record(replacement)
            else:
                archive_record(store, record)
                store.delete_trial(record.trial)


def _get_selection_time(record: Record) -> str:
    return record.selected or record.finished


class VersionIndex:
    """The stored records of the models that `jobs` run, on every dataset."""

    def __init__(self, store: RecordStore, jobs: Sequence[TrialRequest]) -> None:
        self._store = store
        self._cells = {job.trial.cell for job in jobs}
        self._models = {(job.trial.model, job.trial.model_digest): job.model for job in jobs}
        model_names = {name for name, _ in self._models}
        self._records = [
            record for name in model_names for record in store.load_model_records(name)
        ]
        self._superseded_cells = self._find_superseded_cells()

    def archive_stale_records(self, checker: DependencyChecker) -> None:
        """Archive the records whose files have changed, including those of other runs.

        This precedes the first trial, so that an interrupted or narrower command never leaves
        scores of two versions in one row, or an ablation of earlier code beside its model.
        """
        counts: Counter[tuple[str, str]] = Counter()
        for record, reason in [
            *self._iter_stale_records(checker),
            *self._iter_stale_records_of_other_models(checker),
        ]:
            _replace_if_unchanged(self._store, record, replacement=None)
            counts[record.trial.model, reason] += 1
        for (model_name, reason), count in counts.items():
            message = "The results of %s are out of date, because %s. %d moved to %s."
            logger.info(message, model_name, reason, count, self._store.directory / "superseded")

    def select_record(self, record: Record, job: TrialRequest, is_restored: bool) -> Record:
        """Store a reused `record` with the description of `job`, as its row's current version."""
        updates = {
            name: getattr(job, name)
            for name in _DESCRIPTIVE_FIELDS
            if getattr(job, name) != getattr(record, name)
        }
        if record.sweep and not job.sweep:
            updates |= {"sweep": {}, "selected": get_timestamp()}
        if is_restored or job.trial.cell in self._superseded_cells:
            updates["selected"] = get_timestamp()
        if updates:
            record = record.model_copy(update=updates)
            _replace_if_unchanged(self._store, record, replacement=record)
        return record.model_copy(update={"sweep": job.sweep}) if job.sweep else record

    def _iter_current_records(self) -> Iterator[tuple[Record, ModelSource]]:
        """Yield the records that have the source of a model in `jobs`, with that model."""
        for record in self._records:
            if model := self._models.get((record.trial.model, record.trial.model_digest)):
                yield record, model

    def _iter_stale_records(self, checker: DependencyChecker) -> Iterator[tuple[Record, str]]:
        for record, model in self._iter_current_records():
            if record.dependencies is None and record.trial.cell not in self._cells:
                continue
            if reason := checker.find_change(record.dependencies, model):
                yield record, reason

    def _iter_stale_records_of_other_models(
        self, checker: DependencyChecker
    ) -> Iterator[tuple[Record, str]]:
        """Yield the records of models outside `jobs` that loaded a user's file before its edit.

        A record does not hold its model's path, so a file is identified by its name and content.
        """
        reasons = {
            (key, digest): reason
            for record, model in self._iter_current_records()
            for key, digest in (record.dependencies or {}).items()
            if not key.startswith("ld2bench:")
            and digest != MISSING_DIGEST
            and (reason := checker.find_change({key: digest}, model))
        }
        edited_files = list(self._iter_edited_files())
        if not reasons and not edited_files:
            return
        model_names = {name for name, _ in self._models}
        for record in self._store.load_records()[0]:
            trial = record.trial
            if trial.model in model_names:
                continue
            matches = [
                reasons[item] for item in (record.dependencies or {}).items() if item in reasons
            ]
            # An equal digest is a renamed copy of the file, or a variant, which reports omit.
            matches += [
                f"{name} has changed"
                for name, text, model_digest in edited_files
                if trial.model_digest != model_digest
                and self._store.load_source(trial, name) == text
            ]
            if matches:
                yield record, matches[0]

    def _iter_edited_files(self) -> Iterator[tuple[str, str, str]]:
        """Yield (name, earlier text, earlier model digest) for files edited since the last run."""
        records_by_name = group_by(self._records, lambda record: record.trial.model)
        for (model_name, model_digest), model in self._models.items():
            if model.built_in or model_name not in records_by_name:
                continue
            previous = max(records_by_name[model_name], key=_get_selection_time).trial
            if previous.model_digest != model_digest:
                for name, text in model.files.items():
                    if (previous_text := self._store.load_source(previous, name)) not in (
                        None,
                        text,
                    ):
                        yield name, previous_text or "", previous.model_digest

    def _find_superseded_cells(self) -> set[str]:
        """Return the cells of `jobs` after which other code or other settings ran."""
        latest_records = [
            max(records, key=_get_selection_time)
            for records in group_by(self._records, lambda record: record.trial.cell).values()
        ]
        other_records = [
            record for record in latest_records if record.trial.cell not in self._cells
        ]
        return {
            record.trial.cell
            for record in latest_records
            if record.trial.cell in self._cells
            and any(_supersedes(other, record) for other in other_records)
        }


def _supersedes(other: Record, record: Record) -> bool:
    trial, other_trial = record.trial, other.trial
    is_other_code = other_trial.model_digest != trial.model_digest
    is_same_row = get_row_key(other_trial) == get_row_key(trial) and not other.sweep
    return (
        other_trial.model == trial.model
        and (is_other_code or is_same_row)
        and _get_selection_time(other) >= _get_selection_time(record)
    )
