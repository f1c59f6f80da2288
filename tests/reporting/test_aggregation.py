"""Grouping of records into sections."""

from helpers.records import make_dataset, make_record
from helpers.report_tables import build_tables


def test_sections_separate_protocol_mode_and_precision():
    variants = [
        {},
        {"mode": "full"},
        {"precision": "bf16"},
        {"dataset": make_dataset(protocol="paper")},
    ]
    assert [
        table.title
        for table in build_tables([make_record(**overrides) for overrides in variants], "scores")
    ] == [
        "Test score (%): paper protocol, minibatch, fp32",
        "Test score (%): standard protocol, minibatch, fp32",
        "Test score (%): standard protocol, minibatch, bf16",
        "Test score (%): standard protocol, full batch, fp32",
    ]
