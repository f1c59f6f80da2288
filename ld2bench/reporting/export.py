"""Export of records as one flat row per trial, or as a bundle of complete records."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ld2bench.records import Record
from ld2bench.reporting.labels import get_model_sort_key
from ld2bench.utils.escaping import escape_spreadsheet

if TYPE_CHECKING:
    import pandas as pd

EXPORTED_MEASURES = (
    "score",
    "val_score",
    "accuracy",
    "roc_auc",
    "majority_accuracy",
    "precompute_s",
    "train_s",
    "validate_s",
    "infer_s",
    "epochs",
    "best_epoch",
    "peak_ram_bytes",
    "peak_anonymous_bytes",
    "baseline_ram_bytes",
    "peak_gpu_bytes",
    "parameters",
    "model_bytes",
)
_COUNT_MEASURES = ("train_count", "val_count", "test_count", "resident_input_bytes")
_CLASS_MEASURES = ("average_precision", "macro_f1", "threshold_logit", "test_positive_count")
# Column name -> attribute path in a Record.
_ATTRIBUTE_PATHS = {
    "dataset": "trial.dataset.name",
    "model": "trial.model",
    "mode": "trial.mode",
    "protocol": "trial.dataset.protocol",
    "run": "trial.run",
    "status": "status",
    "metric": "trial.dataset.metric",
    **{name: f"measures.{name}" for name in EXPORTED_MEASURES},
    "device": "environment.device",
    "precision": "trial.precision",
    "threads": "environment.threads",
    "seed": "trial.seed",
    "hardware": "environment.hardware",
    "cell": "trial.cell",
    "id": "trial.id",
    "settings": "trial.settings",
    **{name: name for name in ("settings_source", "label", "base_model", "sweep")},
    **{name: name for name in ("training_mode", "uses_labels", "finished")},
    **{name: f"measures.{name}" for name in (*_COUNT_MEASURES, "split_digest", "fused")},
    **{
        name: f"environment.{name}"
        for name in ("backend", "placement", "step_type", "shared_device")
    },
    **{name: f"measures.{name}" for name in _CLASS_MEASURES},
    "positive_class": "trial.dataset.positive_class",
}
COLUMNS = (*_ATTRIBUTE_PATHS, "failure_phase", "failure_reason")
_get_attributes = attrgetter(*_ATTRIBUTE_PATHS.values())


def build_row(record: Record) -> dict[str, Any]:
    """Return the export columns of `record`, by name."""
    failure = record.failure
    failure_values = (failure.phase, failure.message) if failure else (None, None)
    values = (*_get_attributes(record), *failure_values)
    return dict(zip(COLUMNS, values, strict=True))


def frame(records: Sequence[Record]) -> "pd.DataFrame":
    """Convert records to a data frame with one row per trial.

    Args:
        records: The records, for example from `read_results`.

    Returns:
        A data frame of shape (len(records), len(COLUMNS)), in the order of `records`.
        A value that was not measured is NaN. docs/results.md defines the columns.
    """
    import pandas as pd  # noqa: PLC0415  # slow to import, and no command needs it

    rows = pd.DataFrame([build_row(record) for record in records], columns=list(COLUMNS))
    numeric_names = EXPORTED_MEASURES + _COUNT_MEASURES + _CLASS_MEASURES
    return rows.assign(**{name: pd.to_numeric(rows[name]) for name in numeric_names})


def _build_sorted_rows(records: Sequence[Record]) -> list[dict[str, Any]]:
    def get_sort_key(row: dict[str, Any]) -> tuple[Any, ...]:
        names = ("protocol", "mode", "precision", "cell", "seed", "run")
        return row["dataset"], get_model_sort_key(row["model"]), [row[name] for name in names]

    return sorted(map(build_row, records), key=get_sort_key)


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return escape_spreadsheet(value) if isinstance(value, str) else value


def _iter_csv(records: Sequence[Record]) -> Iterator[str]:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in _build_sorted_rows(records):
        writer.writerow(map(_format_csv_value, row.values()))
    yield output.getvalue()


def _iter_json(records: Sequence[Record]) -> Iterator[str]:
    yield json.dumps(_build_sorted_rows(records), indent=1) + "\n"


def _iter_jsonl(records: Sequence[Record]) -> Iterator[str]:
    for record in sorted(records, key=lambda record: record.trial.id):
        yield record.model_dump_json() + "\n"


# Format name -> a function that yields the exported text in chunks.
WRITERS = {"csv": _iter_csv, "json": _iter_json, "jsonl": _iter_jsonl}
