"""Unchanged PyG modules with automatic fusion, against the same modules without it."""

import copy
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import ld2bench
from ld2bench.kernels.cpu.jit import compile_kernels
from ld2bench.system.resources import get_memory_usage, reset_peak_ram
from ld2bench.trial.pyg_compatibility import patch_pyg_inspector

from ..tracked.setups import TrainingSetup, build_training_setup
from .measuring import LD2BENCH, ResultTable, assert_outputs_agree, time_interleaved

_MODELS_PATH = Path(__file__).with_name("fusion_models.py")
_LARGE_GRAPHS = "tolokers", "cornell5"
_WARM_UP_STEP_COUNT = 3  # fusion fills its caches, and decides whether to stay on, in two steps
_SHORT_STEP_REPEAT_COUNT = 10


def _build_setup(dataset_name: str, model_name: str, **settings: Any) -> TrainingSetup:
    source = f"{_MODELS_PATH}:Pyg{model_name}"
    return build_training_setup(ld2bench.load(dataset_name), source, "full", **settings)


def _predict_logits(setup: TrainingSetup) -> Any:
    return setup.trainer.predict(setup.loader)


def _repeat_step(step: Callable[[], Any], count: int) -> None:
    for _ in range(count):
        step()


class _PlainLoop:
    """A copy of the module of `setup` in plain torch, with dense features."""

    def __init__(self, dataset_name: str, setup: TrainingSetup) -> None:
        dataset = ld2bench.load(dataset_name)
        self.x = ld2bench.Rows(dataset.features).take(torch.arange(len(dataset.labels)).numpy())
        self.x = self.x.to_dense()
        self.edge_index = ld2bench.SparseMatrix.as_adjacency(dataset.adjacency()).to_edge_index()
        self.rows, self.labels = torch.from_numpy(setup.loader.split_inputs.nodes), setup.labels
        self.module = copy.deepcopy(setup.trainer.network.module)
        self.optimizer = torch.optim.AdamW(self.module.parameters(), 0.01, fused=True)

    @torch.no_grad()
    def predict_logits(self) -> Tensor:
        return self.module.eval()(self.x, self.edge_index)[self.rows]

    def run_step(self) -> None:
        self.optimizer.zero_grad()
        logits = self.module.train()(self.x, self.edge_index)
        cross_entropy(logits[self.rows], self.labels).backward()
        self.optimizer.step()


def _compare_with_plain_loop(dataset_name: str, model_name: str) -> dict[str, Any]:
    setup = _build_setup(dataset_name, model_name)
    plain = _PlainLoop(dataset_name, setup)
    assert_outputs_agree({LD2BENCH: _predict_logits(setup), "plain": plain.predict_logits()})
    _repeat_step(setup.train_epoch, _WARM_UP_STEP_COUNT)
    seconds = time_interleaved({LD2BENCH: setup.train_epoch, "plain": plain.run_step})
    return {
        "Graph": dataset_name,
        "Model": model_name,
        "Fused, ms": 1e3 * seconds[LD2BENCH],
        "Plain, ms": 1e3 * seconds["plain"],
        "Plain ÷ fused": seconds["plain"] / seconds[LD2BENCH],
    }


def measure_fusion() -> ResultTable:
    table = ResultTable(
        "Unchanged PyG modules",
        "A full-batch step (forward, backward and optimiser) of the modules in `fusion_models.py`, "
        "of width 64, against the same module in a plain loop with `edge_index` and dense "
        "features. GraphSAGE and GIN start with a linear layer, without which the plain loop does "
        "not fit in memory on cornell5.",
    )
    for dataset_name in _LARGE_GRAPHS:
        for model_name in ("GCN", "GraphSAGE", "GIN", "APPNP"):
            table.add_row(_compare_with_plain_loop(dataset_name, model_name))
    table.add_min_target("Fused PyG step: worst", min(table.get_column("Plain ÷ fused")), 5)
    return table


def _measure_step_bytes(dataset_name: str, is_fused: bool) -> int:
    """Return how far three GAT steps raise the resident memory of this new process."""
    patch_pyg_inspector()
    setup = _build_setup(dataset_name, "GAT")
    compile_kernels(parallel=False)
    compile_kernels(parallel=True)
    step = setup.train_epoch if is_fused else _PlainLoop(dataset_name, setup).run_step
    next(setup.loader.iter_training_batches())  # loads the inputs, as `_PlainLoop` does
    reset_peak_ram()
    resident_bytes, _, _ = get_memory_usage(psutil.Process())
    _repeat_step(step, _WARM_UP_STEP_COUNT)
    _, _, peak_bytes = get_memory_usage(psutil.Process())
    return peak_bytes - resident_bytes


