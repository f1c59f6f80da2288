"""In-memory graphs: PyG, DGL, networkx, pandas, SciPy and NumPy. No graph library is imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.named_splits import assign_named_splits, find_subset_names
from ld2bench.data.raw import RawGraph, convert_to_array
from ld2bench.data.readers import arrays
from ld2bench.data.splits import SPLIT_NAMES
from ld2bench.errors import InputError


def read_graph(
    graph: Any,
    description: DatasetDescription,
    *,
    nodes: Any = None,
    features: Any = None,
    labels: Any = None,
    split: Any = None,
) -> RawGraph:
    """Convert `graph`. Unless None, `features`, `labels` and `split` override its attributes."""
    subsets = None if split is None else _name_subsets(split)
    if nodes is not None or (hasattr(graph, "adjacency") and hasattr(graph, "is_multigraph")):
        from ld2bench.data.readers import data_frames  # noqa: PLC0415  # imports pandas and Arrow

        overrides = data_frames.NodeOverrides(features, labels, subsets)
        if nodes is None:
            return data_frames.read_networkx(graph, description, overrides)
        return data_frames.read_frames(graph, nodes, description, overrides)

    named_arrays = _unpack_graph(graph)
    if labels is None and named_arrays.keys() == {"edges"} and not description.fitted_encoding:
        raise InputError(
            "the graph has no labels. Pass `labels`, with one entry for each node, or pass a "
            "pandas table as `nodes`."
        )
    keys = description.keys
    for key, value in {"features": features, "labels": labels}.items():
        if value is not None:
            named_arrays[key] = value
            keys = keys.model_copy(update={key: key})
    columns = description.columns
    if subsets is not None:
        ignored_names = dict.fromkeys([*columns.ignore, *find_subset_names(named_arrays)])
        columns = columns.model_copy(update={"ignore": list(ignored_names)})
    description = description.model_copy(update={"keys": keys, "columns": columns})
    raw = arrays.build_graph(named_arrays, description, keep_attributes=True)
    if subsets is not None:
        raw.split_assignments = assign_named_splits(subsets, len(raw.labels))
    return raw


def _unpack_graph(graph: Any) -> dict[str, Any]:
    """Return the arrays of `graph` by name."""
    is_hetero_data = callable(getattr(graph, "metadata", None))
    if is_hetero_data or len(getattr(graph, "canonical_etypes", ())) > 1:
        raise InputError(
            "graphs with several node or edge types are not supported. Convert the graph with "
            "`to_homogeneous`, which retains the edge types."
        )
    if hasattr(graph, "ndata"):
        edge_data = {
            f"edge_{name.removeprefix('edge_').lstrip('_')}": values
            for name, values in getattr(graph, "edata", {}).items()
        }
        edges = np.stack([convert_to_array(endpoints) for endpoints in graph.edges()])
        return {"edges": edges, **graph.ndata, **edge_data}
    if getattr(graph, "edge_index", None) is not None:
        return dict(graph.to_dict())
    if sparse.issparse(graph) or hasattr(graph, "__array__") or isinstance(graph, list | tuple):
        return {"edges": graph}
    raise InputError(
        f"cannot load a {type(graph).__name__}. `source` must be a name, a path, a PyG Data with "
        "edge_index, a DGL or networkx graph, a pandas edge table, a SciPy adjacency or an "
        "edge list."
    )


def _name_subsets(split: Any) -> dict[str, Any]:
    """Return the subsets in the `split` argument of `load`, by name."""
    if isinstance(split, Mapping):
        if not split or find_subset_names(map(str, split)).keys() != split.keys():
            raise InputError(f"split must have the keys train, val and test; got {list(split)}.")
        subsets = dict(split)
    elif isinstance(split, tuple | list) and len(split) in (2, 3):
        subsets = dict(
            zip(SPLIT_NAMES if len(split) == 3 else SPLIT_NAMES[::2], split, strict=True)
        )
    else:
        is_sequence = isinstance(split, tuple | list)
        actual = f"{len(split)} items" if is_sequence else f"a {type(split).__name__}"
        raise InputError(
            "split must be (train, val, test) or (train, test), each as node indices or a mask; "
            f"got {actual}."
        )
    return {name: convert_to_array(nodes) for name, nodes in subsets.items() if nodes is not None}
