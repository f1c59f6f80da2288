"""Generated graphs: a degree-corrected block model with class-dependent features."""

import math
from collections.abc import Iterator

import numpy as np

from ld2bench.data.cache import DatasetWriter, load_or_build_dataset
from ld2bench.data.catalog import parse_description
from ld2bench.data.dataset import Dataset, Manifest
from ld2bench.data.deriving import apply_protocol
from ld2bench.data.description import BlockModelParameters, DatasetDescription, DatasetSize
from ld2bench.data.edges import (
    EDGES_PER_CHUNK,
    MAX_NODES,
    deduplicate_keys,
    pack_edges,
    unpack_edges,
)
from ld2bench.data.raw import BLOCK_BYTES, RawGraph, RowBlocks
from ld2bench.errors import InputError
from ld2bench.records import Protocol
from ld2bench.utils.hashing import derive_seed
from ld2bench.utils.iterables import iter_row_slices

MIN_MEAN_CLASS_SIZE = 8
# A node appears in a sampling table this many times its weight. The mean weight is 1.
MEAN_REPEAT_COUNT = 16
MAX_SAMPLING_ROUNDS = 10_000


def block_model(
    *,
    nodes: int = 2000,
    edges: int = 10_000,
    features: int = 32,
    classes: int = 5,
    homophily: float = 0.2,
    directed: bool = False,
    protocol: Protocol = "standard",
    name: str | None = None,
    **parameters: float,
) -> Dataset:
    """Generate a graph from a degree-corrected block model, or open it from the cache.

    Labels and features do not depend on `homophily`, so a sweep over it changes only the edges.

    Args:
        nodes: The node count, greater than 8 * `classes`.
        edges: The exact count of distinct edges, at most nodes * (nodes - 1) / (8 * classes). An
            undirected edge counts once.
        features: The feature count.
        classes: The class count, which is also the block count.
        homophily: The expected fraction of edges within a block.
        directed: Whether edges are directed.
        protocol: "standard" or "paper".
        name: The name in results and reports. Defaults to "synth-h<homophily>".
        **parameters: The other keys of a [generator] table. `stray` (0) is the fraction of nodes
            whose block is independent of their class. `signal` (1) is the distance between class
            means, in standard deviations of the noise. `skew` (1.15) is the standard deviation of
            the logarithm of expected degrees. `imbalance` (1) is the size ratio of the largest
            class to the smallest. `seed` (0) determines all random draws.

    Returns:
        The dataset, with features of shape (nodes, features) and random splits.

    Raises:
        InputError: If an argument is out of range, or the graph would not fit in RAM.
    """
    fields = {
        "name": name or f"synth-h{homophily:g}",
        "origin": "generated",
        "size": {"nodes": nodes, "edges": edges, "features": features, "classes": classes},
        "generator": {"homophily": homophily, **parameters},
        "directed": directed,
        "standardize": False,
        "paper_nodes": "all",
    }
    return apply_protocol(generate_dataset(parse_description(fields, "block_model")), protocol)


def scale_description(description: DatasetDescription, scale: float) -> DatasetDescription:
    """Multiply the node count by `scale`, preserving the mean degree up to the edge limit."""
    size = description.size
    if scale == 1 or size is None:
        return description
    node_count = max(round(size.nodes * scale), _get_min_node_count(size.classes))
    edge_count = min(
        round(size.edges * node_count / size.nodes), _get_max_edge_count(node_count, size.classes)
    )
    size = size.model_copy(update={"nodes": node_count, "edges": edge_count})
    return description.model_copy(update={"size": size, "name": f"{description.name}-x{scale:g}"})


def generate_dataset(description: DatasetDescription) -> Dataset:
    """Generate the graph of a description that has a [generator], or open it from the cache."""
    name, size, parameters = description.name, description.size, description.generator
    if size is None or parameters is None:
        raise InputError(f"{name}: a description with [generator] must have [size].")
    _validate_size(name, size)

    def build_dataset(writer: DatasetWriter) -> Manifest:
        from ld2bench.data.preparing import prepare_dataset  # noqa: PLC0415  # imports numba

        _check_memory(name, size)
        raw = _generate_graph(size, parameters, description.directed)
        return prepare_dataset(raw, description, writer)

    return load_or_build_dataset(name, description.model_dump(), build_dataset)


