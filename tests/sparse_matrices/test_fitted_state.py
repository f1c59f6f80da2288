"""Recording of fitted arrays, and their reuse on other graphs."""

import numpy as np
import pytest

from ld2bench import InputError
from ld2bench.sparse.fitted_state import FittedState, Recording
from ld2bench.sparse.workspace import Workspace


def fit_rows(state, rows, extend=None):
    return state.fit_rows("table", lambda: rows, extend, Workspace())


@pytest.mark.parametrize("width", [3, 100_000])  # in RAM, and in a file
def test_recorded_rows_survive_modification_in_place(width):
    state, rows = FittedState(Recording()), np.ones((7, width), np.float32)
    fit_rows(state, rows)[:] = 5
    assert (fit_rows(state, None) == 1).all()


def test_rows_of_subgraph_are_aligned_with_larger_graph():
    state = FittedState(Recording())
    fit_rows(state.select_nodes(np.array([1, 4])), np.array([[10.0], [40.0]]))
    rows = fit_rows(state.select_nodes(np.array([4, -1, 6, 1])), None, lambda rows: rows - 1)
    assert rows.ravel().tolist() == [40, -1, -1, 10]


def test_new_nodes_without_extend_are_rejected():
    state = FittedState(Recording())
    fit_rows(state, np.ones((2, 1)))
    with pytest.raises(InputError, match=r"'table'.*got 1 other"):
        fit_rows(state.select_nodes(np.array([0, -1])), None)


def test_complete_recording_rejects_unknown_name():
    with pytest.raises(InputError, match="no fitted array 'values/mean'"):
        FittedState(Recording(is_complete=True)).fit_values("mean", lambda: np.ones(1))
