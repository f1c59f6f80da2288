import logging

import pytest
from helpers.records import make_record

from ld2bench.ipc.requests import TrialRequest, TuningOptions
from ld2bench.records import Failure
from ld2bench.records.store import RecordStore
from ld2bench.runner.progress import ProgressReporter


@pytest.fixture
def log_results(tmp_path, caplog):
    def log_results(*records, search=None, is_reused=False):
        jobs = [
            TrialRequest.model_construct(
                trial=record.trial, label=record.label, sweep=record.sweep, search=search
            )
            for record in records
        ]
        reporter = ProgressReporter(RecordStore(tmp_path), lambda: 1, None)
        with caplog.at_level(logging.INFO, "ld2bench"):
            for job in jobs:
                reporter.add_trial(job)
            for job, record in zip(jobs, records, strict=True):
                reporter.finish_trial(job, record, is_reused)
        return caplog.messages

    return log_results


def test_progress_shows_test_score_without_costs(log_results):
    record = make_record(score=0.7, val_score=0.9, infer_s=None, shared_device=True)
    assert log_results(record) == ["[1/1] graph MLP minibatch run 0: accuracy 70.00"]


def test_progress_shows_validation_score_in_search(log_results):
    record = make_record(score=None, val_score=0.9, infer_s=None)
    messages = log_results(record, search=TuningOptions())
    assert messages == ["[1/1] graph MLP minibatch run 0: validation 90.00"]


def test_progress_names_models_with_equal_labels(log_results):
    messages = log_results(make_record("base", label="Net"), make_record("derived", label="Net"))
    assert "Net (base)" in messages[0]
    assert "Net (derived)" in messages[1]


def test_progress_marks_restored_result(log_results):
    assert log_results(make_record(), is_reused=True)[0].endswith("70.00 (stored result)")


def test_progress_names_sweep_point(log_results):
    assert "MLP (hidden=64) minibatch" in log_results(make_record(sweep={"hidden": 64}))[0]


def test_failure_shows_output_without_harness_frames(log_results):
    log = 'printed\nTraceback (most recent call last):\n  File "trainer.py", line 1\nError: nan\n'
    failure = Failure(phase="train", message="Error: nan", log=log)
    assert log_results(make_record(status="error", failure=failure)) == [
        "[1/1] graph MLP minibatch run 0: error during train (Error: nan)",
        "    printed",
    ]