def _get_min_node_count(class_count: int) -> int:
    return MIN_MEAN_CLASS_SIZE * class_count + 1


def _get_max_edge_count(node_count: int, class_count: int) -> int:
    """Return a quarter of the node pairs within blocks, so that rejection sampling converges."""
    return node_count * (node_count - 1) // (8 * class_count)


def _validate_size(name: str, size: DatasetSize) -> None:
    min_node_count = _get_min_node_count(size.classes)
    if not min_node_count <= size.nodes <= MAX_NODES:
        raise InputError(
            f"{name}: nodes must be between {min_node_count} and {MAX_NODES:,} "
            f"for {size.classes} classes; got {size.nodes:,}."
        )
    max_edge_count = _get_max_edge_count(size.nodes, size.classes)
    if size.edges > max_edge_count:
        raise InputError(
            f"{name}: edges must be at most {max_edge_count:,} "
            f"for {size.nodes:,} nodes and {size.classes} classes; got {size.edges:,}."
        )


def _check_memory(name: str, size: DatasetSize) -> None:
    import psutil  # noqa: PLC0415  # unused on a cache hit

    required_bytes = 40 * size.edges + 150 * size.nodes
    total_bytes = psutil.virtual_memory().total
    if required_bytes > total_bytes:
        raise InputError(
            f"Generating {name} requires about {required_bytes / 2**30:,.0f} GiB of RAM, but this "
            f"host has {total_bytes / 2**30:,.0f} GiB. Reduce its size with --scale."
        )


def _generate_graph(
    size: DatasetSize, parameters: BlockModelParameters, directed: bool
) -> RawGraph:
    def make_rng(stream_name: str) -> np.random.Generator:
        return np.random.default_rng(
            derive_seed(parameters.seed, size.nodes, "generator", stream_name)
        )

    # Every class gets two nodes, and the remainder is divided in geometric proportions.
    class_weights = np.geomspace(parameters.imbalance, 1, size.classes)
    remaining_count = size.nodes - 2 * size.classes
    boundaries = np.round(np.cumsum(class_weights) / class_weights.sum() * remaining_count)
    class_sizes = (2 + np.diff(boundaries, prepend=0)).astype(int)
    labels = make_rng("labels").permutation(np.repeat(np.arange(size.classes), class_sizes))

    # Permuting blocks among a subset of the nodes preserves the block sizes.
    block_ids = labels.copy()
    reassigned_count = round(parameters.stray * size.nodes)
    reassigned_nodes = make_rng("strays").permutation(size.nodes)[:reassigned_count]
    block_ids[np.sort(reassigned_nodes)] = labels[reassigned_nodes]

    sampler = _EdgeSampler(block_ids, parameters, directed, make_rng("edges"))
    sources, targets = unpack_edges(sampler.sample_distinct_edges(size.edges))
    feature_blocks = _iter_feature_blocks(labels, size, parameters.signal, make_rng("features"))
    assert size.features
    features = RowBlocks((size.nodes, size.features), feature_blocks)
    return RawGraph(sources, targets, labels, features)


def _build_compatibility_matrix(block_count: int, homophily: float) -> np.ndarray:
    """Return the matrix whose row a is the distribution of target blocks for source block a.

    The diagonal is `homophily`. The other entries decay by a factor of 4, cyclically from a + 1.
    """
    decay = 0.25 ** np.arange(block_count - 1)
    first_row = np.concatenate([[homophily], (1 - homophily) * decay / decay.sum()])
    return np.stack([np.roll(first_row, shift) for shift in range(block_count)])


