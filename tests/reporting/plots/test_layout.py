"""The positions of the labels in every plot."""

from itertools import combinations

import pytest
from helpers.records import make_dataset, make_grid, make_sweep
from matplotlib.backends.backend_agg import FigureCanvasAgg

from ld2bench.reporting.contents import build_document
from ld2bench.reporting.labels import MODEL_ORDER

PAPER_MODELS = ("mlp", "pprgo", "sgc", "gcnjk", "mixhop", "linkx", "ld2")
LONG_NAME = "a name of the kind that goes on for rather long"


def iter_texts(figure):
    yield from figure.texts
    for legend in figure.legends:
        yield from legend.get_texts()
    for panel in figure.axes:
        yield from (panel.title, panel.xaxis.label, panel.yaxis.label, *panel.texts)
        for axis in (panel.xaxis, panel.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
            yield from (label for position, label in ticks if low <= position <= high)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("models", "dataset_names"),
    [
        (PAPER_MODELS, ["one"]),
        ((*PAPER_MODELS, LONG_NAME), [LONG_NAME, "b", "c", "d", "e"]),
        (MODEL_ORDER, ["a", "b", "c"]),
    ],
)
def test_labels_stay_inside_figure_without_overlap(monkeypatch, models, dataset_names):
    checked_names = []

    def check_labels(name, caption, figure):
        FigureCanvasAgg(figure).draw()
        boxes = [(text, text.get_window_extent()) for text in iter_texts(figure) if text.get_text()]
        for text, box in boxes:
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), (name, text)
        for (first, first_box), (second, second_box) in combinations(boxes, 2):
            assert not first_box.overlaps(second_box), (name, first, second)
        checked_names.append(name)

    for module in ("costs", "ranks", "epochs", "sweeps"):
        monkeypatch.setattr(f"ld2bench.reporting.plots.{module}.render_plot", check_labels)
    datasets = list(map(make_dataset, dataset_names))
    records = make_grid(models, datasets, 2)
    for dataset in datasets:
        scores = {10.0**-exponent: (0.5, 0.1 * exponent) for exponent in range(1, 8)}
        records += make_sweep(models[0], "lr", scores, dataset)
    build_document(records, [], plots=True)
    expected = {"convergence", "pareto", "phases", "sweep"}
    if len(dataset_names) > 1:
        expected.add("ranks")
    if len(models) <= 9:
        expected.add("epochs")
    assert {name.split("-")[0] for name in checked_names} == expected
