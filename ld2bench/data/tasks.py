"""The metric of a dataset, and the positive class of a binary task."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ld2bench.data.dataset import Dataset
from ld2bench.errors import InputError
from ld2bench.records import METRICS_BY_TASK, Metric, Task

# The positive class of each conventional pair of labels, by the negative class.
_POSITIVE_LABELS = {
    "0": "1",
    "-1": "1",
    "false": "true",
    "f": "t",
    "no": "yes",
    "n": "y",
    "negative": "positive",
    "neg": "pos",
}
_NEGATION_PATTERN = re.compile(r"(?:not|non|no)[ _-]?(.+)")


def select_metric(task: Task, requested_metric: Metric | None) -> Metric:
    """Return `requested_metric`, or the default of `task`. Raise InputError if it is invalid."""
    valid_metrics = METRICS_BY_TASK[task]
    metric = requested_metric or valid_metrics[0]
    if metric not in valid_metrics:
        choices = f"{', '.join(valid_metrics[:-1])} or {valid_metrics[-1]}"
        raise InputError(f"metric must be {choices} for a {task} task; got {metric}.")
    return metric


def apply_metric(dataset: Dataset, metric: Metric | None) -> Dataset:
    """Return `dataset` with `metric`, unless that is None. Its files are not modified."""
    if metric is None:
        return dataset
    try:
        info = dataset.info.model_copy(update={"metric": select_metric(dataset.info.task, metric)})
    except InputError as error:
        raise InputError(f"{dataset.info.name}: {error}") from None
    return replace(dataset, info=info, manifest=dataset.manifest.model_copy(update={"info": info}))


def select_positive_index(
    task: Task, class_names: Sequence[str], class_sizes: Sequence[int], requested: object = None
) -> int | None:
    """Return the index of a binary task's positive class, and None for any other task.

    It is the class named `requested`; or else the one that the names imply, as in 0 and 1, or
    "fraud" and "not fraud"; or else the smaller one.
    """
    if task != "binary":
        if requested is not None:
            raise InputError(
                f"positive_class must be omitted for a {task} task; got {requested!r}."
            )
        return None
    names = [name.strip().casefold() for name in class_names]
    if requested is not None:
        if str(requested) in class_names:
            return class_names.index(str(requested))
        if (requested_name := str(requested).strip().casefold()) in names:
            return names.index(requested_name)
        raise InputError(
            f"positive_class must be {class_names[0]!r} or {class_names[1]!r}; got {requested!r}."
        )
    for index in (1, 0):
        if _is_negation(names[1 - index], names[index]):
            return index
    return int(class_sizes[1] <= class_sizes[0])


def _is_negation(name: str, positive_name: str) -> bool:
    match = _NEGATION_PATTERN.fullmatch(name)
    return positive_name in (_POSITIVE_LABELS.get(name), match and match[1])
