"""The convergence plot's curves."""

import numpy as np
from helpers.records import make_record

from ld2bench.records import History
from ld2bench.reporting.plots.costs import interpolate_curves
from ld2bench.reporting.runs import RunGroup


def test_stopped_run_retains_last_score():
    short = make_record(history=History(train_s=[1, 2], val_score=[0.1, 0.4]))
    long = make_record(run=1, history=History(train_s=[1, 4], val_score=[0.2, 0.8]))
    times, scores = interpolate_curves(RunGroup([short, long]))
    np.testing.assert_allclose(times[[0, -1]], [1, 4])
    np.testing.assert_allclose(scores[:, [0, -1]], [[10, 40], [20, 80]])
