"""The sparse kernels against torch, SciPy, scikit-learn, PyG and DGL."""

import os
import statistics
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from sklearn.utils.extmath import randomized_svd
from torch_geometric.utils import get_ppr

import ld2bench
from ld2bench.ld2 import embed
from ld2bench.sparse.ppr import compute_top_k_ppr

from .measuring import (
    LD2BENCH,
    ResultTable,
    assert_outputs_agree,
    time_call,
    time_interleaved,
    time_median,
)
from .peer_operators import (
    build_dgl_product,
    build_torch_products,
    embed_with_torch,
    normalize_in_scipy,
    to_torch_csr,
)


def load_adjacency(name: str) -> scipy.sparse.csr_array:
    """Load a dataset's adjacency matrix.

    LD2BENCH_ARXIV may name another source of ogbn-arxiv's edges, so its features are not needed.
    """
    if name == "ogbn-arxiv" and "LD2BENCH_ARXIV" in os.environ:
        edges = ld2bench.load(os.environ["LD2BENCH_ARXIV"]).adjacency()
        return ld2bench.SparseMatrix.as_adjacency(edges).symmetrized().to_scipy()
    return ld2bench.load(name).adjacency()


def measure_products() -> ResultTable:
    table = ResultTable(
        "Sparse × dense",
        "Ā·X, with the operator built beforehand on all sides. torch is the faster of "
        "`torch.sparse.mm` with and without `reduce`, on CSR with 32-bit indices. DGL is "
        "`copy_u_sum` between two row scalings.",
    )
    widths_by_dataset = {"synth-pokec": [65]}
    for name in ("tolokers", "cornell5", "ogbn-arxiv"):
        widths_by_dataset[name] = [7, 16, 64, 256, 2048]
    widths_by_dataset["synth-twitch-gamers"] = [7, 16, 64, 256]
    for name, widths in widths_by_dataset.items():
        adjacency = load_adjacency(name)
        matrix = normalize_in_scipy(adjacency, loops=False)
        operator = ld2bench.SparseMatrix.as_adjacency(adjacency).normalized()
        products = {LD2BENCH: operator.__matmul__, "dgl": build_dgl_product(matrix)}
        products |= build_torch_products(matrix)
        for width in widths:
            x = torch.randn(adjacency.shape[0], width)
            calls = {library: partial(product, x) for library, product in products.items()}
            seconds = time_interleaved(calls, assert_outputs_agree)
            torch_s = min(seconds["mm"], seconds["reduce"])
            table.add_row(
                {
                    "Graph": name,
                    "Columns": width,
                    "Ours, ms": 1e3 * seconds[LD2BENCH],
                    "torch, ms": 1e3 * torch_s,
                    "DGL, ms": 1e3 * seconds["dgl"],
                    "Best peer ÷ ours": min(torch_s, seconds["dgl"]) / seconds[LD2BENCH],
                }
            )
    speedups = table.get_column("Best peer ÷ ours")
    label = "Sparse × dense against the faster of torch and DGL"
    table.add_min_target(f"{label}: worst", min(speedups), 1.5)
    table.add_min_target(f"{label}: geometric mean", statistics.geometric_mean(speedups), 2.5)
    return table


def measure_bandwidth() -> ResultTable:
    table = ResultTable(
        "Memory bandwidth",
        "The machine's figure is the best of a sum and a copy over 2 GiB, with the same threads. "
        "The kernel's counts the bytes that Ā·X asks for: an id and a row for each arc, and X "
        "read, packed and written once. The rows of hubs come from the cache, so it can pass "
        "100%.",
    )
    source, target = torch.ones(1 << 29), torch.zeros(1 << 29)
    seconds = time_interleaved({"sum": source.sum, "copy": partial(target.copy_, source)})
    peak_bandwidth = max(source.nbytes / seconds["sum"], 2 * source.nbytes / seconds["copy"])
    adjacency = load_adjacency("synth-pokec")
    operator = ld2bench.SparseMatrix.as_adjacency(adjacency).normalized()
    x = torch.randn(adjacency.shape[0], 64)
    byte_count = adjacency.nnz * (4 + 4 * 64) + 3 * x.nbytes
    kernel_bandwidth = byte_count / time_median(lambda: operator @ x)
    table.add_row(
        {
            "Work": "synth-pokec, 64 columns",
            "Machine, GB/s": peak_bandwidth / 1e9,
            "Kernel, GB/s": kernel_bandwidth / 1e9,
            "Share, %": 100 * kernel_bandwidth / peak_bandwidth,
        }
    )
    return table


