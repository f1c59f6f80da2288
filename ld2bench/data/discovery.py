"""The reader and the file roles of a path that has no description. Does not import NumPy."""

import re
from pathlib import Path
from typing import Any

from ld2bench.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PRIMARY_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")  # these take precedence over the others
_EDGE_SUFFIXES = (".edgelist", ".edges", ".mtx")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_TABLE_SUFFIXES = (
    *_PRIMARY_TABLE_SUFFIXES,
    *_TEXT_SUFFIXES,
    *_EDGE_SUFFIXES,
    *WORKBOOK_SUFFIXES,
    ".npy",
    ".json",
)
# The formats in which one file contains a whole graph.
_READERS_BY_SUFFIX = {
    ".npz": "arrays",
    ".mat": "arrays",
    ".pt": "torch_dictionary",
    ".pth": "torch_dictionary",
    ".graphml": "markup",
    ".gml": "markup",
}
# A name has the first file role whose pattern matches its last words.
_NAME_PATTERNS = {
    "nodes": "nodes?|node_?list|vertices|node_feature_label",
    "edges": "edges?|edge_?list|edge_index|links|adj|adjacency|adjacency_matrix",
    "labels": "labels?|targets?",
    "features": "features?|feats?",
}
_NON_DATA_PATTERN = re.compile(r"[.~]|readme|licen[sc]e|citation|citing|requirements", re.I)
_FILES_HINT = "list the files under [files] in a TOML description"


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, disregarding ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_file_role(name: str) -> str | None:
    """Return the file role that the stem of a file or the name of a worksheet suggests."""
    words = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    matches = (
        file_role
        for file_role, pattern in _NAME_PATTERNS.items()
        if re.search(rf"(^|_)({pattern})$", words)
    )
    return next(matches, None)


def describe_path(path: Path, file_names: dict[str, str]) -> dict[str, Any]:
    """Return the description fields of a directory, a graph file or an edge list."""
    if path.is_dir():
        file_fields = _find_named_files(path, file_names) or find_files(path, {})
        return {"name": path.resolve().name, **file_fields}
    if fields := _describe_graph_file(path):
        return {"name": _get_stem(path), **fields}
    if get_format_suffix(path) in _TABLE_SUFFIXES and _get_file_role(path) in ("edges", None):
        name = path.resolve().parent.name if _has_exact_name(path) else _get_stem(path)
        return {"name": name, **find_files(path.parent, {"edges": {"path": str(path)}})}
    raise InputError(
        "dataset must be a directory with edges.csv and nodes.csv, an edge list, a workbook, a "
        f".toml description, or a graph file ({', '.join(_READERS_BY_SUFFIX)}); got {path}."
    )


def find_files(directory: Path, declared_files: dict[str, Any]) -> dict[str, Any]:
    """Return description fields that complete `declared_files` with the files in `directory`."""
    if "graph" in declared_files:
        fields = _describe_graph_file(Path(declared_files["graph"]["path"])) or {}
        if fields.get("reader") == "tables":
            return fields
        return {"reader": fields.get("reader", "arrays"), "files": declared_files}
    has_node_data = bool(declared_files.keys() & {"nodes", "labels"})
    if "edges" in declared_files and has_node_data:
        return {"files": declared_files}

    declared_paths = {
        Path(declared_files[file_role]["path"])
        for file_role in declared_files.keys() & _NAME_PATTERNS
    }
    paths = sorted(filter(_is_data_file, set(directory.iterdir()) - declared_paths))
    selected_paths = {} if has_node_data else _select_node_files(paths, declared_files)
    if not (selected_paths or declared_files):
        graphs = {path: graph for path in paths if (graph := _describe_graph_file(path))}
        if graph_path := _select_only([path for path in graphs if not _get_file_role(path)]):
            return graphs[graph_path] | {"unused_files": _get_names(paths, [graph_path])}
    if "edges" not in declared_files:
        selected_paths["edges"] = _select_edge_file(directory, paths)
    if not (has_node_data or selected_paths.keys() & {"nodes", "labels"}):
        raise InputError(
            f"{directory} has no nodes.csv or labels.csv (or .tsv, .txt, .parquet, .xlsx) with the "
            f"nodes' labels. To use another name, {_FILES_HINT}."
        )
    files = declared_files | {file_role: str(path) for file_role, path in selected_paths.items()}
    return {"files": files, "unused_files": _get_names(paths, list(selected_paths.values()))}


