"""`load`: from any source to a prepared dataset. A cache hit imports no reader and no numba."""

import json
import logging
import math
from pathlib import Path
from typing import Any, get_args

from ld2bench.data.cache import DatasetWriter, compute_array_digest, load_or_build_dataset
from ld2bench.data.catalog import (
    get_dataset_names,
    load_description,
    parse_description,
)
from ld2bench.data.dataset import MANIFEST_FILE_NAME, Dataset, Manifest, open_dataset
from ld2bench.data.deriving import apply_encoding, apply_protocol, derive
from ld2bench.data.description import DatasetDescription
from ld2bench.data.encoding import DatasetEncoding
from ld2bench.data.fetching import load_from_files
from ld2bench.data.generators import generate_dataset, scale_description
from ld2bench.data.raw import RawGraph
from ld2bench.errors import InputError, make_unknown_name_error
from ld2bench.records import Protocol

logger = logging.getLogger(__name__)


def load(
    source: Any,
    *,
    protocol: Protocol = "standard",
    scale: float = 1.0,
    name: str | None = None,
    nodes: Any = None,
    features: Any = None,
    labels: Any = None,
    split: Any = None,
    **options: Any,
) -> Dataset:
    """Prepare a graph under a protocol, or open it from the cache.

    Args:
        source: A bundled name, a path, a `Dataset`, or an in-memory graph: a PyG `Data`, a DGL or
            networkx graph, a pandas edge table, an adjacency matrix of shape (nodes, nodes), or an
            edge list of shape (2, edges) or (edges, 2).
        protocol: "standard" or "paper".
        scale: A factor for the node and edge counts of a generated graph. Other graphs ignore it.
        name: The name in results and reports. Defaults to the name of `source`, or to "graph" for
            an in-memory graph.
        nodes: For a pandas edge table, the pandas node table. Both are read as files are.
        features: For an in-memory graph, a dense or SciPy sparse matrix of shape (nodes, features).
        labels: For an in-memory graph, classes of shape (nodes,), or a 0/1 matrix of shape
            (nodes, classes). NaN, or -1 beside two or more classes, marks an unlabeled node.
        split: For an in-memory graph, the (train, val, test) or (train, test) nodes, as index
            arrays or as masks of shape (nodes,). For any graph, three `split_fractions`.
        **options: Overrides for the keys of a description, such as `directed`, `inductive`,
            `metric` and `standardize`. Not valid if `source` is a prepared dataset.

    Returns:
        The dataset, memory-mapped from the cache.

    Raises:
        InputError: If an argument or a user's file is invalid.
        DatasetUnavailable: If a download fails or is disabled, or a catalog file is invalid.
    """
    arguments = {"nodes": nodes, "features": features, "labels": labels, "split": split}
    return _load_dataset(source, None, protocol, scale, name, arguments, options)


def load_with_encoding(
    source: Any,
    encoding: DatasetEncoding,
    *,
    protocol: Protocol = "standard",
    scale: float = 1.0,
    name: str | None = None,
    nodes: Any = None,
    features: Any = None,
    labels: Any = None,
    split: Any = None,
    **options: Any,
) -> Dataset:
    """Prepare `source` as the dataset was prepared whose `read_encoding` returned `encoding`.

    The other arguments are those of `load`. Nothing is fitted, so a node's features depend only on
    its own row. Labels are optional, and splits are not read. Edge types that `encoding` lacks
    follow its `edge_type_names`.

    Raises:
        InputError: If a column is missing or has another type, or the feature count differs.
    """
    arguments = {"nodes": nodes, "features": features, "labels": labels, "split": split}
    return _load_dataset(source, encoding, protocol, scale, name, arguments, options)


def _load_dataset(
    source: Any,
    encoding: DatasetEncoding | None,
    protocol: Protocol,
    scale: float,
    name: str | None,
    arguments: dict[str, Any],
    options: dict[str, Any],
) -> Dataset:
    if protocol not in get_args(Protocol):
        raise make_unknown_name_error("protocol", str(protocol), get_args(Protocol))
    if not 0 < scale < math.inf:
        raise InputError(f"scale must be a positive, finite number; got {scale}.")
    if isinstance(source, str | Path) and source not in get_dataset_names():
        directory = Path(source).expanduser()
        if _is_prepared_directory(directory):
            source = open_dataset(directory.resolve())
    split = arguments["split"]
    if isinstance(split, tuple | list) and split and all(isinstance(item, float) for item in split):
        options["split_fractions"], arguments["split"] = split, None
    if isinstance(source, str | Path | Dataset):
        for parameter, value in arguments.items():
            if value is not None:
                raise InputError(f"`{parameter}` applies only to an in-memory graph.")

    if isinstance(source, Dataset):
        if options:
            raise InputError(f"`{next(iter(options))}` does not apply to a prepared dataset.")
        dataset = _reload_dataset(source, protocol, name)
        if encoding is None:
            return dataset
        dataset = apply_encoding(dataset, encoding)
    elif isinstance(source, str | Path):
        description = _describe_source(source, encoding, name, options)
        if encoding is None or description.is_builtin:
            dataset = _load_from_description(source, description, protocol, scale, bool(options))
            dataset = apply_encoding(dataset, encoding) if encoding else dataset
        else:
            dataset = _load_from_files(description.with_encoding(encoding))
            dataset = apply_protocol(dataset, protocol)
    else:
        description = parse_description({"name": name or "graph", **options}, "load")
        description = description.with_encoding(encoding) if encoding else description
        dataset = apply_protocol(_load_from_memory(source, description, arguments), protocol)
    for note in dataset.manifest.notes:
        logger.warning("%s: %s", dataset.info.name, note)
    return dataset


