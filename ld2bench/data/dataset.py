"""A prepared dataset and its manifest, opened from a directory of memory-mapped arrays."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from ld2bench.data.description import PaperNodeFilter, SplitFractions
from ld2bench.data.encoding import ENCODING_FILE_NAME, DatasetEncoding
from ld2bench.data.splits import TEST, TRAIN, VAL, assign_stratified_splits
from ld2bench.records import DatasetInfo, FrozenModel
from ld2bench.utils.hashing import derive_seed

MANIFEST_FILE_NAME = "dataset.json"


class Split(NamedTuple):
    """Three disjoint, nonempty, sorted int64 arrays of labeled node indices."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


class CleaningCounts(FrozenModel):
    """Counts of the items that cleaning and the protocol removed from the source."""

    self_loops: int = 0
    repeated_edges: int = 0  # in an undirected graph, (v, u) is a duplicate of (u, v)
    repeated_rows: int = 0
    zero_weight_edges: int = 0
    unlisted_edges: int = 0  # an endpoint has no row in the node table
    nodes: int = 0
    edges_of_dropped_nodes: int = 0


class Homophily(FrozenModel):
    """Homophily of the symmetrized graph's labeled nodes. An undefined measure is None."""

    one_hop: float | None = None
    two_hop: float | None = None
    two_hop_error: float | None = None  # standard error, if `two_hop` is sampled
    edge: float | None = None
    adjusted: float | None = None


class ColumnRole(FrozenModel):
    """How one column or array of the source is used."""

    source: str  # a file name, or "nodes", "edges" or "graph" for in-memory data
    name: str
    role: str  # such as "id", "label", "feature" or "unused"
    detail: str = ""


class Manifest(FrozenModel):
    """The metadata of a prepared dataset. Field names are the keys of its stored JSON."""

    info: DatasetInfo
    checksums: dict[str, str]  # file name -> SHA-256
    class_names: list[str]
    homophily: Homophily
    dropped: CleaningCounts
    notes: list[str]  # warnings about ignored, imputed or synthesized input
    paper_nodes: PaperNodeFilter
    keeps_official_split: bool
    # Under the paper protocol, the `load` source of the dataset under the standard protocol.
    standard: str | None = None
    edge_type_names: list[str] = Field(default=[])
    attribute_names: list[str] = Field(default=[])  # name i is stored in attribute_i.npy
    columns: list[ColumnRole] = Field(default=[])
    split_fractions: SplitFractions | None = None  # of random splits; None means 50/25/25
    has_fitted_encoding: bool = False  # whether it was read with another dataset's encoding


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph prepared under one protocol, as `ld2bench.load` returns it.

    The arrays are read-only memory maps of the files in `directory`.

    Attributes:
        info: The name, counts, task, metric and digest.
        directory: A self-contained directory; a copy of it opens on any host.
        indptr: int64 CSR row offsets of shape (nodes + 1,). Row u lists the targets of node u.
        indices: int32 CSR column indices, sorted within a row and without self-loops. An
            undirected edge is stored in both directions.
        features: float32 of shape (nodes, features). A SciPy `csr_array` if under 10% of the
            entries are nonzero, else a NumPy array.
        labels: int64 of shape (nodes,), with -1 for an unlabeled node. For a multilabel task,
            uint8 of shape (nodes, classes).
        labeled_mask: bool of shape (nodes,), True for a labeled node.
        split_assignments: int8 codes of `splits.py`, of shape (official splits, nodes). None if
            splits are random.
        self_loop_nodes: Indices of the nodes that had a self-loop in the source.
        manifest: Class names, checksums, homophily and cleaning counts.
        edge_weights: float32 weights aligned with `indices`, or None if the source has none.
        edge_types: int32 indices into `manifest.edge_type_names`, aligned with `indices`, or None.
        node_attributes: The extra per-node arrays of a PyG `Data` or a DGL graph, by name. They
            never include labels or masks.
        hidden_assignments: Like `split_assignments`, but unlabeled nodes retain their codes. None
            unless the task is inductive and an unlabeled node is marked val or test.
    """

    info: DatasetInfo
    directory: Path
    indptr: np.ndarray
    indices: np.ndarray
    features: np.ndarray | csr_array
    labels: np.ndarray
    labeled_mask: np.ndarray
    split_assignments: np.ndarray | None
    self_loop_nodes: np.ndarray
    manifest: Manifest
    edge_weights: np.ndarray | None = None
    edge_types: np.ndarray | None = None
    node_attributes: dict[str, np.ndarray] = field(default_factory=dict)
    hidden_assignments: np.ndarray | None = None

    def __repr__(self) -> str:
        info = self.info
        return (
            f"<Dataset {info.name}: {info.nodes:,} nodes, {info.edges:,} edges, "
            f"{info.features:,} features, {info.classes} classes, {info.protocol} protocol>"
        )

    def split(self, run: int, seed: int) -> Split:
        """Return the train, val and test nodes of one run.

        Args:
            run: The run index. It selects an official split, modulo their count.
            seed: With `run`, seeds a stratified random split if there is no official split.

        Returns:
            Three sorted int64 arrays of node indices.
        """
        if self.split_assignments is None:
            rng = np.random.default_rng(derive_seed(seed, run, "split"))
            assignment = assign_stratified_splits(
                self.labels, self.labeled_mask, rng, self.manifest.split_fractions
            )
        else:
            assignment = self.split_assignments[run % len(self.split_assignments)]
        return Split(*(np.flatnonzero(assignment == code) for code in (TRAIN, VAL, TEST)))

    def get_hidden_nodes(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the unlabeled nodes that inductive training hides with the val and test nodes.

        Args:
            run: The run index, as in `split`.

        Returns:
            The indices of the unlabeled nodes that are marked val, and of those marked test.
        """
        if self.hidden_assignments is None:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        assignment = self.hidden_assignments[run % len(self.hidden_assignments)]
        assignment = np.where(self.labeled_mask, TRAIN, assignment)
        return np.flatnonzero(assignment == VAL), np.flatnonzero(assignment == TEST)

    def adjacency(self) -> csr_array:
        """Copy the edges into a SciPy matrix.

        Returns:
            A float32 `csr_array` of shape (nodes, nodes), with 1 at (u, v) for an edge from u to v.
        """
        ones = np.ones(len(self.indices), np.float32)
        shape = (self.info.nodes, self.info.nodes)
        return csr_array((ones, self.indices, self.indptr), shape, copy=True)

    def read_node_ids(self) -> np.ndarray:
        """Read the ids that the nodes have in the source.

        Returns:
            An array of shape (nodes,), of int64 or of Python strings.
        """
        if "ids.json" in self.manifest.checksums:
            return np.array(json.loads((self.directory / "ids.json").read_bytes()), dtype=object)
        return np.load(self.directory / "ids.npy")

    def read_encoding(self) -> DatasetEncoding:
        """Read how the source was converted, so that `load_with_encoding` can repeat it.

        Returns:
            The columns, categories, imputed values, class names and options of this dataset.
        """
        if ENCODING_FILE_NAME not in self.manifest.checksums:  # prepared by an earlier release
            return describe_encoding(self.manifest, is_weighted=self.edge_weights is not None)
        content = (self.directory / ENCODING_FILE_NAME).read_bytes()
        return DatasetEncoding.model_validate_json(content)


