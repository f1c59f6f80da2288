"""Display names, the order of models, and unique labels for rows and columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ld2bench.records import DatasetInfo, Record, Trial
from ld2bench.records.metric_labels import METRIC_LABELS
from ld2bench.utils.iterables import group_by

# The order of the paper's tables, then the other built-in models.
MODEL_ORDER = (
    "mlp", "pprgo", "appnp", "sgc", "gcn", "gcnii", "gprgnn", "gcnjk", "mixhop", "linkx",
    "ggcn", "fsgnn", "acm", "glognn", "ld2",
    "link", "h2gcn", "fagcn", "bernnet", "chebnetii", "s2gc", "gdc", "sign", "dirgnn",
    "resgcn", "ressage", "resgat",
    "label_propagation", "correct_smooth", "gbdt", "gbdt_nfa", "gbdt_labels",
    "gamlp", "sigma", "fabernet", "cognn", "nagphormer", "sgformer", "polynormer",
)  # fmt: skip
MODE_LABELS = {"minibatch": "minibatch", "full": "full batch"}
MAX_QUALIFIER_LENGTH = 36


def get_model_sort_key(model: str, order: Sequence[str] = ()) -> tuple[int, str]:
    """Return a key that sorts by `order`, or else by MODEL_ORDER, then other models by name."""
    order = order or MODEL_ORDER
    return order.index(model) if model in order else len(order), model


def format_failure(record: Record) -> str:
    """Format the status of a failed trial as the paper's tables do: "OOM", ">12h"."""
    if record.status != "timeout":
        return "OOM" if record.status == "oom" else record.status
    for unit, seconds in (("h", 3600), ("min", 60)):
        if record.timeout_s % seconds == 0:
            return f">{record.timeout_s / seconds:g}{unit}"
    return f">{record.timeout_s:g}s"


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_count_range(counts: Iterable[int | None]) -> str:
    """Format the `counts` that are not None as "1,200" or "1,200–1,250"."""
    values = [count for count in counts if count is not None]
    return "–".join(f"{value:,}" for value in sorted({min(values), max(values)}))


def format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_setting, value)) + "]"
    if isinstance(value, dict):
        items = (f"{key}: {format_setting(item)}" for key, item in sorted(value.items()))
        return "{" + ", ".join(items) + "}"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def get_dataset_key(info: DatasetInfo) -> Hashable:
    """Return a key that is equal for datasets that belong in one column."""
    return info.protocol, info.name, info.digest, *_describe_dataset(info).values()


def build_dataset_labels(infos: Sequence[DatasetInfo]) -> list[str]:
    """Return a label for every dataset of `infos`, unique within its protocol."""
    same_name_datasets = group_by(infos, lambda info: (info.protocol, info.name))
    scoped_labels = []
    for info in infos:
        others = same_name_datasets[info.protocol, info.name]
        keys = find_differing_keys([_describe_dataset(other) for other in others])
        qualifier = ", ".join(text for key, text in _describe_dataset(info).items() if key in keys)
        scoped_labels.append((info.protocol, _append_qualifier(info.name, qualifier)))
    return _number_duplicates(scoped_labels)


def _describe_dataset(info: DatasetInfo) -> dict[str, str]:
    """Return the attributes that distinguish datasets of the same name."""
    return {
        "direction": "directed" if info.directed else "undirected",
        "inductive": "inductive" if info.inductive else "transductive",
        "metric": METRIC_LABELS[info.metric],
        "positive": f"{'first' if info.positive_index == 0 else 'second'} class positive",
        "standardize": "standardized" if info.standardize else "not standardized",
        "digest": f"data {info.digest[:8]}",
    }


@dataclass(frozen=True, eq=False)
class CellDescription:
    """The attributes of one cell's runs that determine the label of its row."""

    trial: Trial
    model_label: str
    settings_source: str