def _is_prepared_directory(directory: Path) -> bool:
    """Return whether `directory` has a manifest, and not merely a user's file of that name."""
    try:
        content = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and content.keys() >= {"info", "checksums", "homophily"}


def _reload_dataset(dataset: Dataset, protocol: Protocol, name: str | None) -> Dataset:
    """Convert a prepared `dataset` to `protocol`, and rename it if `name` differs."""
    name = name or dataset.info.name
    if dataset.info.protocol == "standard":
        dataset = apply_protocol(dataset, protocol)
    elif protocol == "standard":
        if dataset.manifest.standard is None:
            raise InputError(
                f'protocol must be "paper" for {dataset.info.name}, which was derived under that '
                'protocol; got "standard".'
            )
        dataset = load(dataset.manifest.standard)
    return dataset if name == dataset.info.name else derive(dataset, name)


def _describe_source(
    source: str | Path, encoding: DatasetEncoding | None, name: str | None, options: dict[str, Any]
) -> DatasetDescription:
    description = load_description(source, encoding.source.file_names if encoding else {})
    if name or options:
        fields = description.model_dump() | options | {"name": name or description.name}
        description = parse_description(fields, "load")
    has_custom_split = description.split_fractions or description.split_by is not None
    if description.origin == "catalogue" and has_custom_split and options:
        # Published scores do not apply to another split.
        description = description.model_copy(update={"origin": "user"})
    return description


def _load_from_description(
    source: str | Path,
    description: DatasetDescription,
    protocol: Protocol,
    scale: float,
    has_options: bool,
) -> Dataset:
    if description.generator:
        return apply_protocol(generate_dataset(scale_description(description, scale)), protocol)
    if (
        protocol == "paper"
        and source in get_dataset_names()
        and not (has_options or description.keeps_official_split)
    ):
        # The paper protocol draws random splits, so a separate split file is not required.
        files = dict(description.files)
        files.pop("splits", None)
        dataset = _load_from_files(description.model_copy(update={"files": files}))
        return apply_protocol(dataset, protocol, standard_source=str(source))
    return apply_protocol(_load_from_files(description), protocol)


def _load_from_files(description: DatasetDescription) -> Dataset:
    def prepare_files(paths: dict[str, Path], writer: DatasetWriter) -> Manifest:
        from ld2bench.data.preparing import prepare_dataset  # noqa: PLC0415  # imports numba
        from ld2bench.data.readers import read  # noqa: PLC0415  # imports scipy.io

        raw = read(paths, description)
        try:
            return prepare_dataset(raw, description, writer)
        except InputError as error:
            raise InputError(f"{', '.join(map(str, paths.values()))}: {error}") from None

    return load_from_files(description, prepare_files)


def _load_from_memory(
    graph: Any, description: DatasetDescription, arguments: dict[str, Any]
) -> Dataset:
    from ld2bench.data.preparing import prepare_dataset  # noqa: PLC0415  # imports numba
    from ld2bench.data.readers.memory import read_graph  # noqa: PLC0415  # imports scipy.io

    try:
        raw = read_graph(graph, description, **arguments)
        cache_key = [description.model_dump(), _compute_graph_digest(raw)]
        return load_or_build_dataset(
            description.name, cache_key, lambda writer: prepare_dataset(raw, description, writer)
        )
    except InputError as error:
        raise InputError(f"{description.name}: {error}") from None


def _compute_graph_digest(raw: RawGraph) -> str:
    """Return a digest of every field of `raw` that determines the prepared dataset."""
    fields = vars(raw) | {"reject_labels": None, "node_attributes": list(raw.node_attributes)}
    values = [repr(value) if isinstance(value, list) else value for value in fields.values()]
    return compute_array_digest(*values, *raw.node_attributes.values())
