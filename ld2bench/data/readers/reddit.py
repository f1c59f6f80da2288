"""reddit.zip: node data in one .npz and a SciPy adjacency in another."""

from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph, build_raw_graph
from ld2bench.data.readers.archives import open_member
from ld2bench.data.splits import assign_splits_from_masks

_SPLIT_NODE_TYPES = (1, 2, 3)  # the values of `node_types` for train, val and test


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    with ZipFile(paths["archive"]) as archive:
        # Buffered in memory: reading an .npz seeks, which is slow inside a compressed member.
        adjacency = sparse.load_npz(BytesIO(open_member(archive, "reddit_graph.npz").read()))
        arrays = np.load(BytesIO(open_member(archive, "reddit_data.npz").read()))
    raw = build_raw_graph(adjacency, arrays["feature"], arrays["label"])
    node_types = arrays["node_types"]
    masks = [node_types == node_type for node_type in _SPLIT_NODE_TYPES]
    raw.split_assignments = assign_splits_from_masks(masks, len(raw.labels))
    return raw
