"""GraphML and GML files, parsed by networkx and read like an in-memory networkx graph."""

import gzip
import re
from io import BufferedIOBase
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
from networkx.readwrite.graphml import GraphMLReader

from ld2bench.data.description import DatasetDescription
from ld2bench.data.discovery import get_format_suffix
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.memory import read_graph
from ld2bench.errors import InputError


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    path = paths["graph"]
    try:
        is_gml = get_format_suffix(path) == ".gml"
        graph = _read_gml(path, description) if is_gml else _read_graphml(path)
    except (nx.NetworkXError, ParseError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    try:
        return read_graph(graph, description)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _open_file(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_graphml(path: Path) -> nx.Graph:
    with _open_file(path) as file:
        graphs = list(GraphMLReader()(path=file))  # `read_graphml` drops all but the first
    if not graphs:  # `read_graphml` also accepts a file without the XML namespace
        graphs = [nx.read_graphml(path)]
    if len(graphs) > 1:
        raise InputError(f"{path} must contain one graph; got {len(graphs)}.")
    graph = graphs[0]
    # networkx stores the <default> of a key with the graph, and does not apply it.
    for items, key in [(graph.nodes(data=True), "node"), (graph.edges(data=True), "edge")]:
        defaults = graph.graph.pop(f"{key}_default", {})
        for *_, attributes in items if defaults else ():
            attributes.update(defaults | attributes)
    return graph


def _read_gml(path: Path, description: DatasetDescription) -> nx.Graph:
    with _open_file(path) as file:
        text = file.read().decode(description.format.encoding).lstrip("\ufeff")
    # Published files repeat edges without declaring a multigraph, which networkx rejects.
    text = re.sub(r"^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1, flags=re.MULTILINE)
    graph = nx.parse_gml(text, label="id")
    # In GML, `label` is normally the node's name, and Newman's files have the class in `value`.
    names = nx.get_node_attributes(graph, "label")
    if len(set(map(str, names.values()))) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
        if attributes.keys() == {"value"} and description.columns.label in (None, "label"):
            attributes["label"] = attributes.pop("value")
    return nx.relabel_nodes(graph, names)
