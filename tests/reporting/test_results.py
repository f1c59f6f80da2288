"""Reading and deduplication of records."""

from helpers.records import make_record, store_records

from ld2bench.reporting.results import read_results


def test_duplicate_trial_resolves_to_latest_success(tmp_path):
    early = store_records(
        tmp_path / "early", [make_record(score=0.9), make_record(score=0.5, run=1)]
    )
    retried = [make_record(score=0.6), make_record(status="killed", run=1)]
    late = store_records(
        tmp_path / "late", [record.model_copy(update={"finished": "2026"}) for record in retried]
    )
    for directories in ([early, late], [late, early]):
        records, _ = read_results(directories)
        assert sorted(record.measures.score for record in records) == [0.5, 0.6]
