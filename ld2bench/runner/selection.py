"""The models and datasets that a suite selects."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ld2bench.data.catalog import check_source
from ld2bench.data.dataset import Dataset
from ld2bench.data.loading import load
from ld2bench.data.tasks import apply_metric
from ld2bench.errors import DatasetUnavailable, InputError
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import ModelSource, find_model
from ld2bench.runner.suite import Suite

logger = logging.getLogger(__name__)


class LoadedDatasets(NamedTuple):
    datasets: list[Dataset]
    unavailable: list[str]  # one message for each dataset that failed to load


def find_models(suite: Suite) -> list[ModelSource]:
    """Resolve the models of `suite`, without duplicates. Unlisted variants come last."""
    entries: list[Any] = []
    for entry in [*suite.models, *suite.variants]:
        entries += get_builtin_model_paths() if entry == "all" else [entry]
    base_models = {
        index: _find_model(entry)
        for index, entry in enumerate(entries)
        if not (isinstance(entry, str) and entry in suite.variants)
    }
    variants = {
        name: _make_variant(name, reference, list(base_models.values()))
        for name, reference in suite.variants.items()
    }
    models = {}
    for index, entry in enumerate(entries):
        model = base_models.get(index) or variants[entry]
        models[model.name, model.base_name, model.digest] = model
    for name, count in Counter(model.name for model in models.values()).items():
        if count > 1:
            raise InputError(f"Two different models are named {name!r}. Rename one.")
    return list(models.values())


def _find_model(reference: Any) -> ModelSource:
    return reference if isinstance(reference, ModelSource) else find_model(reference)


def _make_variant(name: str, reference: Any, models: Sequence[ModelSource]) -> ModelSource:
    """Rename `reference`, which is the name of one of `models` or a model in any other form."""
    if not re.fullmatch(r"\w[^.=]*", name):
        raise InputError(
            "A variant's name must start with a letter or a digit, and contain no '.' or '='; "
            f"got {name!r}."
        )
    try:
        base = {model.name: model for model in models}.get(reference) or _find_model(reference)
    except (InputError, TypeError) as error:  # TypeError: `reference` is a list or a table
        raise InputError(f"In the variant {name}: {error}") from None
    if name.lower() in {*get_builtin_model_paths(), "all"} or name == base.name:
        raise InputError(f"A variant's name must differ from every model's name; got {name!r}.")
    return base.model_copy(update={"name": name, "base_name": base.name})


def load_datasets(suite: Suite, log_level: int) -> LoadedDatasets:
    """Load the datasets of `suite`, and log at `log_level` why any of them is unavailable.

    Raises:
        InputError: If a name or a user's file is invalid. No other failure is raised.
    """
    for source in suite.datasets:  # reject a misspelled name before the first download
        if isinstance(source, str | Path):
            check_source(str(source))
    loaded = LoadedDatasets([], [])
    for source in suite.datasets:
        try:
            dataset = load(source, protocol=suite.protocol, scale=suite.scale)
            loaded.datasets.append(apply_metric(dataset, suite.metric))
        except InputError:
            raise
        except Exception as error:
            logger.debug("The traceback of the failure:", exc_info=True)
            loaded.unavailable.append(_format_load_failure(source, error))
            logger.log(log_level, "%s", loaded.unavailable[-1])
    return loaded


def _format_load_failure(source: Any, error: Exception) -> str:
    if isinstance(error, DatasetUnavailable):
        return str(error)
    name = source if isinstance(source, str | Path | Dataset) else type(source).__name__
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    return f"The dataset {name} failed to load: {reason}"
