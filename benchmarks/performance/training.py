"""Training against the same models in PyG and plain torch."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import ld2bench
from ld2bench.ld2.model import LD2, Config
from ld2bench.reporting.export import frame

from ..tracked.setups import TrainingSetup, build_training_setup
from . import peer_models
from .measuring import LD2BENCH, ResultTable, assert_outputs_agree, time_call, time_interleaved
from .peer_operators import embed_with_torch, normalize_in_scipy, to_torch_csr
from .scale import run_trials
from .torch_peers import ResGCN, StoredTransposeOperator, replace_pyg_layers

_MAX_SMALL_GRAPH_ARC_COUNT = 2_000_000
_MAX_REPEATED_FEATURE_COUNT = 10_000  # an epoch on wider channels takes many seconds


def _predict_logits(setup: TrainingSetup) -> np.ndarray:
    return setup.trainer.predict(setup.loader)


def _run_peer_step(
    peer: torch.nn.Module, optimizer: Any, inputs: tuple, rows: Any, labels: torch.Tensor
) -> None:
    optimizer.zero_grad()
    cross_entropy(peer(*inputs)[rows], labels).backward()
    optimizer.step()


def _build_peer_step(peer: torch.nn.Module, inputs: tuple, setup: TrainingSetup) -> Callable:
    """Check that `peer` computes the logits of `setup`, and return its training step."""
    rows = torch.from_numpy(setup.loader.split_inputs.nodes)
    with torch.no_grad():
        assert_outputs_agree({LD2BENCH: _predict_logits(setup), "peer": peer.eval()(*inputs)[rows]})
    optimizer = torch.optim.AdamW(peer.train().parameters(), 0.01, fused=True)
    return partial(_run_peer_step, peer, optimizer, inputs, rows, setup.labels)


def _list_pyg_graphs(matrix: scipy.sparse.csr_array) -> dict[str, tuple]:
    """Return the graph arguments of a PyG model in every applicable format."""
    graphs: dict[str, tuple] = {"csr": (to_torch_csr(matrix), None)}
    if matrix.nnz <= _MAX_SMALL_GRAPH_ARC_COUNT:
        entries = matrix.tocoo()
        edge_index = torch.tensor(np.stack([entries.col, entries.row])).long()
        graphs["edge_index"] = edge_index, torch.tensor(entries.data)
    return graphs


def measure_steps() -> ResultTable:
    table = ResultTable(
        "Full-batch step",
        "Forward, backward and optimizer, at each model's default settings. Both peers get the "
        "graph normalized beforehand and a fused optimizer. Plain torch has int32 CSR, a stored "
        "transpose, and the faster of its two sparse kernels at each width. Up to two million "
        "arcs, PyG's time is the faster of CSR and `edge_index`; above, it is one step on CSR.",
    )
    for dataset_name in ("tolokers", "synth-twitch-gamers"):
        dataset = ld2bench.load(dataset_name)
        matrix = normalize_in_scipy(dataset.adjacency(), loops=True)
        x, operator = torch.tensor(dataset.features), StoredTransposeOperator(matrix)
        pyg_graphs = _list_pyg_graphs(matrix)
        for model_name in ("GCN", "GCNJK", "MixHop", "GPRGNN", "GCNII"):
            setup = build_training_setup(dataset, model_name.lower(), "full")
            build_peer = partial(
                getattr(peer_models, model_name), setup.trainer.network, setup.loader.config
            )
            torch_step = _build_peer_step(replace_pyg_layers(build_peer()), (x, operator), setup)
            steps = {LD2BENCH: setup.train_epoch, "torch": torch_step}
            pyg_steps = {
                name: _build_peer_step(build_peer(), (x, *graph), setup)
                for name, graph in pyg_graphs.items()
            }
            if matrix.nnz <= _MAX_SMALL_GRAPH_ARC_COUNT:
                seconds = time_interleaved(steps | pyg_steps)
            else:  # a PyG step takes seconds, so its one-time costs are negligible
                seconds = time_interleaved(steps) | {"csr": time_call(pyg_steps["csr"])[1]}
            pyg_s = min(seconds[name] for name in pyg_steps)
            table.add_row(
                {
                    "Graph": dataset_name,
                    "Model": model_name,
                    "Ours, ms": 1e3 * seconds[LD2BENCH],
                    "torch, ms": 1e3 * seconds["torch"],
                    "PyG, ms": 1e3 * pyg_s,
                    "torch ÷ ours": seconds["torch"] / seconds[LD2BENCH],
                    "PyG ÷ ours": pyg_s / seconds[LD2BENCH],
                }
            )
    worst_speedup = min(table.get_column("torch ÷ ours"))
    table.add_min_target("Full-batch step against plain torch: worst", worst_speedup, 3)
    speedups = table.get_column("PyG ÷ ours")
    mean_speedup = statistics.geometric_mean(speedups)
    table.add_min_target("Full-batch step against PyG: geometric mean", mean_speedup, 5)
    table.add_min_target("Full-batch step against PyG: worst", min(speedups), 2)
    return table


def _build_peer_epoch(
    peer: torch.nn.Module, channels: list, labels: torch.Tensor, batch_size: int
) -> Callable:
    loader = DataLoader(TensorDataset(*channels, labels), batch_size, shuffle=True)
    optimizer = torch.optim.Adam(peer.parameters(), 0.002, weight_decay=1e-4)

    def run_epoch() -> None:
        peer.train()
        for *inputs, batch_labels in loader:
            _run_peer_step(peer, optimizer, tuple(inputs), slice(None), batch_labels)

    return run_epoch


def _build_ld2_peer_epoch(setup: TrainingSetup) -> Callable:
    """Check that the peer computes the logits of `setup`, and return its epoch."""
    split_inputs, peer = setup.loader.split_inputs, peer_models.LD2(setup.trainer.network)
    channels = [rows.take(split_inputs.nodes).to_dense() for rows in split_inputs.inputs.values()]
    batch = next(setup.loader.iter_evaluation_batches())
    setup.trainer.network.eval()
    with torch.no_grad():
        peer_logits = peer.eval()(*(channel[batch.split_indices] for channel in channels))
        assert_outputs_agree({LD2BENCH: setup.trainer.compute_logits(batch), "peer": peer_logits})
    return _build_peer_epoch(peer, channels, setup.labels, setup.loader.config.batch_size)


def _time_ld2_epochs(dataset: ld2bench.Dataset, hidden: int, batch_size: int) -> dict[str, float]:
    fp32_setup, bf16_setup = (
        build_training_setup(
            dataset, "ld2", "minibatch", precision, hidden=hidden, batch_size=batch_size
        )
        for precision in ("fp32", "bf16")
    )
    return time_interleaved(
        {
            "fp32": fp32_setup.train_epoch,
            "bf16": bf16_setup.train_epoch,
            "peer": _build_ld2_peer_epoch(fp32_setup),
        }
    )


def measure_epochs() -> ResultTable:
    table = ResultTable(
        "LD² epoch",
        "Four channels (rank 128) and three layers, against the same network in plain float32 "
        "torch with a `DataLoader`.",
    )
    for name, hidden, batch_size in [
        ("tolokers", 512, 8192),
        ("squirrel", 256, 512),
        ("synth-twitch-gamers", 256, 20480),
    ]:
        seconds = _time_ld2_epochs(ld2bench.load(name), hidden, batch_size)
        table.add_row(
            {
                "Graph": name,
                "Width": hidden,
                "Batch": batch_size,
                "Peer, ms": 1e3 * seconds["peer"],
                "Peer ÷ ours, fp32": seconds["peer"] / seconds["fp32"],
                "Peer ÷ ours, bf16": seconds["peer"] / seconds["bf16"],
            }
        )
    for precision, min_speedup in [("fp32", 2), ("bf16", 4)]:
        speedups = table.get_column(f"Peer ÷ ours, {precision}")
        table.add_min_target(f"LD² epoch, {precision}: worst", min(speedups), min_speedup)
    return table


def _time_deep_residual_epochs(dataset: ld2bench.Dataset) -> dict[str, float]:
    settings = {"block": "plain", "norm": "batch", "hidden": 64, "layers": 12}
    setup = build_training_setup(dataset, "resgcn", "full", **settings)  # type: ignore[arg-type]
    operator = StoredTransposeOperator(normalize_in_scipy(dataset.adjacency(), loops=True))
    peer = ResGCN(setup.trainer.network, setup.loader.config)
    peer_step = _build_peer_step(peer, (torch.tensor(dataset.features), operator), setup)
    return time_interleaved({LD2BENCH: setup.train_epoch, "peer": peer_step})


def _time_wide_epochs(dataset: ld2bench.Dataset, **settings: Any) -> dict[str, float]:
    setup = build_training_setup(dataset, "ld2", "minibatch", **settings)
    epochs = {LD2BENCH: setup.train_epoch, "peer": _build_ld2_peer_epoch(setup)}
    if dataset.info.features <= _MAX_REPEATED_FEATURE_COUNT:
        return time_interleaved(epochs)
    return {name: time_call(run_epoch)[1] for name, run_epoch in epochs.items()}


def measure_deep_and_wide() -> ResultTable:
    table = ResultTable(
        "Deep networks and wide features",
        "One float32 training epoch at the dataset's preset, against plain torch: with a stored "
        "transpose for ResGCN (12 layers of width 64), and with dense channels and a `DataLoader` "
        "for LD². deezer-europe is timed once.",
    )
    cases: list[tuple[str, str, Callable]] = [
        ("minesweeper", "ResGCN", _time_deep_residual_epochs),
        ("cornell5", "LD²", partial(_time_wide_epochs, channels="spectral,two_hop")),
        ("deezer-europe", "LD²", _time_wide_epochs),
    ]
    for dataset_name, model_name, time_epochs in cases:
        dataset = ld2bench.load(dataset_name)
        seconds = time_epochs(dataset)
        table.add_row(
            {
                "Graph": dataset_name,
                "Features": dataset.info.features,
                "Model": model_name,
                "Ours, ms": 1e3 * seconds[LD2BENCH],
                "Peer, ms": 1e3 * seconds["peer"],
                "Peer ÷ ours": seconds["peer"] / seconds[LD2BENCH],
            }
        )
    return table


def _run_peer_trial(dataset: ld2bench.Dataset, config: Config) -> float:
    """Precompute and train LD² with scikit-learn and plain torch, and return the test accuracy."""
    adjacency, x, split = dataset.adjacency(), np.array(dataset.features), dataset.split(0, 0)
    vectors, values, _ = randomized_svd(adjacency, config.rank, n_iter=5, random_state=0)
    two_hop, high_pass = embed_with_torch(adjacency, x, "mm", config.hops)
    channels = [
        torch.from_numpy(StandardScaler().fit(channel[split.train]).transform(channel))
        for channel in (vectors * values, x, two_hop.numpy(), high_pass.numpy())
    ]
    widths = {str(index): channel.shape[1] for index, channel in enumerate(channels)}
    shape = ld2bench.Shape(len(x), x.shape[1], dataset.info.classes, False, widths)
    peer = peer_models.LD2(LD2(config, shape))
    run_epoch = _build_peer_epoch(
        peer,
        [channel[split.train] for channel in channels],
        torch.from_numpy(dataset.labels[split.train]),
        int(config.batch_size),
    )

    @torch.no_grad()
    def compute_accuracy(nodes: np.ndarray) -> float:
        logits = peer.eval()(*(channel[nodes] for channel in channels))
        return accuracy_score(dataset.labels[nodes], logits.argmax(1))

    for _ in range(config.epochs):
        run_epoch()
        compute_accuracy(split.val)
    return compute_accuracy(split.test)


def measure_end_to_end() -> ResultTable:
    table = ResultTable(
        "LD² end to end",
        "Four channels (rank 128, 10 hops), width 256, 10 epochs with "
        "validation, then the test score. Ours is the sum of a trial's phases; the peer is "
        "scikit-learn's `randomized_svd` and scaler, the plain loop on `torch.sparse`, and a "
        "`DataLoader`. Neither includes imports or loading. One run each.",
    )
    base_settings = {"rank": 128, "hops": 10, "hidden": 256, "epochs": 10, "lr": 0.002}
    for name, batch_size in [("tolokers", 1024), ("synth-twitch-gamers", 8192)]:
        settings = base_settings | {"batch_size": batch_size}
        dataset = ld2bench.load(name)
        peer_accuracy, peer_s = time_call(partial(_run_peer_trial, dataset, Config(**settings)))
        for precision in ("fp32", "bf16"):
            records = run_trials(
                datasets=[dataset], models=["ld2"], runs=1, set=settings, precision=precision
            )
            (result,) = frame(records).to_dict("records")
            ld2bench_s = sum(
                result[f"{phase}_s"] for phase in ("precompute", "train", "validate", "infer")
            )
            table.add_row(
                {
                    "Graph": name,
                    "Batch": batch_size,
                    "Ours in": precision,
                    "Ours, s": ld2bench_s,
                    "Peer, s": peer_s,
                    "Peer ÷ ours": peer_s / ld2bench_s,
                    "Our accuracy": result["accuracy"],
                    "Peer's": peer_accuracy,
                }
            )
    for precision in ("fp32", "bf16"):
        speedups = [row["Peer ÷ ours"] for row in table.rows if row["Ours in"] == precision]
        table.add_min_target(f"LD² end to end, {precision}: worst", min(speedups), 6)
    return table
