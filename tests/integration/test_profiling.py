"""Phase times and memory peaks, measured on models whose cost is known."""

import numpy as np
import pytest
from helpers.processes import FAULT_MODEL_PATH, MIB, build_experiment

from ld2bench.runner.experiment import open_runner

SLEEP_S = 0.4
PHASES = ("precompute", "train", "validate", "infer")


@pytest.mark.parametrize("sleeping_phase", PHASES)
def test_sleep_counts_only_in_its_phase(run, sleeping_phase):
    [record] = run(set={"fault": "sleep", "amount": SLEEP_S, "fault_phase": sleeping_phase})
    # The times of two epochs are summed, and `infer_s` is the median of its repeats.
    sleep_count = 2 if sleeping_phase in ("train", "validate") else 1
    for phase in PHASES:
        expected = sleep_count if phase == sleeping_phase else 0
        assert getattr(record.measures, f"{phase}_s") // SLEEP_S == expected


@pytest.mark.parametrize("allocating_phase", PHASES)
def test_brief_allocation_counts_only_in_its_phase(run, allocating_phase):
    [baseline] = run()
    [record] = run(set={"fault": "allocate", "amount": 200, "fault_phase": allocating_phase})
    for phase in PHASES:
        increase = record.measures.phase_ram_bytes[phase] - baseline.measures.phase_ram_bytes[phase]
        expected = 200 * MIB if phase == allocating_phase else 0
        assert increase == pytest.approx(expected, abs=20 * MIB)
    increase = record.measures.peak_ram_bytes - baseline.measures.peak_ram_bytes
    assert increase == pytest.approx(200 * MIB, abs=20 * MIB)


def test_peak_ram_includes_child_processes(run):
    [baseline] = run()
    [record] = run(set={"fault": "allocate_in_child", "amount": 200})
    increase = record.measures.peak_ram_bytes - baseline.measures.peak_ram_bytes
    assert increase == pytest.approx(200 * MIB, abs=30 * MIB)


def test_peak_ram_excludes_parent_process(run, tiny_dataset, tmp_path):
    [baseline] = run()
    parent_buffer = np.ones(500 * MIB, np.uint8)
    with open_runner(build_experiment(tiny_dataset, tmp_path / "large_parent")) as runner:
        [record] = runner.run(runner.plan()).records
    del parent_buffer
    expected = baseline.measures.peak_ram_bytes
    assert record.measures.peak_ram_bytes == pytest.approx(expected, rel=0.1)


def test_peak_ram_excludes_model_import_earlier_trials_and_saving(run, tmp_path):
    large_import = tmp_path / "large_import.py"
    # At import, the model holds 300 MiB for longer than the polling interval.
    large_import.write_text(
        FAULT_MODEL_PATH.read_text()
        + "\n\n_buffer = np.ones(300 * 2**20, np.uint8)\ntime.sleep(0.1)\ndel _buffer\n"
    )
    settings = {"fault": "allocate", "amount": 20}
    [baseline] = run(set=settings)
    expected = baseline.measures.peak_ram_bytes
    for models in ([large_import, FAULT_MODEL_PATH], [FAULT_MODEL_PATH, large_import]):
        output_directory = tmp_path / models[0].stem
        for record in run(models=models, set=settings, out=output_directory, save_predictions=True):
            assert record.measures.peak_ram_bytes == pytest.approx(expected, rel=0.05)