def _find_named_files(directory: Path, file_names: dict[str, str]) -> dict[str, Any] | None:
    """Return the tables called `file_names`, in any case and format, if all but labels exist."""
    paths = sorted(filter(Path.is_file, directory.iterdir())) if file_names else []
    files = {}
    for file_role, name in file_names.items():
        stem = _get_stem(Path(name)).casefold()
        matches = [path for path in paths if path.name == name] or [
            path
            for path in paths
            if _get_stem(path).casefold() == stem and get_format_suffix(path) in _TABLE_SUFFIXES
        ]
        if path := _select_only(matches):
            files[file_role] = str(path)
    return {"files": files} if len(files) > 1 and file_names.keys() - files <= {"labels"} else None


def _describe_graph_file(path: Path) -> dict[str, Any] | None:
    suffix = get_format_suffix(path)
    if suffix in WORKBOOK_SUFFIXES and not _get_file_role(path):
        return {"reader": "tables", "files": dict.fromkeys(["edges", "nodes"], str(path))}
    if suffix in _READERS_BY_SUFFIX:
        return {"reader": _READERS_BY_SUFFIX[suffix], "files": {"graph": str(path)}}
    return None


def _select_node_files(paths: list[Path], declared_files: dict[str, Any]) -> dict[str, Path]:
    """Select the node table or, without one, the label table and any feature table."""
    if node_path := _select_table(paths, "nodes"):
        return {"nodes": node_path}
    label_path = _select_table(paths, "labels")
    if label_path is None:
        return {}
    feature_path = None if "features" in declared_files else _select_table(paths, "features")
    return {"labels": label_path} | ({"features": feature_path} if feature_path else {})


def _select_edge_file(directory: Path, paths: list[Path]) -> Path:
    """Select by name or suffix, or else the only text file with no other role, as in SNAP."""
    if edge_path := _select_table(paths, "edges"):
        return edge_path
    text_paths = [path for path in paths if get_format_suffix(path) in _TEXT_SUFFIXES]
    if edge_path := _select_only([path for path in text_paths if not _get_file_role(path)]):
        return edge_path
    raise InputError(
        f"{directory} has no edges.csv (or .tsv, .txt, .edgelist, .parquet, .xlsx, .mtx). "
        f"To use another name, {_FILES_HINT}."
    )


def _select_table(paths: list[Path], file_role: str) -> Path | None:
    """Select the table for `file_role`, in the order edges.csv, edges.txt, any_edges.csv."""
    ranks = {}
    for path in paths:
        suffix = get_format_suffix(path)
        if suffix in _TABLE_SUFFIXES and _get_file_role(path) == file_role:
            is_exact = _has_exact_name(path)
            ranks[path] = is_exact + (is_exact and suffix in _PRIMARY_TABLE_SUFFIXES)
    return _select_only([path for path, rank in ranks.items() if rank == max(ranks.values())])


def _select_only(paths: list[Path]) -> Path | None:
    if len(paths) > 1:
        raise InputError(
            f"{paths[0].parent} has both {paths[0].name} and {paths[1].name}. "
            f"Remove one, or {_FILES_HINT}."
        )
    return paths[0] if paths else None


def _is_data_file(path: Path) -> bool:
    is_supported_format = get_format_suffix(path) in (*_TABLE_SUFFIXES, *_READERS_BY_SUFFIX)
    return is_supported_format and not _NON_DATA_PATTERN.match(path.name) and not path.is_dir()


def _get_stem(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem


def _get_file_role(path: Path) -> str | None:
    default_file_role = "edges" if get_format_suffix(path) in _EDGE_SUFFIXES else None
    return find_file_role(_get_stem(path)) or default_file_role


def _has_exact_name(path: Path) -> bool:
    return _get_stem(path).lower() in _NAME_PATTERNS


def _get_names(paths: list[Path], excluded_paths: list[Path]) -> list[str]:
    return [path.name for path in paths if path not in excluded_paths]
