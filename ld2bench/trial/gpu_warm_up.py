"""Initialize a GPU and load its libraries, so that no timed phase does."""

import os

import numpy as np
import torch
from torch import nn

from ld2bench.kernels.arrays import to_device
from ld2bench.kernels.backend import select_backend
from ld2bench.layers import MLP
from ld2bench.models.inputs import Rows
from ld2bench.records import METRICS_BY_TASK
from ld2bench.sparse import spectral
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.pattern import CsrPattern
from ld2bench.sparse.workspace import Workspace
from ld2bench.training import samplers
from ld2bench.training.cuda_graphs import get_capture_stream
from ld2bench.training.scoring import Scorer

_NODE_COUNT = 8192  # torch sorts shorter vectors with other kernels
_PINNED_BUFFER_SHAPE = (3, 1 << 23)  # one row for each buffer that an upload has in flight


def warm_up_gpu(device: torch.device, *, deterministic: bool) -> None:
    """Make `device` current, and run each kind of operation once: CUDA loads kernels lazily."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    torch.cuda.set_device(device)
    # cuBLAS allocates a workspace for each stream, so eager and captured steps share one.
    torch.cuda.set_stream(get_capture_stream(device))
    select_backend(device)
    to_device(np.zeros(_PINNED_BUFFER_SHAPE, np.float32), device)
    _run_small_trial(device)
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()


def _run_small_trial(device: torch.device) -> None:
    nodes = np.arange(_NODE_COUNT)
    pattern = CsrPattern(np.arange(_NODE_COUNT + 1), (nodes // 64).astype(np.int32), _NODE_COUNT)
    adjacency = SparseMatrix(pattern).to(device).T.symmetrized()
    generator = samplers.make_generator(0, device)
    adjacency.induce_subgraph(samplers.sample_walk_nodes(adjacency, 8, 2, generator))
    embedding = spectral.compute_two_hop_embedding(
        adjacency, 8, tolerance=1, workspace=Workspace(device)
    )
    batch_nodes = torch.randperm(_NODE_COUNT, device=device)
    x = Rows(embedding).standardized().fit_scaler(nodes).take(batch_nodes)
    network = nn.Sequential(MLP(8, 64, 64, 2, 0.5), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 2))
    optimizer = torch.optim.AdamW(network.to(device).parameters(), fused=True)
    logits, labels = adjacency.normalized(loops=True) @ network(x), batch_nodes % 2
    nn.functional.cross_entropy(logits[batch_nodes], labels, reduction="none").mean().backward()
    optimizer.step()
    for metric in METRICS_BY_TASK["binary"]:
        Scorer(metric).compute_score(logits.detach(), labels)
