"""Matplotlib parameters, model colors and markers, and text preparation."""

import colorsys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from ld2bench.reporting.aggregation import ModelRow
from ld2bench.reporting.labels import MODEL_ORDER
from ld2bench.utils.escaping import format_code_point, replace_control_characters
from ld2bench.utils.iterables import group_by

COLUMN_WIDTH, TEXT_WIDTH = 3.3, 6.8  # inches, in a two-column paper
DPI = 170
MAX_BANDS = 9  # more shaded ranges than this obscure one another
FONT_SIZE = 7.5
RC_PARAMS = {
    "figure.dpi": DPI,
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE + 0.5,
    "axes.titley": 1.0,  # automatic title positioning is slow
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": FONT_SIZE - 0.5,
    "ytick.labelsize": FONT_SIZE - 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0.9,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a label is literal
    "pdf.fonttype": 42,  # TrueType; publishers reject Type 3 fonts
}

# From the colorblind-safe palettes of Okabe and Ito, and of Paul Tol.
COLORS = (
    "#D55E00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#888888",
    "#332288",
    "#882255",
)
MARKERS = ("o", "s", "^", "v", "D", "P", "X", "<", ">")
USER_MODEL_COLORS = ("#000000", "#999933", "#AA4499", "#44AA99", "#661100")
USER_MODEL_MARKERS = ("*", "h", "p", "d", "H", "8")
LINE_STYLES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (4, 1.2, 1, 1.2)), (0, (8, 2)))
FILL_STYLES = ("full", "none", "left", "top")
# The paper's seven minibatch models come first, so that their colors are distinct.
_PAPER_MODELS = ("ld2", "linkx", "mixhop", "gcnjk", "sgc", "pprgo", "mlp")
_BUILTIN_MODELS = tuple(dict.fromkeys(_PAPER_MODELS + MODEL_ORDER))

Style = Mapping[str, Any]  # keyword arguments of a matplotlib line
RowStyles = Mapping[ModelRow, Style]


def assign_model_styles(
    rows: Iterable[ModelRow], report_models: Iterable[str] = ()
) -> dict[ModelRow, Style]:
    """Return a style for every row.

    A built-in model has a fixed color, and its additional rows differ in marker and line style.
    Every row of a user model has a distinct color, which depends on `report_models`.
    """
    rows_by_model = group_by(rows, lambda row: row.model)
    user_models = sorted({*rows_by_model, *report_models} - set(_BUILTIN_MODELS))
    unused_indices = count(len(user_models))
    styles = {}
    for model, model_rows in rows_by_model.items():
        for row_index, row in enumerate(model_rows):
            if model in user_models:
                index = next(unused_indices) if row_index else user_models.index(model)
                styles[row] = _build_user_style(index)
            else:
                styles[row] = _build_builtin_style(_BUILTIN_MODELS.index(model), row_index)
    return styles


def get_distinct_color(index: int, palette: Sequence[str]) -> str:
    """Return `palette[index]`, or beyond its end a generated color that does not repeat."""
    if index < len(palette):
        return palette[index]
    hue = index * 0.381966 % 1  # the golden angle maximizes the distance to earlier hues
    return to_hex(colorsys.hsv_to_rgb(hue, 0.9, 0.55 + 0.2 * (index % 3)))


def _build_user_style(index: int) -> Style:
    return {
        "color": get_distinct_color(index, USER_MODEL_COLORS),
        "marker": USER_MODEL_MARKERS[index % len(USER_MODEL_MARKERS)],
        "linestyle": LINE_STYLES[index // len(USER_MODEL_COLORS) % len(LINE_STYLES)],
        "markersize": 6,
    }


def _build_builtin_style(index: int, row_index: int) -> Style:
    cycle, color_index = divmod(index, len(COLORS))
    return {
        "color": COLORS[color_index],
        "marker": MARKERS[(color_index + 4 * cycle + 2 * row_index) % len(MARKERS)],
        "linestyle": LINE_STYLES[(cycle - row_index) % len(LINE_STYLES)],
        "fillstyle": FILL_STYLES[(cycle - row_index) % len(FILL_STYLES)],
        "markersize": 4.5,
    }


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Override the user's matplotlibrc. Figures must be drawn and saved within this context."""
    with matplotlib.style.context(["default", RC_PARAMS]):
        yield


def format_plot_text(text: str, max_width: int) -> str:
    """Replace the characters that the font lacks, and wrap `text` at `max_width` characters."""
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    renderable = "".join(
        character if font.get_char_index(ord(character)) else format_code_point(character)
        for character in replace_control_characters(text)
    )
    return textwrap.fill(renderable, max_width)


def measure_text_width(text: str) -> float:
    """Return the width in inches of the longest line of `text`."""
    font = font_manager.FontProperties(size=FONT_SIZE)
    sizes = [
        text_to_path.get_text_width_height_descent(line, font, ismath=False)
        for line in text.split("\n")
    ]
    return max(width for width, _, _ in sizes) / 72


def count_max_lines(texts: Iterable[str]) -> int:
    """Return the largest number of lines in any of `texts`, or 1 if there are none."""
    return 1 + max((text.count("\n") for text in texts), default=0)


def build_legend_handles(
    rows: Iterable[ModelRow], styles: RowStyles, **overrides: Any
) -> dict[str, Artist]:
    """Return a legend line for every row, keyed by label."""
    return {row.label: Line2D([], [], **{**styles[row], **overrides}) for row in rows}
