"""Reading and writing a results directory."""

import pytest
from helpers.records import make_dataset, make_record, make_runs, store_records

from ld2bench.errors import InputError
from ld2bench.records import FORMAT_VERSION
from ld2bench.records.store import CorruptRecordError, RecordStore


def test_store_round_trips_record(tmp_path):
    store, record = RecordStore(tmp_path), make_record()
    assert store.load_record(record.trial) is None
    store.save_record(record)
    assert store.load_record(record.trial).model_dump() == record.model_dump()


def test_file_name_excludes_path_characters(tmp_path):
    trial = make_record("../a b", dataset=make_dataset("模型")).trial
    expected = tmp_path / "trials" / f"unnamed_a-b_minibatch_0_{trial.id}.json"
    assert RecordStore(tmp_path).get_path(trial) == expected


@pytest.mark.parametrize("content", [b"", b'{"format": 1', b"[]", b"\xff"])
def test_store_reports_corrupt_file(tmp_path, content):
    intact, corrupt = make_runs("mlp", [0.6, 0.7])
    store = RecordStore(store_records(tmp_path, [intact, corrupt]))
    corrupt_path = store.get_path(corrupt.trial)
    corrupt_path.write_bytes(content)
    with pytest.raises(CorruptRecordError, match=corrupt_path.name):
        store.load_record(corrupt.trial)
    records, corrupt_paths = store.load_records()
    assert [record.trial.id for record in records] == [intact.trial.id]
    assert corrupt_paths == [corrupt_path]


def test_store_rejects_newer_format(tmp_path):
    store_records(tmp_path, [make_record(format=FORMAT_VERSION + 1)])
    with pytest.raises(InputError, match="newer ld2bench"):
        RecordStore(tmp_path).load_records()
