"""The sections of the GPU report. All graphs are generated."""

import gc
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

import ld2bench
from ld2bench.ipc.requests import ResourceLimits, TrialResponse
from ld2bench.kernels.backend import get_backend
from ld2bench.kernels.cpu.jit import compile_kernels
from ld2bench.ld2.channels import compute_channel
from ld2bench.ld2.model import Config
from ld2bench.models.loading import load_model
from ld2bench.profiling.phases import PhaseCallback
from ld2bench.records import Measures, Mode
from ld2bench.registry.source import find_model
from ld2bench.sparse.workspace import Workspace
from ld2bench.system.resources import get_cpu_count
from ld2bench.training.precompute import build_graph, precompute_inputs
from ld2bench.trial.execute import run_trial
from ld2bench.trial.gpu_warm_up import warm_up_gpu
from ld2bench.trial.pyg_compatibility import patch_pyg_inspector
from ld2bench.utils.fields import replace_fields

from ..trial_requests import make_trial_request
from . import gpu_peers, peer_models
from .gpu_peers import PygTrainer
from .measuring import LD2BENCH, ResultTable, assert_outputs_agree, time_call, time_interleaved
from .scale import GB, run_trials

DEVICE = torch.device("cuda:0")

_PRODUCT_GRAPHS = ("synth-tolokers", "synth-arxiv-year", "synth-twitch-gamers", "synth-pokec")
_EPOCH_COUNT_BY_GRAPH = {"synth-tolokers": 1500, "synth-twitch-gamers": 300}
_EPOCH_GRAPHS = tuple(_EPOCH_COUNT_BY_GRAPH)
_EPOCH_MODELS = ("GCN", "GCNJK", "MixHop", "GPRGNN", "GCNII")
_PUBLISHED_PRECOMPUTE_S = {"synth-pokec": 17.95, "synth-snap-patents": 31.32}
_GRAPHS_BY_SECTION = {
    "products": _PRODUCT_GRAPHS,
    "epochs": _EPOCH_GRAPHS,
    "precompute": tuple(_PUBLISHED_PRECOMPUTE_S),
    "end_to_end": ("synth-twitch-gamers", "synth-pokec"),
    "streaming": ("synth-pokec",),
}
_REPLAY_LENGTH = 5  # products in one CUDA graph
_WARM_UP_EPOCH_COUNT = 4  # steps are captured within these
_CORES_PER_WORKER = 1.25


def prepare_sections(sections: Sequence[str]) -> None:
    """Generate the graphs and fill the compilers' disk caches, in parallel, before any timing."""
    graphs = {name for section in sections for name in _GRAPHS_BY_SECTION[section]}
    tasks: list[Callable] = [partial(_generate_graph, name) for name in sorted(graphs)]
    if "precompute" in sections:
        tasks.append(_compile_fork_server_kernels)
    if "epochs" in sections:
        tasks += [partial(_compile_peer, *case) for case in product(_EPOCH_GRAPHS, _EPOCH_MODELS)]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the workers are the parallelism
    worker_count = max(1, int(get_cpu_count() / _CORES_PER_WORKER))
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(task) for task in tasks]
        warm_up_gpu(DEVICE, deterministic=False)
        for future in futures:
            future.result()


def _generate_graph(name: str) -> None:
    ld2bench.load(name)


def _compile_fork_server_kernels() -> None:
    compile_kernels(parallel=False)


def _compile_peer(dataset_name: str, model_name: str) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    patch_pyg_inspector()
    dataset = ld2bench.load(dataset_name)
    network, config = _build_network(dataset, model_name)
    peer = PygTrainer(dataset, getattr(peer_models, model_name)(network, config), "compiled")
    peer.compute_val_logits()
    peer.run_epoch()