def measure_fusion_attention() -> ResultTable:
    table = ResultTable(
        "Unchanged PyG attention",
        "The same for two GAT layers with four heads of width 16. Memory is the rise in peak "
        "resident memory over the first three steps of a new process, including fusion's caches.",
    )
    context = multiprocessing.get_context("spawn")
    for dataset_name in _LARGE_GRAPHS:
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            measure_bytes = partial(_measure_step_bytes, dataset_name)
            fused_bytes, plain_bytes = pool.map(measure_bytes, (True, False))
        memory = {
            "Fused, MiB": fused_bytes / 2**20,
            "Plain, MiB": plain_bytes / 2**20,
            "Memory, plain ÷ fused": plain_bytes / fused_bytes,
        }
        table.add_row(_compare_with_plain_loop(dataset_name, "GAT") | memory)
    table.add_min_target("Fused GAT step: worst", min(table.get_column("Plain ÷ fused")), 3)
    memory_ratio = min(table.get_column("Memory, plain ÷ fused"))
    table.add_min_target("Fused GAT memory, plain ÷ fused: worst", memory_ratio, 3)
    return table


def _compare_setups(fused: TrainingSetup, other: TrainingSetup) -> tuple[float, float]:
    """Check that two setups with equal weights agree, and return the seconds of their steps."""
    assert_outputs_agree({LD2BENCH: _predict_logits(fused), "other": _predict_logits(other)})
    seconds = time_interleaved(
        {
            name: partial(_repeat_step, setup.train_epoch, _SHORT_STEP_REPEAT_COUNT)
            for name, setup in {LD2BENCH: fused, "other": other}.items()
        }
    )
    return seconds[LD2BENCH] / _SHORT_STEP_REPEAT_COUNT, seconds["other"] / _SHORT_STEP_REPEAT_COUNT


def measure_fusion_builtin() -> ResultTable:
    table = ResultTable(
        "A PyG GCN against the built-in one",
        "A full-batch step of two cached `GCNConv` layers with batch normalisation, ReLU and "
        "dropout between them, against the built-in GCN with the same weights.",
    )
    for dataset_name in ("squirrel", "tolokers", "pubmed"):
        fused = _build_setup(dataset_name, "BatchNormGCN")
        builtin = build_training_setup(ld2bench.load(dataset_name), "gcn", "full")
        module, convs = fused.trainer.network.module, builtin.trainer.network.convs
        for conv, builtin_conv in zip((module.input_conv, module.output_conv), convs, strict=True):
            conv.lin.weight.detach().copy_(builtin_conv.weight.detach())
        fused_s, builtin_s = _compare_setups(fused, builtin)
        table.add_row(
            {
                "Graph": dataset_name,
                "PyG module, ms": 1e3 * fused_s,
                "Built-in, ms": 1e3 * builtin_s,
                "Module ÷ built-in": fused_s / builtin_s,
            }
        )
    worst_ratio = max(table.get_column("Module ÷ built-in"))
    table.add_max_target("PyG GCN ÷ built-in GCN: worst", worst_ratio, 1.5, "×")
    return table


def measure_fusion_overhead() -> ResultTable:
    table = ResultTable(
        "Fusion on small sparse graphs",
        "A full-batch step in the harness, with the setting `fusion` on and off.",
    )
    for dataset_name in ("texas", "cora", "minesweeper"):
        for model_name in ("GCN", "GraphSAGE", "GIN", "APPNP", "GAT"):
            fused_s, unfused_s = _compare_setups(
                *(_build_setup(dataset_name, model_name, fusion=value) for value in (True, False))
            )
            table.add_row(
                {
                    "Graph": dataset_name,
                    "Model": model_name,
                    "On, ms": 1e3 * fused_s,
                    "Off, ms": 1e3 * unfused_s,
                    "On ÷ off": fused_s / unfused_s,
                }
            )
    worst_ratio = max(table.get_column("On ÷ off"))
    table.add_max_target("Fusion on ÷ off, small graphs: worst", worst_ratio, 1.1, "×")
    return table
