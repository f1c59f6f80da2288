"""Tests of what only a CUDA GPU does. Tests elsewhere that are marked `gpu` compare results."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.devices import GPU_MARKS, run_trial_on
from helpers.graphs import compute_relative_error, make_random_adjacency
from helpers.model_harness import MODELS

import ld2bench
from ld2bench.ld2 import CHANNELS, embed
from ld2bench.training.capture_checks import record_synchronizations

pytestmark = GPU_MARKS

GPU = torch.device("cuda:0")
PYG_MODEL_PATH = Path(__file__).parents[2] / "examples" / "pyg_model.py"


def run_on_gpu(model, **options):
    return run_trial_on(GPU, ld2bench.load("synth-hetero"), model, **options)


def test_channels_match_cpu():
    adjacency = scipy.sparse.csr_array(make_random_adjacency(900))
    features = np.random.default_rng(0).normal(size=(900, 9))
    cpu, gpu = (
        embed(adjacency, features, CHANNELS, rank=8, tolerance=1e-9, device=device)
        for device in ("cpu", "cuda")
    )
    for name in CHANNELS:
        assert compute_relative_error(gpu[name] @ gpu[name].T, cpu[name] @ cpu[name].T) < 5e-2, name


def test_run_records_gpu_measures(tmp_path):
    frame = ld2bench.run(
        "synth-hetero", ["ld2", "gcn"], runs=1, set={"epochs": 3}, device="cuda", out=tmp_path
    )
    assert set(frame.status) == {"ok"}
    assert (frame.peak_gpu_bytes > 0).all()


@pytest.mark.parametrize("mode", ["minibatch", "full"])
@pytest.mark.parametrize("model", MODELS)
def test_bf16_loss_is_close_to_fp32(model, mode):
    fp32, bf16 = (
        run_on_gpu(model, mode=mode, precision=precision, epochs=3).history.loss
        for precision in ("fp32", "bf16")
    )
    assert bf16 == pytest.approx(fp32, rel=0.1)


@pytest.mark.parametrize(("model", "mode"), [("gcn", "full"), ("ld2", "minibatch")])
def test_epoch_of_fixed_shapes_synchronizes_once(model, mode):
    counts = []
    for epochs in (4, 4, 9):  # the first trial also loads kernels
        with record_synchronizations() as synchronizations:
            run_on_gpu(model, mode=mode, epochs=epochs)
        counts.append(len(synchronizations))
    assert counts[2] - counts[1] == 5


def test_deterministic_trial_is_repeatable():
    first, second = (run_on_gpu("resgat", epochs=4, deterministic=True) for _ in range(2))
    torch.use_deterministic_algorithms(False)
    assert first.deterministic
    assert first.history.loss == second.history.loss


def test_streamed_gpu_memory_is_independent_of_graph_size():
    small, large = (
        run_trial_on(GPU, dataset, "mlp", max_gpu_bytes=1, epochs=1, batch_size=8192).measures
        for dataset in (ld2bench.load("synth-genius", scale=scale) for scale in (0.1, 1))
    )
    assert large.resident_input_bytes == 0
    assert large.peak_gpu_bytes < 1.2 * small.peak_gpu_bytes


def test_resident_input_bytes_are_size_of_features():
    dataset = ld2bench.load("synth-hetero")
    measures = run_on_gpu("mlp", epochs=1).measures
    assert measures.resident_input_bytes == pytest.approx(dataset.features.nbytes, rel=0.1)


@pytest.mark.parametrize("mode", ["minibatch", "full"])
def test_fused_pyg_model_matches_unfused(mode):
    fused, unfused = (
        run_on_gpu(PYG_MODEL_PATH, mode=mode, epochs=5, dropout=0.0, fusion=fusion)
        for fusion in (True, False)
    )
    assert (fused.measures.fused, unfused.measures.fused) == (True, False)
    assert fused.history.loss == pytest.approx(unfused.history.loss, rel=1e-2)


def test_scores_are_independent_of_job_count(tmp_path):
    options = {"runs": 2, "set": {"epochs": 3, "deterministic": True}, "device": "cuda"}
    frames = [
        ld2bench.run("synth-hetero", "gcn", jobs=jobs, out=tmp_path / str(jobs), **options)
        for jobs in (1, 2)
    ]
    serial, concurrent = (frame.sort_values("run") for frame in frames)
    assert set(concurrent.status) == {"ok"}
    assert concurrent.train_s.isna().all()  # the trials shared the GPU
    assert concurrent.score.tolist() == serial.score.tolist()
