"""Peers on a GPU: PyG's full-batch epoch, and LD² as a plain torch script."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import ld2bench
from ld2bench.ld2.model import LD2, Config

from . import peer_models


def upload_adjacency(adjacency: scipy.sparse.csr_array) -> Tensor:
    """Return a binary CSR tensor with 32-bit indices, on which cuSPARSE is faster."""
    indptr, indices = (
        torch.as_tensor(array).cuda().int() for array in (adjacency.indptr, adjacency.indices)
    )
    values = torch.ones_like(indices, dtype=torch.float32)
    return torch.sparse_csr_tensor(indptr, indices, values, adjacency.shape)


def normalize_csr(adjacency: Tensor, loops: bool) -> tuple[Tensor, Tensor]:
    """Return D^(-1/2)·(A + loops·I)·D^(-1/2) as its off-diagonal part and its diagonal."""
    indptr, indices = adjacency.crow_indices(), adjacency.col_indices()
    out_degree, in_degree = indptr.diff(), indices.bincount(minlength=len(adjacency))
    left, right = ((degree + loops).clamp(min=1).rsqrt() for degree in (out_degree, in_degree))
    values = left.repeat_interleave(out_degree) * right[indices]
    return torch.sparse_csr_tensor(indptr, indices, values, adjacency.shape), loops * left * right


def compute_feature_channels(
    adjacency: Tensor, x: Tensor, hops: int, directed: bool
) -> dict[str, Tensor]:
    """Return `two_hop` and `high_pass`, with a stored transpose."""
    operator, _ = normalize_csr(adjacency, loops=False)
    transposed = operator.t().to_sparse_csr() if directed else operator
    smoothing, diagonal = normalize_csr(adjacency, loops=True)
    self_weights = 2 - diagonal[:, None]
    steps: dict[str, Callable[[Tensor], Tensor]] = {
        "two_hop": lambda power: operator @ (transposed @ power),
        "high_pass": lambda power: (self_weights * power).sub_(smoothing @ power),
    }
    channels = {}
    for name, apply_step in steps.items():
        power, channels[name] = x, torch.zeros_like(x)
        for _ in range(hops):
            power = apply_step(power)
            channels[name].add_(power, alpha=1 / hops)
    return channels


def compute_spectral_channel(adjacency: Tensor, rank: int, directed: bool) -> Tensor:
    """Return U·Σ by the algorithm of `torch.svd_lowrank`, but with a stored transpose."""
    transposed = adjacency.t().to_sparse_csr() if directed else adjacency
    basis = torch.randn(len(adjacency), rank + 10, device=adjacency.device)
    for matrix in [adjacency, *[transposed, adjacency] * 2]:  # its default of two iterations
        basis = torch.linalg.qr(matrix @ basis).Q.contiguous()
    projection = transposed @ basis  # the SVD of a tall matrix is slower than this eigh
    values, rotation = torch.linalg.eigh(projection.T @ projection)
    return basis @ (rotation * values.clamp(min=0).sqrt())[:, -rank:]


def run_ld2_script(
    dataset: ld2bench.Dataset, host_adjacency: scipy.sparse.csr_array, config: Config
) -> float:
    """Precompute and train LD² with everything resident, and return the test accuracy."""
    info = dataset.info
    train, val, test = (torch.as_tensor(nodes).cuda() for nodes in dataset.split(0, 0))
    adjacency = upload_adjacency(host_adjacency)
    x, labels = (torch.as_tensor(array).cuda() for array in (dataset.features, dataset.labels))
    channels = [
        compute_spectral_channel(adjacency, config.rank, info.directed),
        x,
        *compute_feature_channels(adjacency, x, config.hops, info.directed).values(),
    ]
    for channel in channels:
        deviation, mean = torch.std_mean(channel[train], dim=0)
        channel.sub_(mean).div_(deviation.clamp(min=1e-30))
    widths = {str(index): channel.shape[1] for index, channel in enumerate(channels)}
    shape = ld2bench.Shape(*x.shape, info.classes, info.directed, widths)
    network = peer_models.LD2(LD2(config, shape)).cuda()
    optimizer = torch.optim.Adam(
        network.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
    )

    @torch.no_grad()
    def compute_accuracy(nodes: Tensor) -> float:
        network.eval()
        chunks = nodes.split(int(config.batch_size))
        logits = torch.cat([network(*(channel[chunk] for channel in channels)) for chunk in chunks])
        return (logits.argmax(1) == labels[nodes]).float().mean().item()

    best_accuracy, best_state = -1.0, {}
    for _ in range(config.epochs):
        network.train()
        order = train[torch.randperm(len(train), device=train.device)]
        for nodes in order.tensor_split(-(-len(train) // int(config.batch_size))):
            optimizer.zero_grad()
            logits = network(*(channel[nodes] for channel in channels))
            cross_entropy(logits, labels[nodes]).backward()
            optimizer.step()
        if (accuracy := compute_accuracy(val)) > best_accuracy:
            best_accuracy = accuracy
            best_state = {name: value.clone() for name, value in network.state_dict().items()}
    network.load_state_dict(best_state)
    return compute_accuracy(test)


class PygTrainer:
    """Full-batch epochs of a PyG model, on a graph that is already normalized.

    Args:
        dataset: An undirected dataset.
        network: A model of `peer_models`.
        variant: "csr" or "edge_index" for eager mode, or "compiled", which uses CUDA graphs too.
    """

    VARIANTS = ("csr", "edge_index", "compiled")

    def __init__(self, dataset: ld2bench.Dataset, network: Any, variant: str) -> None:
        matrix, diagonal = normalize_csr(upload_adjacency(dataset.adjacency()), loops=True)
        loops = torch.arange(len(diagonal), device=diagonal.device).expand(2, -1)
        matrix = matrix.to_sparse_coo() + torch.sparse_coo_tensor(loops, diagonal)
        matrix = matrix.coalesce()
        graph = matrix.indices().flip(0), matrix.values()
        if variant == "csr":
            csr = matrix.to_sparse_csr()
            arrays = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
            graph = torch.sparse_csr_tensor(*arrays, csr.shape), None
        self._inputs = torch.tensor(np.asarray(dataset.features)).cuda(), *graph
        self._train, self._val, _ = (torch.tensor(nodes).cuda() for nodes in dataset.split(0, 0))
        labels = torch.tensor(dataset.labels).cuda()
        self._train_labels, self._val_labels = labels[self._train], labels[self._val]
        self._network = self._forward = network.cuda()
        if variant == "compiled":
            for tensor in self._inputs:  # else every replay copies them
                torch._dynamo.mark_static_address(tensor)
            self._forward = torch.compile(network, mode="reduce-overhead", dynamic=False)
        self._optimizer = torch.optim.AdamW(network.parameters(), 0.01, fused=True)

    @torch.no_grad()
    def compute_val_logits(self) -> Tensor:
        self._network.eval()
        return self._forward(*self._inputs)[self._val]

    def run_epoch(self) -> float:
        """Take one step, and return the validation accuracy."""
        self._network.train()
        self._optimizer.zero_grad()
        cross_entropy(self._forward(*self._inputs)[self._train], self._train_labels).backward()
        self._optimizer.step()
        return (self.compute_val_logits().argmax(1) == self._val_labels).float().mean().item()
