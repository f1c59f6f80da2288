"""The curves of the plots by epoch."""

import numpy as np
from helpers.records import make_dataset, make_grid, make_record

from ld2bench.records import History
from ld2bench.reporting.labels import MODEL_ORDER
from ld2bench.reporting.plots.epochs import MAX_POINT_COUNT, plot_loss_by_epoch, sample_epochs
from ld2bench.reporting.plots.style import assign_model_styles
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.sections import build_sections


def test_sample_epochs_extends_stopped_runs_and_keeps_gaps():
    records = [make_record(history=History(loss=loss)) for loss in ([3, 2], [4, None, 1])]
    epochs, losses = sample_epochs(RunGroup(records), "loss")
    assert epochs.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(losses, [[3, 2, 2], [4, np.nan, 1]])


def test_loss_plot_of_many_models_shows_user_models(monkeypatch):
    monkeypatch.setattr("ld2bench.reporting.plots.epochs.render_plot", lambda *args: args[-1])
    [section] = build_sections(make_grid([*MODEL_ORDER[:9], "mine"], [make_dataset()], 1))
    [figure] = plot_loss_by_epoch(section, assign_model_styles(section.rows))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["MINE"]


def test_sample_epochs_spans_long_history():
    record = make_record(history=History(loss=list(range(1, 1001))))
    epochs, [losses] = sample_epochs(RunGroup([record]), "loss")
    assert (epochs[0], epochs[-1]) == (1, 1000)
    assert len(epochs) <= MAX_POINT_COUNT
    np.testing.assert_array_equal(losses, epochs)
