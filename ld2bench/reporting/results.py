"""Reading and deduplication of records from results directories and bundles."""

import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ld2bench.errors import InputError
from ld2bench.records import Record
from ld2bench.records.store import CorruptRecordError, RecordStore, parse_record

Opener = Callable[[Path, str], Any]

# A bundle contains one complete record per line.
BUNDLE_OPENERS: dict[str, Opener] = {".jsonl": open, ".jsonl.gz": gzip.open, ".jsonl.xz": lzma.open}


def read_results(paths: Iterable[Path]) -> tuple[list[Record], list[str]]:
    """Read the records in results directories and bundles.

    Args:
        paths: Output directories of `ld2bench run`, or .jsonl, .jsonl.gz or .jsonl.xz files.

    Returns:
        The records, one per trial and sorted by trial id, and the locations of the corrupt
        records: a file's path, or a bundle's path and line number.

    Raises:
        InputError: A path does not exist, contains no results, or contains a record of a newer
            format.
    """
    records: list[Record] = []
    corrupt_sources: list[str] = []
    for path in dict.fromkeys(paths):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        readable, corrupt = (
            RecordStore(path).load_records() if path.is_dir() else _read_bundle(path)
        )
        if not readable and not corrupt:
            raise InputError(
                f"{path} contains no results. Pass the --out directory of `ld2bench run`, "
                "or a bundle from `ld2bench export --format jsonl`."
            )
        records += readable
        corrupt_sources += map(str, corrupt)
    return deduplicate_records(records), corrupt_sources


def get_default_report_directory(results_path: Path) -> Path:
    """Return `report/` in the results directory, or beside the bundle, at `results_path`."""
    return (results_path if results_path.is_dir() else results_path.parent) / "report"


def _get_bundle_opener(path: Path) -> Opener:
    for suffix, opener in BUNDLE_OPENERS.items():
        if path.name.lower().endswith(suffix):
            return opener
    raise InputError(
        f"{path} is neither a results directory nor a bundle ({', '.join(BUNDLE_OPENERS)})."
    )


def _read_bundle(path: Path) -> tuple[list[Record], list[str]]:
    records, corrupt_sources = [], []
    line_number = 0
    with _get_bundle_opener(path)(path, "rb") as lines:
        try:
            for line_number, line in enumerate(lines, start=1):
                if not line.strip():
                    continue
                source = f"{path}, line {line_number}"
                try:
                    records.append(parse_record(line, source))
                except CorruptRecordError:
                    corrupt_sources.append(source)
        except (EOFError, OSError, lzma.LZMAError, zlib.error):
            corrupt_sources.append(f"{path}, from line {line_number + 1}")
    return records, corrupt_sources


def deduplicate_records(records: Iterable[Record]) -> list[Record]:
    """Return one record per trial, sorted by id. Among duplicates, prefer the latest success."""

    def get_priority(record: Record) -> tuple[bool, str, str]:
        last_used = max(record.finished, record.selected or "")
        return record.status == "ok", last_used, record.model_dump_json()

    by_id: dict[str, Record] = {}
    for record in records:
        previous = by_id.setdefault(record.trial.id, record)
        if previous is not record:
            by_id[record.trial.id] = max(previous, record, key=get_priority)
    return [by_id[trial_id] for trial_id in sorted(by_id)]
