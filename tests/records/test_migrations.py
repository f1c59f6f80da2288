"""Records of earlier formats are read without loss."""

import json
import lzma
from pathlib import Path

import pytest

from ld2bench.records import FORMAT_VERSION
from ld2bench.records.store import CorruptRecordError, parse_record
from ld2bench.reporting.report import render_summary


def read_lines(version):
    """Return records that the last release with the format `version` wrote."""
    path = Path(__file__).with_name(f"format_{version}.jsonl.xz")
    return lzma.decompress(path.read_bytes()).splitlines()


LINES = read_lines(1)
with_earlier_formats = pytest.mark.parametrize("version", range(1, FORMAT_VERSION))


def select_fields(actual, expected):
    """Return the part of `actual` that has the keys of `expected`, at every depth."""
    if not isinstance(expected, dict):
        return actual
    return {name: select_fields(actual[name], value) for name, value in expected.items()}


@with_earlier_formats
def test_migration_preserves_every_field(version):
    for line in read_lines(version):
        expected = json.loads(line)
        assert expected["format"] == version
        actual = parse_record(line, "bundle").model_dump(mode="json")
        assert select_fields(actual, expected) == expected | {"format": FORMAT_VERSION}


def test_migration_from_format_2_invents_no_value():
    line = read_lines(2)[0]
    stored, record = json.loads(line), parse_record(line, "bundle")
    for model, fields in [
        (record.measures, stored["measures"]),
        (record.trial.dataset, stored["trial"]["dataset"]),
    ]:
        assert {value for name, value in model if name not in fields} == {None}


@pytest.mark.parametrize(
    ("version", "expected"), [(1, "357d9f031352c7284625"), (2, "ae3b38ac963949d160d3")]
)
def test_stored_trial_id_is_stable(version, expected):
    # A change to this digest, which covers `cell`, orphans every stored result.
    assert parse_record(read_lines(version)[0], "bundle").trial.id == expected


@with_earlier_formats
def test_earlier_format_is_reported(version):
    records = [parse_record(line, "bundle") for line in read_lines(version)]
    assert f"{100 * records[0].measures.score:.2f}" in render_summary(records)


def test_unknown_dependencies_survive_rewriting():
    record = parse_record(LINES[0], "bundle")
    assert parse_record(record.model_dump_json().encode(), "file").dependencies is None


@pytest.mark.parametrize("version", [0, None, "1", 1.5])
def test_unknown_earlier_format_is_corrupt(version):
    content = json.dumps(json.loads(LINES[0]) | {"format": version}).encode()
    with pytest.raises(CorruptRecordError):
        parse_record(content, "file")
