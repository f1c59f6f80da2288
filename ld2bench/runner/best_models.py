"""The links OUT/models/best-DATASET, to the saved models that validation scores choose."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path

from ld2bench.records import Record
from ld2bench.records.selection import select_best_cell
from ld2bench.records.store import RecordStore
from ld2bench.utils.files import get_temporary_path
from ld2bench.utils.iterables import group_by

logger = logging.getLogger(__name__)


def link_best_models(store: RecordStore, records: Sequence[Record]) -> dict[str, Path]:
    """Update the link of each dataset of `records`. Return the chosen directories by dataset."""
    directories = {}
    for name, dataset_records in group_by(
        records, lambda record: record.trial.dataset.name
    ).items():
        link = store.get_best_model_link(name)
        if record := _select_best_record(store, dataset_records):
            directories[name] = store.get_model_directory(record.trial)
            _replace_link(link, directories[name])
        elif link.is_symlink():
            link.unlink(missing_ok=True)
    return directories


def _select_best_record(store: RecordStore, records: Sequence[Record]) -> Record | None:
    """Return the best run of the best cell, among those that have a saved model."""
    is_saved = {
        record.trial.id: store.get_model_directory(record.trial).is_dir() for record in records
    }
    saved_records = [record for record in records if is_saved[record.trial.id]]
    if not saved_records:
        return None
    # Scores of earlier data, or under another metric or protocol, are not comparable.
    saved_records.sort(key=lambda record: record.selected or record.finished)
    dataset_key = _get_dataset_key(saved_records[-1])
    current_digests = {record.trial.model: record.trial.model_digest for record in saved_records}
    saved_cells = {
        record.trial.cell
        for record in saved_records
        if _get_dataset_key(record) == dataset_key
        and record.trial.model_digest == current_digests[record.trial.model]
    }
    cells = group_by(records, lambda record: record.trial.cell)
    best_cell = select_best_cell([cell for key, cell in cells.items() if key in saved_cells])
    return max(
        (record for record in best_cell or [] if is_saved[record.trial.id]),
        key=lambda record: record.measures.val_score or 0,
        default=None,
    )


def _get_dataset_key(record: Record) -> tuple:
    info = record.trial.dataset
    return info.digest, info.protocol, info.metric, info.positive_index, info.inductive


def _replace_link(link: Path, directory: Path) -> None:
    temporary_path = get_temporary_path(link.parent, uuid.uuid4().hex)
    try:
        temporary_path.symlink_to(directory.name, target_is_directory=True)
        temporary_path.replace(link)
    except OSError as error:  # some file systems have no links
        logger.warning("Cannot link %s to %s: %s.", link, directory.name, error.strerror)
    finally:
        temporary_path.unlink(missing_ok=True)