def build_row_labels(
    cells: Sequence[CellDescription],
) -> tuple[dict[CellDescription, str], list[str]]:
    """Return the row label of every cell, and the notes that explain the labels."""
    cells_by_model = group_by(cells, lambda cell: (cell.trial.model, cell.model_label))
    label_counts = Counter(label for _, label in cells_by_model)
    row_labels: dict[CellDescription, str] = {}
    legend = []
    for model, label in sorted(cells_by_model):
        model_cells = cells_by_model[model, label]
        name = _append_qualifier(label, model if label_counts[label] > 1 else "")
        qualifiers, notes = _build_qualifiers(name, model_cells)
        scoped_labels = [
            (get_dataset_key(cell.trial.dataset), _append_qualifier(name, qualifier))
            for cell, qualifier in zip(model_cells, qualifiers, strict=True)
        ]
        row_labels.update(zip(model_cells, _number_duplicates(scoped_labels), strict=True))
        legend += notes
    if any(label.endswith("*") for label in label_counts):
        legend.append("*: evaluated on random partitions, which drop most edges.")
    return row_labels, legend


def _build_qualifiers(name: str, cells: Sequence[CellDescription]) -> tuple[list[str], list[str]]:
    """Return a row qualifier for every cell of the model `name`, and explanatory notes.

    Settings separate rows only if they differ on the same dataset. Source code always does.
    """
    code_versions = {cell: describe_code(cell.trial) for cell in cells}
    attributes = {cell: describe_settings(cell.trial) | code_versions[cell] for cell in cells}
    dataset_groups = group_by(cells, lambda cell: get_dataset_key(cell.trial.dataset)).values()
    code_keys = find_differing_keys(list(code_versions.values()))
    differing_keys = set(code_keys)
    for group in dataset_groups:
        differing_keys |= find_differing_keys([attributes[cell] for cell in group])
    if not differing_keys:
        return [""] * len(cells), []
    keys = sorted(differing_keys)
    qualifiers = [
        ", ".join(f"{key}={attributes[cell].get(key, 'unset')}" for key in keys) for cell in cells
    ]

    # Qualifying by source gives tuned and default settings two rows, not one per dataset.
    sources = [cell.settings_source for cell in cells]
    sources_are_unique = all(
        len({cell.settings_source for cell in group}) == len(group) for group in dataset_groups
    )
    if sources_are_unique and not code_keys and len(set(sources)) < len(set(qualifiers)):
        return sources, [f"The rows of {name} differ in {', '.join(keys)}; see the settings table."]
    if max(map(len, qualifiers)) <= MAX_QUALIFIER_LENGTH:
        return qualifiers, []
    versions = {
        qualifier: f"version {number}"
        for number, qualifier in enumerate(sorted(set(qualifiers)), start=1)
    }
    notes = [f"{name} ({version}): {qualifier}." for qualifier, version in versions.items()]
    return [versions[qualifier] for qualifier in qualifiers], notes


def describe_code(trial: Trial) -> dict[str, str]:
    return {"model source": trial.model_digest[:8], "protocol version": str(trial.protocol_version)}


def describe_settings(trial: Trial) -> dict[str, str]:
    return {key: format_setting(value) for key, value in trial.settings.items()}


def find_differing_keys(mappings: Sequence[Mapping[str, str]]) -> set[str]:
    keys = {key for mapping in mappings for key in mapping}
    return {key for key in keys if len({mapping.get(key) for mapping in mappings}) > 1}


def _append_qualifier(label: str, qualifier: str) -> str:
    return f"{label} ({qualifier})" if qualifier else label


def _number_duplicates(scoped_labels: Sequence[tuple[Hashable, str]]) -> list[str]:
    """Return the labels of (scope, label) pairs, numbering any that repeat within a scope."""
    counts: Counter[tuple[Hashable, str]] = Counter()
    labels = []
    for scope, label in scoped_labels:
        counts[scope, label] += 1
        number = counts[scope, label]
        labels.append(label if number == 1 else f"{label} no. {number}")
    return labels
