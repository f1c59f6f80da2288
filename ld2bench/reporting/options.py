"""The options that select, order and name the rows and columns of a report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from ld2bench.errors import InputError, make_unknown_name_error
from ld2bench.records import Record


@dataclass(frozen=True)
class ReportOptions:
    """What a report shows. A model is identified by its name, its label or its file.

    Attributes:
        models: The models to show, in this order. All by default.
        datasets: The datasets to show, in this order. All by default.
        reference: The model against which all others are tested. By default, the best model
            on each dataset.
        rename: New row labels, by model.
        all_versions: Also show the results of earlier code and settings, as separate rows.
    """

    models: Sequence[str] = ()
    datasets: Sequence[str] = ()
    reference: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    all_versions: bool = False


DEFAULT_OPTIONS = ReportOptions()


def resolve_options(options: ReportOptions, records: Sequence[Record]) -> ReportOptions:
    """Return `options` with the model and dataset names that `records` use.

    Raises:
        InputError: A name matches no record or several models, a new label is blank, or
            `options.models` excludes the reference.
    """
    labels = {(record.label, record.trial.model) for record in records}
    rename = {}
    for name, label in options.rename.items():
        if not label.strip():
            raise InputError(f"The new name of {name} must not be blank; got {label!r}.")
        rename[_resolve_name("model", name, labels)] = label.strip()
    labels |= {(label, model) for model, label in rename.items()}
    models = [_resolve_name("model", name, labels) for name in options.models]
    reference = options.reference
    if reference is not None:
        reference = _resolve_name("model", reference, labels)
        if models and reference not in models:
            raise InputError(
                f"reference must be one of the selected models ({', '.join(models)}); "
                f"got {options.reference!r}."
            )
    dataset_labels = {(record.trial.dataset.name,) * 2 for record in records}
    datasets = [_resolve_name("dataset", name, dataset_labels) for name in options.datasets]
    return replace(options, models=models, datasets=datasets, reference=reference, rename=rename)


def _resolve_name(noun: str, text: str, labels: Collection[tuple[str, ...]]) -> str:
    """Return the name that `text` identifies among (label, name) pairs."""
    names = {name for _, name in labels}
    if text in names:
        return text
    # `run` takes paths: "models/mine.py", "mine.py:Class", "./shop".
    path, _, class_name = text.rpartition(".py:")
    spellings = [text, class_name, PurePath(text).name, PurePath(path or text).stem]
    for spelling in map(str.casefold, spellings):
        matches = {name for name in names if name.casefold() == spelling}
        matches = matches or {name for label, name in labels if label.casefold() == spelling}
        if len(matches) > 1:
            raise InputError(
                f"The {noun} {text!r} is ambiguous; use one of {', '.join(sorted(matches))}."
            )
        if matches:
            return matches.pop()
    raise make_unknown_name_error(noun, text, names)
