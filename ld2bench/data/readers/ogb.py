"""Open Graph Benchmark archives, in the CSV or the binary layout."""

import gzip
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph, RowBlocks
from ld2bench.data.readers.archives import find_member, open_member
from ld2bench.data.readers.pickles import read_linkx_splits
from ld2bench.data.splits import assign_splits_from_indices
from ld2bench.utils.iterables import iter_row_slices
from ld2bench.utils.paths import get_cache_directory

_BLOCK_BYTES = 1 << 24


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    path, label_key = paths["archive"], description.keys.labels
    split_key = description.split_by if isinstance(description.split_by, str) else None
    with ZipFile(path) as archive:
        if find_member(archive, "raw/data.npz"):
            npz_file = _extract_member(archive, "raw/data.npz")
            arrays = np.load(npz_file)
            sources, targets = arrays["edge_index"]
            if label_key:
                labels = arrays[label_key]
            else:
                label_content = open_member(archive, "raw/node-label.npz").read()
                labels = np.load(io.BytesIO(label_content))["node_label"]
            split_values = arrays[split_key] if split_key else None
            features: Any = _stream_features(npz_file)
        else:
            sources, targets = _read_csv(archive, "raw/edge", np.int32).T
            labels = _read_csv(archive, f"raw/{label_key or 'node-label'}", np.float64)
            features = _read_csv(archive, "raw/node-feat", np.float32)
            split_values = _read_csv(archive, f"raw/{split_key}", np.float64) if split_key else None
        split_assignment = read_linkx_splits(paths, len(labels))
        if split_assignment is None:
            split = [
                _read_csv(archive, f"split/*/{split_name}", np.int64).ravel()
                for split_name in ("train", "valid", "test")
            ]
            split_assignment = assign_splits_from_indices([split], len(labels))
    graph = RawGraph(sources, targets, np.squeeze(labels), features, split_assignment)
    graph.split_values = None if split_values is None else split_values.ravel()
    return graph


def _read_csv(archive: ZipFile, stem: str, dtype: type) -> np.ndarray:
    with gzip.open(open_member(archive, f"{stem}.csv.gz")) as file:
        return pd.read_csv(file, header=None, dtype=dtype, skip_blank_lines=False).to_numpy()


def _extract_member(archive: ZipFile, pattern: str) -> IO[bytes]:
    """Copy a member to an unnamed file. Each backward seek in a member would inflate it again."""
    directory = get_cache_directory("tmp")
    directory.mkdir(parents=True, exist_ok=True)
    file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115  # closed by _stream_features
    shutil.copyfileobj(open_member(archive, pattern), file, _BLOCK_BYTES)
    file.seek(0)
    return file


def _stream_features(npz_file: IO[bytes]) -> RowBlocks:
    """Read the features lazily in row blocks, because those of ogbn-papers take 57 GB."""
    file = open_member(ZipFile(npz_file), "node_feat.npy")
    np.lib.format.read_magic(file)
    (node_count, feature_count), is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if is_fortran_order:
        raise ValueError("node_feat must be stored in C order; got Fortran order.")

    def iter_blocks() -> Iterator[np.ndarray]:
        with npz_file, file:
            for rows in iter_row_slices(features, _BLOCK_BYTES):
                content = file.read((rows.stop - rows.start) * feature_count * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(-1, feature_count)

    features = RowBlocks((node_count, feature_count), iter_blocks())
    return features