def measure_channels() -> ResultTable:
    table = ResultTable(
        "Feature channels",
        "`embed` of `two_hop` and `high_pass` with 10 hops, from a SciPy matrix to the result. The "
        "peer normalises in SciPy and loops on whichever `torch.sparse.mm` call is faster there.",
    )
    for name, min_speedup in [("synth-pokec", 5), ("synth-twitch-gamers", 2)]:
        seconds = _time_channels(load_adjacency(name), np.array(ld2bench.load(name).features))
        speedup = seconds["peer"] / seconds[LD2BENCH]
        table.add_row(
            {
                "Graph": name,
                "Ours, s": seconds[LD2BENCH],
                "Peer, s": seconds["peer"],
                "Peer ÷ ours": speedup,
            }
        )
        table.add_min_target(f"`embed` of two feature channels, {name}", speedup, min_speedup)
    return table


def _time_channels(adjacency: scipy.sparse.csr_array, x: np.ndarray) -> dict[str, float]:
    product_seconds = time_interleaved(
        {
            name: partial(product, torch.from_numpy(x))
            for name, product in build_torch_products(adjacency).items()
        }
    )
    fastest_product = min(product_seconds, key=product_seconds.__getitem__)

    def assert_channels_agree(outputs: dict) -> None:
        for actual, expected in zip(outputs[LD2BENCH].values(), outputs["peer"], strict=True):
            assert_outputs_agree({LD2BENCH: actual, "peer": expected})

    return time_interleaved(
        {
            LD2BENCH: partial(embed, adjacency, x, ["two_hop", "high_pass"], hops=10),
            "peer": partial(embed_with_torch, adjacency, x, fastest_product, 10),
        },
        assert_channels_agree,
    )


def measure_spectral() -> ResultTable:
    table = ResultTable(
        "Spectral channel",
        "Each peer runs at the cheapest setting tried that holds 99% of the exact eigenvalue sum: "
        "`eigsh` by its tolerance, `randomized_svd` by its iterations at two oversamplings. Ours "
        "runs at its defaults.",
    )
    for name in ("tolokers", "squirrel", "cornell5"):
        adjacency = load_adjacency(name)
        for rank in (128, 512):
            table.add_row({"Graph": name, "Rank": rank} | _compare_eigensolvers(adjacency, rank))
    table.add_min_target("`spectral`: worst ratio", min(table.get_column("Best peer ÷ ours")), 5)
    min_percentage = min(table.get_column("Ours, % of the sum"))
    table.add_min_target("`spectral`: worst share of the sum", min_percentage, 99, "%")
    return table


def _sum_ritz_values(adjacency: scipy.sparse.csr_array, basis: np.ndarray) -> float:
    """Return the sum of the Ritz values of A² on the span of `basis`."""
    orthonormal = torch.linalg.qr(torch.tensor(np.ascontiguousarray(basis))).Q
    return float((to_torch_csr(adjacency) @ orthonormal).double().square().sum())


