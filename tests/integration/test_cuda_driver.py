"""A host where NVML lists a GPU that CUDA cannot initialize, simulated by mock libraries."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from helpers.trials import run_cli

from ld2bench.records.store import RecordStore

pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and shutil.which("cc")), reason="needs a CUDA build of torch, and cc"
)

PYG_EXAMPLE = Path(__file__).parents[2] / "examples" / "pyg_model.py"
MOCK_SOURCES = {
    "libnvidia-ml.so.1": """
        int nvmlInit(void) { return 0; }
        int nvmlInit_v2(void) { return 0; }
        int nvmlShutdown(void) { return 0; }
        int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
    """,
    # The CUDA runtime asks for the driver's version first, and rejects this one as too old.
    "libcuda.so.1": r"""
        #include <stdio.h>
        #include <stdlib.h>
        int cuDriverGetVersion(int *version) {
            const char *visible = getenv("CUDA_VISIBLE_DEVICES");
            FILE *log = fopen(getenv("MOCK_DRIVER_LOG"), "a");
            fprintf(log, "%s\n", visible && !*visible ? "hidden" : "visible");
            fclose(log);
            *version = 11000;
            return 0;
        }
        int cuInit(unsigned flags) { return 35; }
    """,
}


@pytest.fixture
def run_with_mock_driver(tmp_path, easy_dataset):
    for name, source in MOCK_SOURCES.items():
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", name]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    log = tmp_path / "driver.log"
    log.touch()
    environment = {
        "LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "CUDA_VISIBLE_DEVICES": "0",
        "MOCK_DRIVER_LOG": str(log),
    }

    def run(device, model):
        process = run_cli(
            *("run", "--dataset", easy_dataset.directory, "--model", model, "--device", device),
            *("--runs", 1, "--set", "epochs=2", "--threads", 1, "--out", tmp_path / "results"),
            env=environment,
        )
        records, _ = RecordStore(tmp_path / "results").load_records()
        return process, records, log.read_text()

    return run


def test_cpu_trial_of_pyg_model_never_queries_driver_for_gpus(run_with_mock_driver):
    process, [record], driver_log = run_with_mock_driver("cpu", PYG_EXAMPLE)
    assert record.status == "ok", process.stderr
    assert "visible" not in driver_log


def test_auto_device_falls_back_to_cpu_with_reason(run_with_mock_driver):
    process, [record], driver_log = run_with_mock_driver("auto", "mlp")
    assert (record.status, record.environment.device) == ("ok", "cpu"), process.stderr
    assert "Using the CPU" in process.stderr
    assert "driver" in process.stderr
    assert "visible" in driver_log  # the probe's query, which shows that the log works


def test_cuda_device_exits_2_before_any_trial(run_with_mock_driver):
    process, records, _ = run_with_mock_driver("cuda", "mlp")
    assert (process.returncode, records) == (2, [])
    assert "cannot use cuda:0" in process.stderr
    assert "Traceback" not in process.stderr
