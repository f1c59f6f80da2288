"""Alignment of the nodes of two datasets by their ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def match_node_ids(ids: np.ndarray, saved_ids: np.ndarray) -> np.ndarray:
    """Return the int64 index in `saved_ids` of each of `ids`, or -1 for a new node.

    Both are results of `Dataset.read_node_ids`. The integer 7 matches the text "7", because one new
    id that is not an integer turns all ids of a table into text.
    """
    values, saved_values = pa.array(ids), pa.array(saved_ids)
    if values.type != saved_values.type:
        values, saved_values = values.cast(pa.string()), saved_values.cast(pa.string())
    return pc.index_in(values, saved_values).fill_null(-1).to_numpy().astype(np.int64)
