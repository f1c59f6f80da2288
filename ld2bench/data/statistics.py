"""The values that `data stats` reports for a prepared dataset, unformatted."""

from typing import Any

import numpy as np

from ld2bench.data.dataset import Dataset
from ld2bench.data.duplicates import group_duplicate_nodes
from ld2bench.data.edges import Adjacency


def compute_statistics(dataset: Dataset) -> dict[str, Any]:
    """Return the object that `data stats --json` prints for `dataset`."""
    info, manifest = dataset.info, dataset.manifest
    split = dataset.split(run=0, seed=0)
    duplicate_nodes, groups = group_duplicate_nodes(
        Adjacency(dataset.indptr, dataset.indices),
        dataset.self_loop_nodes,
        dataset.labels,
        dataset.labeled_mask,
    )
    duplicate_count = len(duplicate_nodes)
    training_groups = groups[np.isin(duplicate_nodes, split.train)]
    leaked_count = int(np.isin(groups[np.isin(duplicate_nodes, split.test)], training_groups).sum())
    warnings = []
    if leaked_count and info.duplicate_fraction is not None:
        warnings.append(
            f"Duplicated nodes leak across splits: {duplicate_count:,} of {info.nodes:,} nodes "
            "have the same label and neighbors as another node. In the first split, "
            f"{leaked_count:,} of {len(split.test):,} test nodes duplicate a training node."
        )
    return {
        **info.model_dump(exclude={"standardize"}),
        "mean_degree": info.arcs / info.nodes,
        "homophily_2hop_error": manifest.homophily.two_hop_error,
        "homophily_edge": manifest.homophily.edge,
        "homophily_adjusted": manifest.homophily.adjusted,
        "split_sizes": {name: len(nodes) for name, nodes in split._asdict().items()},
        "split_positives": None
        if info.positive_index is None
        else {
            name: int((dataset.labels[nodes] == info.positive_index).sum())
            for name, nodes in split._asdict().items()
        },
        "duplicated_nodes": duplicate_count,
        "leaked_test_nodes": leaked_count,
        "dropped": manifest.dropped.model_dump(),
        "weighted": dataset.edge_weights is not None,
        "edge_types": manifest.edge_type_names,
        "columns": [column.model_dump() for column in manifest.columns],
        "notes": manifest.notes,
        "warnings": warnings,
    }
