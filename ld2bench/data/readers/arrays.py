"""Named arrays, as in an .npz or .mat file: the heterophilous-graphs, LINKX and PyG layouts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat

from ld2bench.data import named_splits
from ld2bench.data.cache import compute_array_digest
from ld2bench.data.dataset import ColumnRole
from ld2bench.data.description import DatasetDescription
from ld2bench.data.edges import MAX_NODES
from ld2bench.data.encoding import FeatureEncoding
from ld2bench.data.raw import RawGraph, build_raw_graph, convert_to_array
from ld2bench.data.readers.pickles import read_linkx_splits
from ld2bench.data.splits import UNUSED
from ld2bench.errors import InputError, make_unknown_name_error

# The array names that are tried, in order and in any case, for a key that is not set under [keys].
_DEFAULT_NAMES = {
    "edges": "edges edge_index edge_list a adj adjacency network homo",
    "features": "node_features node_feat features attr x feat feats feature attributes",
    "labels": "node_labels label labels group y node_label",
    "weights": "edge_weight edge_weights edge_w weights weight",
    "types": "edge_type edge_types edge_etype etype",
}
_COLUMN_ROLES = {"edges": "edges", "features": "feature", "labels": "label"}
_COLUMN_ROLES |= {"weights": "edge weight", "types": "edge type"}
_CSR_COMPONENTS = ("data", "indices", "indptr", "shape")
# Names of arrays that may hold labels, splits or edge data, and so never become node attributes.
_RESERVED_NAME_PATTERN = re.compile(
    r"label|target|class|mask|split|train|test|^edge|(^|_)(y|val|valid|idx)(_|$)", re.IGNORECASE
)
_GENDER_COLUMN = 1  # the label column of Facebook100's `local_info`


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    path = paths["graph"]
    try:
        if path.suffix.lower() == ".mat":
            raw = build_graph(loadmat(path, spmatrix=False), description, path.name)
        else:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                raw = build_graph(arrays, description, path.name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if "splits" in paths:
        raw.split_assignments = read_linkx_splits(paths, len(raw.labels))
    return raw


class _NamedArrays:
    """Looks up arrays by name, and records the role of each."""

    def __init__(self, arrays: Mapping[str, Any], description: DatasetDescription) -> None:
        self._arrays, self._description = arrays, description
        self.names_by_key: dict[str, list[str]] = {}
        self.column_roles = {name: "unused" for name in arrays if not name.startswith("__")}
        for name in description.columns.ignore:
            if self.find_name(name) or not description.fitted_encoding:
                self.column_roles[self.get_name(name)] = "ignored"

    def get_unused_names(self) -> list[str]:
        return [name for name, column_role in self.column_roles.items() if column_role == "unused"]

    def find_name(self, name: str) -> str | None:
        """Return the unused array called `name`. An exact match precedes one in another case."""
        matches = [key for key in self.get_unused_names() if key.casefold() == name.casefold()]
        return name if name in matches else next(iter(matches), None)

    def get_name(self, name: str) -> str:
        if match := self.find_name(name):
            return match
        raise make_unknown_name_error("array", name, self.get_unused_names())

    def read_array(self, name: str, column_role: str = "unused") -> Any:
        self.column_roles[name] = column_role
        return convert_to_array(self._arrays[name])

    def read_key(self, key: str, is_required: bool = False) -> Any:
        """Return the array or CSR matrix for `key` of the [keys] table, or None if it is absent."""
        description = self._description
        explicit_name = getattr(description.keys, key)
        default_names = [*description.get_fitted_names(key), *_DEFAULT_NAMES[key].split()]
        candidates = [explicit_name] if explicit_name else list(dict.fromkeys(default_names))
        for candidate in candidates:
            self.names_by_key[key] = [candidate]
            if name := self.find_name(candidate):
                return self.read_array(name, _COLUMN_ROLES[key])
            if name := self.find_name(f"{candidate}_indptr"):
                *components, shape = (
                    self.read_array(self.get_name(f"{candidate}_{component}"), _COLUMN_ROLES[key])
                    for component in _CSR_COMPONENTS
                )
                matrix = sparse.csr_array(tuple(components), shape=tuple(shape))
                matrix.check_format()
                return matrix
        del self.names_by_key[key]
        is_optional = key == "labels" and description.fitted_encoding
        if (explicit_name or is_required) and not is_optional:
            raise InputError(
                f"there are no {key}: no array is named {' or '.join(candidates)}. The names are "
                f"{', '.join(self.column_roles)}; set `{key}` under [keys] in a TOML description."
            )
        return None


def build_graph(
    arrays: Mapping[str, Any],
    description: DatasetDescription,
    source: str = "graph",
    keep_attributes: bool = False,
) -> RawGraph:
    """Build a graph from NumPy, SciPy or torch `arrays`, and record the role of each.

    `source` names the file in messages. With `keep_attributes`, the remaining per-node arrays
    become node attributes.
    """
    named = _NamedArrays(arrays, description)
    edges = named.read_key("edges", is_required=True)
    fit_digest = None
    if "local_info" in arrays and description.keys.labels is None:
        profiles = named.read_array("local_info", "feature").astype(np.int64)
        features, labels = _encode_facebook100(profiles)
        fit_digest = compute_array_digest(*map(np.unique, np.delete(profiles, _GENDER_COLUMN, 1).T))
    else:
        features, labels = named.read_key("features"), named.read_key("labels", is_required=True)
    if labels is None:
        labels = np.full(_count_nodes(arrays, edges, features), np.nan)
    raw = build_raw_graph(edges, features, labels)
    raw.feature_encoding = FeatureEncoding(fit_digest=fit_digest)
    if not sparse.issparse(edges) and edges.shape != (len(raw.labels),) * 2:
        raw.edge_weights = _read_edge_values(named, "weights", len(raw.sources))
        raw.edge_types = _read_edge_values(named, "types", len(raw.sources))
    if isinstance(description.split_by, str):
        # The array may also be the label, as the year is in snap-patents.
        name = description.split_by
        is_used = named.column_roles.get(name, "unused") != "unused"
        raw.split_values = (
            convert_to_array(arrays[name])
            if is_used
            else named.read_array(named.get_name(name), "split")
        )
    if not description.fitted_encoding:
        raw.split_assignments = _read_splits(named, description, len(raw.labels))
    if keep_attributes:
        raw.node_attributes = _read_attributes(named, arrays, len(raw.labels))
    is_unused_expected = description.is_builtin or description.fitted_encoding
    raw.columns = [
        ColumnRole(source=source, name=name, role=column_role)
        for name, column_role in named.column_roles.items()
        if name != "num_nodes" and not (is_unused_expected and column_role == "unused")
    ]
    raw.update_schema(names=named.names_by_key)
    return raw


def _count_nodes(arrays: Mapping[str, Any], edges: Any, features: Any) -> int:
    """Return the node count of a graph that has no labels."""
    if features is not None and features.ndim:
        return features.shape[0]
    if "num_nodes" in arrays:
        return int(np.asarray(arrays["num_nodes"]).item())
    if sparse.issparse(edges) or (edges.ndim == 2 and 2 not in edges.shape):
        return edges.shape[0]
    if edges.dtype.kind not in "iuf" or not 0 <= edges.max(initial=0) < MAX_NODES:
        raise InputError(f"edges must be integer node indices below {MAX_NODES:,}.")
    return int(edges.max(initial=0)) + 1


def _read_edge_values(named: _NamedArrays, key: str, edge_count: int) -> np.ndarray | None:
    values = named.read_key(key)
    if values is None:
        return None
    if sparse.issparse(values) or values.size != edge_count:
        raise InputError(
            f"edge {key} must have one value for each of {edge_count:,} edges; got shape "
            f"{values.shape}. To omit the array, list it under `ignore` in [columns]."
        )
    return values.ravel()


def _read_splits(
    named: _NamedArrays, description: DatasetDescription, node_count: int
) -> np.ndarray | None:
    """Read an array of split names if there is one, else masks or index arrays."""
    explicit_name = description.columns.split
    name = named.get_name(explicit_name) if explicit_name else named.find_name("split")
    subset_names = named_splits.find_subset_names(named.get_unused_names())
    if name is None:
        subsets = {name: named.read_array(name, "split") for name in subset_names}
        return named_splits.assign_named_splits(subsets, node_count) if subsets else None
    if subset_names and not explicit_name:
        raise named_splits.make_ambiguous_split_error([name, *subset_names])
    spellings, indices = np.unique(named.read_array(name, "split").astype(str), return_inverse=True)
    codes = [
        {"": UNUSED, **named_splits.SPLIT_CODES}.get(spelling.strip().lower())
        for spelling in spellings.tolist()
    ]
    if None in codes:
        raise InputError(
            f"{spellings[codes.index(None)]} in {name} {named_splits.SPLIT_VALUE_ERROR}"
        )
    if indices.size != node_count:
        raise InputError(f"{name} must have {node_count:,} entries; got shape {indices.shape}.")
    return np.array(codes, np.int8)[indices].reshape(1, node_count)


def _read_attributes(
    named: _NamedArrays, arrays: Mapping[str, Any], node_count: int
) -> dict[str, np.ndarray]:
    attributes = {}
    for name in named.get_unused_names():
        is_per_node = tuple(getattr(arrays[name], "shape", ()))[:1] == (node_count,)
        if is_per_node and name != "x" and not _RESERVED_NAME_PATTERN.search(name):
            array = named.read_array(name)
            # A boolean array may be a mask under any name.
            if isinstance(array, np.ndarray) and array.dtype.kind in "iuf" and array.size:
                attributes[name] = array
                named.column_roles[name] = "node attribute"
    return attributes


def _encode_facebook100(profiles: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Return one-hot features and the gender label.

    A missing value is stored as 0. It is a separate category in a feature column, and becomes
    -1 (unlabeled) in the label.
    """
    blocks = []
    for column in np.delete(profiles, _GENDER_COLUMN, axis=1).T:
        codes = np.unique(column, return_inverse=True)[1]
        blocks.append(sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes))))
    return sparse.hstack(blocks, format="csr"), profiles[:, _GENDER_COLUMN] - 1
