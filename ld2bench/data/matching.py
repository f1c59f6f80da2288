"""Translation of a graph's labels, edge types and node attributes to a fitted encoding."""

from dataclasses import replace

import numpy as np

from ld2bench.data.description import DatasetDescription
from ld2bench.data.edge_data import encode_edge_types
from ld2bench.data.encoding import DatasetEncoding
from ld2bench.data.labels import match_labels
from ld2bench.data.names import format_names, match_names
from ld2bench.data.raw import RawGraph
from ld2bench.errors import InputError


def match_graph(raw: RawGraph, description: DatasetDescription) -> RawGraph:
    """Return `raw` with the classes and edge types of `description.fitted_encoding`."""
    encoding = description.fitted_encoding
    assert encoding is not None
    labels, class_names, notes = match_labels(raw, encoding, description.unlabeled)
    raw = replace(raw, labels=labels, class_names=class_names, notes=raw.notes + notes)
    raw.split_assignments = None  # a saved model has the split of its training data
    if not encoding.is_weighted:
        raw.edge_weights = None
    elif raw.edge_weights is None:
        raw.notes.append("Unlike the training data, the edges have no weights, so each gets 1.")
    _match_edge_types(raw, encoding)
    attributes = raw.node_attributes
    raw.node_attributes = {
        name: attributes[name] for name in encoding.attribute_names if name in attributes
    }
    if missing_names := [name for name in encoding.attribute_names if name not in attributes]:
        raw.notes.append(
            f"Node attributes of the training data are missing: {format_names(missing_names)}."
        )
    return raw


def _match_edge_types(raw: RawGraph, encoding: DatasetEncoding) -> None:
    """Renumber the types as in `encoding`. Unseen types get the following codes."""
    known_names = encoding.edge_type_names
    if not known_names:
        raw.edge_types = raw.edge_type_names = None
        return
    if raw.edge_types is None:
        raise InputError(
            f"the edges must have types, as in the training data ({format_names(known_names)}); "
            "got none."
        )
    codes, names = encode_edge_types(raw.edge_types, raw.edge_type_names)
    indices = match_names(names, known_names)
    unseen_codes = np.flatnonzero((indices < 0) & (np.bincount(codes, minlength=len(names)) > 0))
    indices[unseen_codes] = len(known_names) + np.arange(len(unseen_codes))
    unseen_names = [names[code] for code in unseen_codes]
    raw.edge_types, raw.edge_type_names = indices[codes], known_names + unseen_names
    if unseen_names:
        raw.notes.append(f"The training data lacks the edge types {format_names(unseen_names)}.")