def _compare_eigensolvers(adjacency: scipy.sparse.csr_array, rank: int) -> dict[str, float]:
    def run_eigsh(tolerance: float) -> np.ndarray:
        start = np.ones(adjacency.shape[0], np.float32)
        _, vectors = scipy.sparse.linalg.eigsh(adjacency, rank, tol=tolerance, v0=start)
        return vectors

    def run_randomized_svd(oversample_count: int, iteration_count: int) -> np.ndarray:
        vectors, _, _ = randomized_svd(
            adjacency, rank, n_oversamples=oversample_count, n_iter=iteration_count, random_state=0
        )
        return vectors

    def run_embed() -> np.ndarray:
        return embed(adjacency, None, ["spectral"], rank=rank)["spectral"]

    exact_sum = _sum_ritz_values(adjacency, run_eigsh(1e-3))

    def time_first_accurate_setting(solver: Callable, settings: Iterable) -> float:
        for setting in settings:
            basis, seconds = time_call(partial(solver, setting))
            if _sum_ritz_values(adjacency, basis) >= 0.99 * exact_sum:
                return seconds
        raise RuntimeError(f"No setting in {settings} reached 99% of the eigenvalue sum.")

    eigsh_s = time_first_accurate_setting(run_eigsh, [0.3, 0.1, 0.01])
    svd_s = min(
        time_first_accurate_setting(partial(run_randomized_svd, oversample_count), range(2, 20))
        for oversample_count in (rank // 8, rank // 2)
    )
    embed_s = time_median(run_embed)
    return {
        "Ours, % of the sum": 100 * _sum_ritz_values(adjacency, run_embed()) / exact_sum,
        "Ours, s": embed_s,
        "eigsh, s": eigsh_s,
        "randomized_svd, s": svd_s,
        "Best peer ÷ ours": min(eigsh_s, svd_s) / embed_s,
    }


def measure_ppr() -> ResultTable:
    table = ResultTable(
        "Top-k PPR",
        "From every node, with α = 0.5 and ε = 1e-4. Ours also selects the 32 largest; PyG's "
        "`get_ppr` is not charged for that. The two agree within the push's error bound.",
    )
    for name in ("tolokers", "squirrel", "pubmed"):
        seconds = _time_ppr(load_adjacency(name))
        table.add_row(
            {
                "Graph": name,
                "Ours, s": seconds[LD2BENCH],
                "PyG, s": seconds["pyg"],
                "PyG ÷ ours": seconds["pyg"] / seconds[LD2BENCH],
            }
        )
    table.add_min_target("Top-k PPR: worst ratio", min(table.get_column("PyG ÷ ours")), 2)
    return table


def _time_ppr(adjacency: scipy.sparse.csr_array) -> dict[str, float]:
    alpha, epsilon = 0.5, 1e-4
    matrix, node_count = ld2bench.SparseMatrix.as_adjacency(adjacency), adjacency.shape[0]
    edge_index = matrix.to_edge_index()

    def assert_within_error_bound(outputs: dict) -> None:
        index, weight = outputs["pyg"]
        expected = scipy.sparse.csr_array((weight.numpy(), tuple(index.numpy())), adjacency.shape)
        actual = outputs[LD2BENCH].to_scipy().tocoo()
        errors = np.abs(actual.data - expected[actual.row, actual.col])
        if (errors > epsilon * matrix.out_degree[actual.col] + 1e-6).any():
            raise AssertionError("get_ppr and compute_top_k_ppr differ by more than ε·degree.")

    return time_interleaved(
        {
            LD2BENCH: lambda: compute_top_k_ppr(
                matrix, np.arange(node_count), alpha=alpha, epsilon=epsilon, k=32
            ),
            "pyg": lambda: get_ppr(edge_index, alpha, epsilon, num_nodes=node_count),
        },
        assert_within_error_bound,
    )


def measure_push() -> ResultTable:
    table = ResultTable(
        "Approximate push",
        "`two_hop` with 4 hops. The error is relative to the exact products, which are the "
        "default.",
    )
    for name in ("tolokers", "chameleon", "synth-twitch-gamers"):
        features = ld2bench.load(name).features
        run_embed = partial(embed, load_adjacency(name), features, ["two_hop"], hops=4)
        exact, exact_s = run_embed()["two_hop"], time_median(run_embed)
        for threshold in (1e-5, 1e-7, 1e-9):
            approximate, push_s = time_call(partial(run_embed, push_threshold=threshold))
            error = np.linalg.norm(approximate["two_hop"] - exact) / np.linalg.norm(exact)
            table.add_row(
                {
                    "Graph": name,
                    "δ": f"{threshold:g}",
                    "Error": f"{error:.2g}",
                    "Push, s": push_s,
                    "Exact, s": exact_s,
                }
            )
    return table
