"""The `export` command and `frame`."""

import gzip
import io
import json
import lzma

import pandas as pd
import pytest
from helpers.records import (
    FORMULA_NAME,
    MARKUP_NAME,
    make_dataset,
    make_grid,
    make_record,
    make_runs,
    store_records,
)
from typer.testing import CliRunner

from ld2bench.cli import app
from ld2bench.reporting.export import build_row, frame
from ld2bench.reporting.results import read_results

RECORDS = make_grid(["mlp", "sgc", "linkx"], [make_dataset("a"), make_dataset("b")], 3)


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def export_bundle(directory):
    return run_cli("export", store_records(directory, RECORDS), "--format", "jsonl").stdout_bytes


BUNDLE_FORMATS = pytest.mark.parametrize(
    ("name", "compress"),
    [("r.jsonl", bytes), ("r.jsonl.gz", gzip.compress), ("r.jsonl.xz", lzma.compress)],
)


@BUNDLE_FORMATS
def test_bundle_round_trips_complete_records(tmp_path, name, compress):
    bundle = export_bundle(tmp_path)
    path = tmp_path / name
    path.write_bytes(compress(bundle))
    assert read_results([path]) == (sorted(RECORDS, key=lambda record: record.trial.id), [])
    assert run_cli("export", path, "--format", "jsonl").stdout_bytes == bundle


@BUNDLE_FORMATS
def test_truncated_bundle_reports_first_corrupt_line(tmp_path, name, compress):
    path = tmp_path / name
    path.write_bytes(compress(export_bundle(tmp_path))[:-40])
    records, [corrupt_source] = read_results([path])
    assert len(records) < len(RECORDS)
    assert f"line {len(records) + 1}" in corrupt_source


def test_export_writes_one_row_per_trial(tmp_path):
    records = [
        *make_runs("mlp", [0.6, 0.7], make_dataset(FORMULA_NAME)),
        make_record(MARKUP_NAME, status="oom"),
    ]
    store_records(tmp_path, records)
    rows = json.loads(run_cli("export", tmp_path, "--format", "json").stdout)
    assert rows == [build_row(record) for record in records]
    assert rows[2]["score"] is None
    text = run_cli("export", tmp_path).stdout
    assert ",1073741824," in text
    expected = frame(records).replace({"=1+1": "'=1+1"})
    actual = pd.read_csv(
        io.StringIO(text), converters={"settings": json.loads, "sweep": json.loads}
    )
    assert actual.isna().equals(expected.isna())
    pd.testing.assert_frame_equal(
        actual.dropna(axis=1, how="all"), expected.dropna(axis=1, how="all"), check_dtype=False
    )


def test_frame_has_settings_and_failure_reasons():
    rows = frame([make_record(settings={"lr": 0.1}), make_record("sgc", status="oom")])
    assert rows.settings[0] == {"lr": 0.1}
    assert rows.failure_reason.fillna("").tolist() == ["", "ended in oom"]


def test_empty_frame_has_every_column():
    assert list(frame([]).columns) == list(build_row(make_record()))