def _build_network(dataset: ld2bench.Dataset, model_name: str) -> tuple[Any, Any]:
    """Return an untrained message-passing network with its default settings, and its config."""
    info, model_class = dataset.info, load_model(find_model(model_name.lower()))
    config = model_class.Config().for_dataset(info)
    shape = ld2bench.Shape(info.nodes, info.features, info.classes, info.directed, {})
    torch.manual_seed(0)
    return model_class(config, shape), config


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _run_trial_in_process(
    dataset: ld2bench.Dataset,
    model_name: str,
    mode: Mode,
    settings: dict[str, Any],
    max_gpu_bytes: int | None = None,
    on_progress: PhaseCallback = lambda *_: None,
) -> TrialResponse:
    """Run a trial of exactly `settings["epochs"]` epochs in the process that runs the peers."""
    settings = settings | {"patience": settings["epochs"]}
    request = make_trial_request(dataset, model_name, mode=mode, **settings)
    limits = ResourceLimits(device=str(DEVICE), max_gpu_bytes=max_gpu_bytes)
    _release_memory()
    gc.freeze()  # as in the fork server
    try:
        return run_trial(request.model_copy(update={"limits": limits}), on_progress)
    finally:
        gc.unfreeze()


def _sum_seconds(measures: Measures, *phases: str) -> float:
    return sum(getattr(measures, f"{phase}_s") for phase in phases)