class _EdgeSampler:
    """Samples edge keys, selecting endpoints within a block by log-normal node weights."""

    def __init__(
        self,
        block_ids: np.ndarray,
        parameters: BlockModelParameters,
        directed: bool,
        rng: np.random.Generator,
    ) -> None:
        self.directed = directed
        self.rng = rng
        self.node_count = len(block_ids)
        block_sizes = np.bincount(block_ids)
        self.block_nodes = [
            np.flatnonzero(block_ids == block).astype(np.int32) for block in range(len(block_sizes))
        ]
        weights = rng.lognormal(-(parameters.skew**2) / 2, parameters.skew, self.node_count)
        repeat_counts = np.ceil(MEAN_REPEAT_COUNT * weights).astype(np.int64)
        self.sampling_tables = [
            np.repeat(nodes, repeat_counts[nodes]) for nodes in self.block_nodes
        ]
        self.compatibility = _build_compatibility_matrix(len(block_sizes), parameters.homophily)
        self.pair_probabilities = self.compatibility * (block_sizes / block_sizes.sum())[:, None]

    def sample_distinct_edges(self, edge_count: int) -> np.ndarray:
        """Return `edge_count` distinct keys, with no isolated node if edge_count >= node_count."""
        no_keys = np.empty(0, np.int64)
        initial_keys = self._sample_edge_per_node() if edge_count >= self.node_count else no_keys
        keys = deduplicate_keys(self._sample_edges(edge_count, initial_keys))
        # Replacements for duplicates accumulate separately, so that `keys` is sorted only once.
        extra_keys = no_keys
        for _ in range(MAX_SAMPLING_ROUNDS):
            missing_count = edge_count - len(keys) - len(extra_keys)
            if missing_count == 0:
                return np.concatenate([keys, extra_keys])
            candidates = deduplicate_keys(self._sample_edges(missing_count, no_keys))
            is_new = np.searchsorted(keys, candidates, "right") == np.searchsorted(keys, candidates)
            extra_keys = deduplicate_keys(np.concatenate([extra_keys, candidates[is_new]]))
        raise InputError(
            f"Sampling {edge_count:,} distinct edges did not finish in {MAX_SAMPLING_ROUNDS:,} "
            "rounds. Reduce `edges`."
        )

    def _sample_nodes(self, block: int, sample_count: int) -> np.ndarray:
        sampling_table = self.sampling_tables[block]
        return sampling_table[self.rng.integers(len(sampling_table), size=sample_count)]

    def _sample_edge_per_node(self) -> np.ndarray:
        key_chunks = []
        for nodes, probabilities in zip(self.block_nodes, self.compatibility, strict=True):
            boundaries = np.cumsum(self.rng.multinomial(len(nodes), probabilities))
            source_groups = np.split(self.rng.permutation(nodes), boundaries[:-1])
            for target_block, sources in enumerate(source_groups):
                targets = self._sample_nodes(target_block, len(sources))
                while (is_loop := sources == targets).any():
                    targets[is_loop] = self._sample_nodes(target_block, is_loop.sum())
                key_chunks.append(pack_edges(sources, targets, self.directed))
        return np.concatenate(key_chunks)

    def _sample_edges(self, total_count: int, initial_keys: np.ndarray) -> np.ndarray:
        """Extend `initial_keys` to `total_count` random edges, then omit the self-loops."""
        keys = np.empty(total_count, np.int64)
        key_count = len(initial_keys)
        keys[:key_count] = initial_keys
        pair_counts = self.rng.multinomial(total_count - key_count, self.pair_probabilities.ravel())
        for pair_index in np.flatnonzero(pair_counts):
            source_block, target_block = divmod(int(pair_index), len(self.sampling_tables))
            for start in range(0, pair_counts[pair_index], EDGES_PER_CHUNK):
                chunk_size = min(EDGES_PER_CHUNK, pair_counts[pair_index] - start)
                sources = self._sample_nodes(source_block, chunk_size)
                targets = self._sample_nodes(target_block, chunk_size)
                chunk = pack_edges(sources, targets, self.directed)
                keys[key_count : key_count + len(chunk)] = chunk
                key_count += len(chunk)
        return keys[:key_count]


def _iter_feature_blocks(
    labels: np.ndarray, size: DatasetSize, signal: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield unit Gaussian noise around class means whose RMS pairwise distance is `signal`."""
    assert size.features
    means = rng.standard_normal((size.classes, size.features))
    means -= means.mean(axis=0)
    means *= signal / math.sqrt(2 * np.square(means).sum() / (size.classes - 1))
    means = means.astype(np.float32)
    # A zero-stride view provides the shape without allocating the matrix.
    for rows in iter_row_slices(np.broadcast_to(0, (size.nodes, size.features)), BLOCK_BYTES):
        block = means[labels[rows]]
        block += rng.standard_normal(block.shape, np.float32)
        yield block
