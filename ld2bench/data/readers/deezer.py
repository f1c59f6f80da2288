"""deezer-europe, from its authors' archive: an edge table, a target table and a JSON of artists."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.archives import open_member
from ld2bench.data.readers.pickles import read_linkx_splits


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    with ZipFile(paths["archive"]) as archive:
        sources, targets = pd.read_csv(open_member(archive, "*_edges.csv")).to_numpy().T
        nodes = pd.read_csv(open_member(archive, "*_target.csv"), index_col="id").sort_index()
        artists = json.load(open_member(archive, "*_features.json"))
    rows = [sorted(set(artists[str(node)])) for node in nodes.index]
    indices = np.fromiter((artist for row in rows for artist in row), np.int32)
    indptr = np.cumsum([0, *map(len, rows)])
    features = sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr))
    labels = nodes["target"].to_numpy()
    return RawGraph(sources, targets, labels, features, read_linkx_splits(paths, len(labels)))
