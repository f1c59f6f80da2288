"""LD² with its spectral channels replaced by a selectable structural embedding."""

from typing import Any, Self

import numpy as np

from ld2bench import DatasetInfo, Graph, Rows
from ld2bench.kernels.cpu.jit import compile_kernels
from ld2bench.ld2 import model as ld2
from ld2bench.ld2.channels import compute_channel, is_spectral
from ld2bench.ld2.variants.embeddings import compute_distances, cube_eigenvalues, train_node2vec
from ld2bench.settings import Depth


class Config(ld2.Config):
    embedding: str = "a2"
    node2vec_walks: Depth = 10  # per node
    node2vec_length: Depth = 80
    node2vec_window: Depth = 10
    node2vec_negatives: Depth = 5

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Make "spectral" the first channel and the only spectral one."""
        feature_channels = [name for name in self.channels if not is_spectral(name)]
        config = super().for_dataset(dataset)
        return config.model_copy(update={"channels": ("spectral", *feature_channels)})


def _compute_embedding(graph: Graph, config: Config) -> Rows:
    match config.embedding:
        case "a2":
            return compute_channel(graph, "spectral", config)
        case "a":
            return compute_channel(graph, "spectral_1hop", config)
        case "a3":
            return Rows(cube_eigenvalues(compute_channel(graph, "spectral_1hop", config).values))
        case "shortest_paths":
            return Rows(compute_distances(graph.adjacency.symmetrized(), graph.workspace))
    vectors = train_node2vec(
        graph.adjacency.symmetrized(),
        config.rank,
        np.random.default_rng(graph.seed),
        walks_per_node=config.node2vec_walks,
        walk_length=config.node2vec_length,
        window=config.node2vec_window,
        negative_count=config.node2vec_negatives,
    )
    return Rows(vectors)


class StructuralLD2(ld2.LD2):
    """Uses the embedding named by `config.embedding` as the "spectral" input."""

    Config = Config
    unsupported = {"inductive": "the embeddings of two graphs do not align"}

    @staticmethod
    def precompute(graph: Graph, config: Any) -> dict[str, Rows]:
        embedding = _compute_embedding(graph, config).standardized()
        feature_config = config.model_copy(update={"channels": config.channels[1:]})
        return {"spectral": embedding, **ld2.LD2.precompute(graph, feature_config)}


# Settings validation imports this module before any trial runs. Compiling here fills numba's disk
# cache, so that compilation never counts toward a trial's peak RAM.
compile_kernels(parallel=False)