def _capture_calls(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Return a function that replays `_REPLAY_LENGTH` calls, and waits for them."""
    function()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(_REPLAY_LENGTH):
        output = function()
    graph.capture_end()

    def replay_calls() -> Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return output

    return replay_calls


def measure_products() -> ResultTable:
    table = ResultTable(
        "Sparse × dense",
        "Ā·X in float32, with the operator built beforehand on both sides. cuSPARSE is called "
        "through torch, on CSR with 32-bit indices. Both are replayed from a CUDA graph, so that "
        f"neither pays for Python. The backend is {get_backend(DEVICE).NAME}.",
    )
    for name in _PRODUCT_GRAPHS:
        dataset = ld2bench.load(name)
        operator = build_graph(dataset).adjacency.move(DEVICE).normalized(in_degree=True)
        csr, _ = gpu_peers.normalize_csr(gpu_peers.upload_adjacency(dataset.adjacency()), False)
        for width in (5, 16, 32, 65, 128, 256):
            x = torch.randn(dataset.info.nodes, width, device=DEVICE)
            replays = {
                library: _capture_calls(partial(matrix.__matmul__, x))
                for library, matrix in [(LD2BENCH, operator), ("cuSPARSE", csr)]
            }
            seconds = time_interleaved(replays, assert_outputs_agree)
            table.add_row(
                {
                    "Graph": name,
                    "Columns": width,
                    "Ours, µs": 1e6 * seconds[LD2BENCH] / _REPLAY_LENGTH,
                    "cuSPARSE, µs": 1e6 * seconds["cuSPARSE"] / _REPLAY_LENGTH,
                    "cuSPARSE ÷ ours": seconds["cuSPARSE"] / seconds[LD2BENCH],
                }
            )
            del replays
            torch.cuda.empty_cache()
    speedups = table.get_column("cuSPARSE ÷ ours")
    table.add_min_target("Sparse × dense: geometric mean", statistics.geometric_mean(speedups), 1.5)
    table.add_min_target("Sparse × dense: worst", min(speedups), 1)
    return table


def _time_pyg_epochs(dataset: ld2bench.Dataset, model_name: str) -> dict[str, float]:
    """Return the seconds of each PyG variant, after checking its logits against the model's."""
    network, config = _build_network(dataset, model_name)
    peers = {
        variant: PygTrainer(dataset, getattr(peer_models, model_name)(network, config), variant)
        for variant in PygTrainer.VARIANTS
    }
    graph = replace_fields(build_graph(dataset), workspace=Workspace(DEVICE))
    split, nodes = dataset.split(0, 0), torch.arange(graph.nodes, device=DEVICE)
    inputs = precompute_inputs(
        type(network), config, graph, split, inductive=False, every_node=True
    ).val.inputs
    with torch.no_grad():
        batch = {name: value.take(nodes) for name, value in inputs.items()}
        logits = {LD2BENCH: network.to(DEVICE).eval()(**batch)[split.val]}
    assert_outputs_agree(logits | {name: peer.compute_val_logits() for name, peer in peers.items()})
    for _ in range(3):  # the compiled variant records its CUDA graphs
        peers["compiled"].run_epoch()
    seconds = time_interleaved({variant: peer.run_epoch for variant, peer in peers.items()})
    torch.compiler.reset()
    return seconds


def _time_trial_epochs(dataset: ld2bench.Dataset, model_name: str) -> tuple[float, float, str]:
    """Return the wall seconds of an epoch after warm-up, the set-up seconds, and the step type."""
    start_times: dict[int, float] = {}  # by epoch; the network is built in epoch 0

    def record_start_time(phase: str, epoch: int) -> None:
        if phase == "train":
            start_times.setdefault(epoch, time.perf_counter())

    settings = {"epochs": _EPOCH_COUNT_BY_GRAPH[dataset.info.name]}
    response = _run_trial_in_process(
        dataset, model_name.lower(), "full", settings, on_progress=record_start_time
    )
    first, *_, last = (epoch for epoch in start_times if epoch > _WARM_UP_EPOCH_COUNT)
    epoch_s = (start_times[last] - start_times[first]) / (last - first)
    setup_s = start_times[first] - start_times[0] - (first - 1) * epoch_s
    return epoch_s, setup_s, str(response.step_type)


def measure_epochs() -> ResultTable:
    table = ResultTable(
        "Full-batch epoch",
        "One step and one validation score after warm-up, at each model's default settings. Ours "
        "is the mean wall time within a trial, which also keeps the best weights. Its set-up, once "
        "in a trial, builds the network and captures the steps. PyG's is the median, without "
        "set-up or compilation, with the graph normalized "
        "beforehand and a fused optimizer. Eager is the faster of CSR and `edge_index`; compiled "
        'is `torch.compile(mode="reduce-overhead")`, which uses CUDA graphs.',
    )
    for dataset_name, model_name in product(_EPOCH_GRAPHS, _EPOCH_MODELS):
        dataset = ld2bench.load(dataset_name)
        seconds = _time_pyg_epochs(dataset, model_name)
        epoch_s, setup_s, step_type = _time_trial_epochs(dataset, model_name)
        table.add_row(
            {
                "Graph": dataset_name,
                "Model": model_name,
                "Steps": step_type,
                "Our set-up, ms": 1e3 * setup_s,
                "Ours, ms": 1e3 * epoch_s,
                "PyG eager, ms": 1e3 * min(seconds["csr"], seconds["edge_index"]),
                "PyG compiled, ms": 1e3 * seconds["compiled"],
                "Best PyG ÷ ours": min(seconds.values()) / epoch_s,
            }
        )
    speedups = table.get_column("Best PyG ÷ ours")
    table.add_min_target("Full-batch epoch: geometric mean", statistics.geometric_mean(speedups), 3)
    table.add_min_target("Full-batch epoch: worst", min(speedups), 3)
    return table


def _check_channels(dataset: ld2bench.Dataset, config: Config) -> float:
    """Compare the channels with the peer's. Return our eigenvalue sum divided by the peer's."""
    graph = replace_fields(build_graph(dataset), workspace=Workspace(DEVICE))
    adjacency, directed = gpu_peers.upload_adjacency(dataset.adjacency()), dataset.info.directed
    channels = gpu_peers.compute_feature_channels(
        adjacency, graph.stored_features, config.hops, directed
    )
    for name in list(channels):
        actual = compute_channel(graph, name, config).storage
        # The squares of the high-pass channel can exceed the range of float32.
        scale = actual.abs().max()
        assert_outputs_agree({LD2BENCH: actual / scale, "torch": channels.pop(name) / scale})
    actual = compute_channel(graph, "spectral", config).storage
    expected = gpu_peers.compute_spectral_channel(adjacency, config.rank, directed)
    ratio = float(actual.square().sum() / expected.square().sum())
    if not ratio >= 1 - config.tolerance:
        raise AssertionError(f"The eigenvalue sum must match the peer's; got {ratio:.3f} of it.")
    return ratio


def measure_precompute() -> ResultTable:
    table = ResultTable(
        "LD² precomputation",
        "`precompute_s` of a trial in a new process: the upload, four channels (rank 128, 20 hops) "
        "and their standardization. The filters are checked against `torch.sparse`, and the sum of "
        "eigenvalues against randomized SVD. The paper's figure is published, for the real graph "
        "and an approximate push on a CPU.",
    )
    settings = {"hops": 20, "epochs": 1}
    _release_memory()
    records = run_trials(
        datasets=list(_PUBLISHED_PRECOMPUTE_S),
        models=["ld2"],
        runs=1,
        set=settings,
        device=str(DEVICE),
    )
    for record in records:
        name, measures = record.trial.dataset.name, record.measures
        assert measures.precompute_s is not None
        table.add_row(
            {
                "Graph": name,
                "Precompute, s": measures.precompute_s,
                "Paper, s": _PUBLISHED_PRECOMPUTE_S[name],
                "GPU memory, GB": measures.diagnostics["precompute_gpu_bytes"] / GB,
                "Eigenvalue sum ÷ SVD's": _check_channels(ld2bench.load(name), Config(**settings)),
            }
        )
        table.add_max_target(f"LD² precomputation on {name}", measures.precompute_s, 2, " s")
    return table


def measure_end_to_end() -> ResultTable:
    table = ResultTable(
        "LD² from graph to score",
        "Four channels (rank 128), 20 epochs with validation, then the test score, in float32. The "
        "first row of a graph has the default width and batch size, and the second the paper's. "
        "Ours is the sum of a trial's phases. The peer is a plain torch script with everything "
        "resident: randomized SVD, `torch.sparse` and a fused optimizer. Both start from the same "
        "host arrays in a warmed-up process. One run each.",
    )
    cases = [
        ("synth-twitch-gamers", 10, 256, 8192),
        ("synth-twitch-gamers", 10, 512, 20480),
        ("synth-pokec", 20, 256, 8192),
        ("synth-pokec", 20, 512, 81920),
    ]
    for name, hops, hidden, batch_size in cases:
        dataset = ld2bench.load(name)
        settings = {"hops": hops, "hidden": hidden, "batch_size": batch_size, "halve_lr_after": 0}
        run_peer = partial(gpu_peers.run_ld2_script, dataset, dataset.adjacency())
        run_ld2bench = partial(_run_trial_in_process, dataset, "ld2", "minibatch")
        run_peer(Config(**settings, epochs=1))  # warm-up
        run_ld2bench(settings | {"epochs": 1})
        _release_memory()
        peer_accuracy, peer_s = time_call(partial(run_peer, Config(**settings, epochs=20)))
        measures = run_ld2bench(settings | {"epochs": 20}).measures
        if not measures.accuracy > peer_accuracy - 0.02:
            raise AssertionError(
                f"Accuracy must reach {peer_accuracy:.3f}; got {measures.accuracy}."
            )
        ld2bench_s = _sum_seconds(measures, "precompute", "train", "validate", "infer")
        table.add_row(
            {
                "Graph": name,
                "Width": hidden,
                "Batch": batch_size,
                "Ours, s": ld2bench_s,
                "Our precomputation, s": measures.precompute_s,
                "Peer, s": peer_s,
                "Peer ÷ ours": peer_s / ld2bench_s,
                "Our accuracy": measures.accuracy,
                "Peer's": peer_accuracy,
            }
        )
    table.add_min_target("LD² from graph to score: worst", min(table.get_column("Peer ÷ ours")), 2)
    return table


def measure_streaming() -> ResultTable:
    table = ResultTable(
        "Streamed LD²",
        "Four channels (rank 128), width 256, batches of 8,192 and three epochs on synth-pokec at "
        "two scales. A budget of 3.5 GB times the scale forces streaming. Working memory is the "
        "peak of training and evaluation, less the resident inputs.",
    )
    for scale, placement in product((0.1, 1), ("resident", "streamed")):
        dataset = ld2bench.load("synth-pokec", scale=scale)
        budget_bytes = int(3.5 * GB * scale) if placement == "streamed" else None
        settings = {"batch_size": 8192, "epochs": 3}
        response = _run_trial_in_process(
            dataset, "ld2", "minibatch", settings, max_gpu_bytes=budget_bytes
        )
        if response.placement != placement:
            raise AssertionError(f"The placement must be {placement}; got {response.placement}.")
        measures = response.measures
        table.add_row(
            {
                "Nodes": dataset.info.nodes,
                "Placement": placement,
                "Inputs, GB": measures.resident_input_bytes / GB,
                "Working, GB": (measures.peak_gpu_bytes - measures.resident_input_bytes) / GB,
                "Precompute, s": measures.precompute_s,
                "Epoch, s": measures.train_s / measures.epochs,
                "Accuracy": measures.accuracy,
            }
        )
    small_gb, large_gb = (row["Working, GB"] for row in table.rows[1::2])
    growth = 100 * abs(large_gb / small_gb - 1)
    table.add_max_target("Streamed LD²: change of working memory over 10× nodes", growth, 20, "%")
    return table