def describe_encoding(manifest: Manifest, **fields: Any) -> DatasetEncoding:
    """Return the encoding of a prepared dataset, from `manifest` and the remaining `fields`."""
    info = manifest.info
    return DatasetEncoding(
        task=info.task,
        class_names=manifest.class_names,
        positive_class=info.positive_class,
        directed=info.directed,
        feature_count=info.features,
        is_sparse="features.npy" not in manifest.checksums,
        edge_type_names=manifest.edge_type_names,
        attribute_names=manifest.attribute_names,
        **fields,
    )


def open_dataset(directory: str | Path) -> Dataset:
    """Memory-map the prepared dataset in `directory`, without reading its arrays."""
    directory = Path(directory)
    manifest = Manifest.model_validate_json((directory / MANIFEST_FILE_NAME).read_bytes())
    info = manifest.info
    arrays = {
        file_name.removesuffix(".npy"): np.asarray(np.load(directory / file_name, mmap_mode="r"))
        for file_name in manifest.checksums
        if file_name.endswith(".npy")
    }
    features = arrays.get("features")
    if features is None:
        features = csr_array(
            (arrays["features_data"], arrays["features_indices"], arrays["features_indptr"]),
            shape=(info.nodes, info.features),
        )
    return Dataset(
        info=info,
        directory=directory,
        indptr=arrays["indptr"],
        indices=arrays["indices"],
        features=features,
        labels=arrays["labels"],
        labeled_mask=arrays["labelled"],
        split_assignments=arrays.get("roles"),
        self_loop_nodes=arrays["looped"],
        manifest=manifest,
        edge_weights=arrays.get("edge_weights"),
        edge_types=arrays.get("edge_types"),
        node_attributes={
            name: arrays[f"attribute_{index}"]
            for index, name in enumerate(manifest.attribute_names)
        },
        hidden_assignments=arrays.get("hidden"),
    )
