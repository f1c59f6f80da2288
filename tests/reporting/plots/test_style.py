"""Model colors and markers."""

from ld2bench.reporting.aggregation import ModelRow
from ld2bench.reporting.labels import MODEL_ORDER
from ld2bench.reporting.plots.style import assign_model_styles

PAPER_MODELS = ("mlp", "pprgo", "sgc", "gcnjk", "mixhop", "linkx", "ld2")


def assign_styles(models):
    return {
        row.model: style
        for row, style in assign_model_styles([ModelRow(model, model) for model in models]).items()
    }


def test_model_styles_are_unique():
    styles = assign_styles([*MODEL_ORDER, *(f"mine-{index}" for index in range(12))])
    for attribute in ("marker", "linestyle"):
        assert len({(style["color"], style[attribute]) for style in styles.values()}) == len(styles)


def test_paper_models_have_distinct_colors():
    styles = assign_styles(MODEL_ORDER)
    assert len({styles[model]["color"] for model in PAPER_MODELS}) == 7


def test_builtin_model_style_is_independent_of_other_models():
    styles = assign_styles([*MODEL_ORDER, *(f"mine-{index}" for index in range(12))])
    assert all(assign_styles([model])[model] == styles[model] for model in MODEL_ORDER)


def test_user_rows_have_distinct_colors():
    rows = [ModelRow(f"mine-{index % 15}", str(index)) for index in range(20)]
    assert len({style["color"] for style in assign_model_styles(rows).values()}) == 20
