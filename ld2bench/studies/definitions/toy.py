"""Figures 9 to 11: LD²'s high-pass channel on a synthetic heterophilous graph of nine nodes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure

# The only import of trial code in the parent process. It loads torch, but `run_study` imports this
# module only for the toy study.
from ld2bench.ld2.channels import Hops
from ld2bench.ld2.embedding import embed
from ld2bench.reporting.document import Cell, Column, Plot, Table
from ld2bench.reporting.plots import style
from ld2bench.reporting.plots.layout import render_plot
from ld2bench.reporting.tables.cells import build_number_cell
from ld2bench.studies.base import StaticStudy, StudyArtifacts, Sweep, SweepValues

LABELS = np.repeat([0, 1, 2], 3)
EDGES = np.array([(0, 3), (3, 6), (6, 1), (1, 4), (4, 7), (7, 0), (0, 2), (2, 5), (5, 8), (8, 7)])
# Encoding name -> matrix whose row c is the feature vector of every node of class c.
CLASS_FEATURES = {"signed": np.array([[1, 0, -1], [-1, 1, 0], [0, -1, 1]]), "one-hot": np.eye(3)}

_NODE_POSITIONS = np.array(
    [
        (0, 1),
        (-3, 0),
        (1.5, 1.5),
        (-1.5, 1.5),
        (-1.5, -0.5),
        (2.7, 0.5),
        (-3, 1),
        (0, 0),
        (1.5, -0.5),
    ]
)
_MAX_PANELS_PER_ROW = 9
_ORIGIN_NOTE = "The graph is made up, and is not the paper's."

ChannelByHops = Mapping[int, np.ndarray]  # key 0 holds the input features


class ToySweep(Sweep):
    hops: SweepValues[Hops] = list(range(1, 9))


def build_adjacency() -> scipy.sparse.csr_array:
    shape = len(LABELS), len(LABELS)
    directed = scipy.sparse.csr_array((np.ones(len(EDGES)), tuple(EDGES.T)), shape)
    return directed + directed.T


def compute_high_pass(features: np.ndarray, hop_counts: Sequence[int]) -> ChannelByHops:
    """Return the high-pass channel for 0 hops and for `hop_counts`, in ascending order."""
    adjacency = build_adjacency()
    return {0: features} | {
        hops: embed(adjacency, features, ["high_pass"], hops=hops)["high_pass"]
        for hops in sorted(hop_counts)
    }


def compute_explained_variance(values: np.ndarray) -> float:
    """Return the fraction of the variance of `values` that the class means explain."""
    centered = values.astype(np.float64) - values.mean(axis=0)
    class_means = np.stack([centered[label == LABELS].mean(axis=0) for label in np.unique(LABELS)])
    return float(np.square(class_means[LABELS]).sum() / np.square(centered).sum())


def _plot_graph() -> Plot:
    figure = Figure((style.COLUMN_WIDTH, 1.8))
    panel = figure.add_axes((0.02, 0.18, 0.96, 0.8), frameon=False, xticks=[], yticks=[])
    panel.plot(*_NODE_POSITIONS[EDGES].T, color="#555555", zorder=0)
    for label, color in enumerate(("#E69F00", "#56B4E9", "#CC79A7")):
        x, y = _NODE_POSITIONS[label == LABELS].T
        panel.plot(x, y, "osD"[label], color=color, markersize=12, label=f"Class {label}")
    for node, (x, y) in enumerate(_NODE_POSITIONS):
        panel.text(x, y, str(node), ha="center", va="center_baseline")
    panel.margins(0.06, 0.12)
    figure.legend(loc="lower center", ncols=3, markerscale=0.5, handletextpad=0.2)
    adjacency = build_adjacency().toarray()
    same_class = LABELS[:, None] == LABELS
    homophily = np.mean((adjacency * same_class).sum(axis=1) / adjacency.sum(axis=1))
    caption = (
        f"{len(LABELS)} nodes and {len(EDGES)} edges, with a node homophily of {homophily:.3f}."
    )
    return render_plot("toy-graph", f"{caption} {_ORIGIN_NOTE}", figure)


def _plot_channel(encoding: str, channel_by_hops: ChannelByHops) -> Plot:
    panel_count = len(channel_by_hops)
    row_count = math.ceil(panel_count / _MAX_PANELS_PER_ROW)
    column_count = math.ceil(panel_count / row_count)
    figure = Figure((style.TEXT_WIDTH, 0.3 + 1.7 * row_count), layout="constrained")
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for panel, (hops, values) in zip(panels.flat, channel_by_hops.items(), strict=False):
        scaled = values / np.abs(values).max()
        mesh = panel.pcolormesh(range(3), range(len(LABELS)), scaled, cmap="RdBu_r", clim=(-1, 1))
        panel.hlines(np.flatnonzero(np.diff(LABELS)) + 0.5, -0.5, 2.5, color="black", lw=0.8)
        panel.set(title=f"L = {hops}" if hops else "X", xticks=range(3), ylim=(8.5, -0.5))
        panel.spines[:].set_visible(True)
        panel.tick_params(length=0)
    for panel in panels.flat[panel_count:]:
        panel.set_visible(False)
    tick_labels = [f"{node} ({label})" for node, label in enumerate(LABELS)]
    for panel in panels[:, 0]:
        panel.set_yticks(range(len(LABELS)), tick_labels)
        panel.set_ylabel("Node (class)")
    figure.supxlabel("Feature", size=style.FONT_SIZE)
    figure.colorbar(mesh, ax=panels, label="Value / panel's largest", ticks=[-1, 0, 1], pad=0.015)
    caption = f"The {encoding} features X, and their high-pass channel after L hops."
    return render_plot(f"toy-{encoding}", f"{caption} {_ORIGIN_NOTE}", figure)


def _build_table(channels: Mapping[str, ChannelByHops], hop_counts: Sequence[int]) -> Table:
    columns = [Column("Hops", column_type="name")]
    for encoding in channels:
        columns += [Column("Largest", encoding), Column("Between classes (%)", encoding)]
    rows = []
    for hops in [0, *sorted(hop_counts)]:
        row = [Cell(str(hops))]
        for channel_by_hops in channels.values():
            values = channel_by_hops[hops]
            row.append(build_number_cell(float(np.abs(values).max()), "#.4g"))
            row.append(build_number_cell(100 * compute_explained_variance(values), ".1f"))
        rows.append(row)
    notes = [
        "Zero hops: the features themselves. Largest: the largest magnitude.",
        "Between classes: the share of the variance that the classes' means explain. "
        + _ORIGIN_NOTE,
    ]
    return Table("toy", "The high-pass channel on the toy graph", columns, rows, notes)


def _build_artifacts(sweep: ToySweep) -> StudyArtifacts:
    channels = {
        encoding: compute_high_pass(class_features[LABELS], sweep.hops)
        for encoding, class_features in CLASS_FEATURES.items()
    }
    yield _build_table(channels, sweep.hops)
    yield _plot_graph()
    for encoding, channel_by_hops in channels.items():
        yield _plot_channel(encoding, channel_by_hops)


STUDY = StaticStudy(build_artifacts=_build_artifacts, sweep_class=ToySweep)
