"""The request of one trial, for benchmarks and tests that run it in their own process."""

from typing import Any

from ld2bench.data.dataset import Dataset
from ld2bench.ipc.requests import SettingsQuery, TrialRequest
from ld2bench.models.loading import load_model
from ld2bench.records import Mode, Precision, Trial
from ld2bench.registry.source import find_model
from ld2bench.trial.inspection import resolve_settings


def make_trial_request(
    dataset: Dataset,
    model: Any,
    *,
    mode: Mode = "minibatch",
    precision: Precision = "fp32",
    run: int = 0,
    **settings: Any,
) -> TrialRequest:
    """Build the request of one trial. Raise AssertionError if `settings` are invalid."""
    source = find_model(model)
    query = SettingsQuery(
        dataset=dataset.info, mode=mode, settings=settings, dataset_directory=dataset.directory
    )
    resolved = resolve_settings(load_model(source), source.name, query)
    assert not resolved.invalid, resolved.invalid
    assert not resolved.unsupported, resolved.unsupported
    trial = Trial(
        dataset=dataset.info,
        model=source.name,
        model_digest=source.digest,
        settings=resolved.settings,
        mode=mode,
        precision=precision,
        seed=0,
        run=run,
    )
    return TrialRequest(
        trial=trial,
        label=resolved.label,
        settings_source="default",
        training_mode=resolved.training_mode,
        uses_labels=resolved.uses_labels,
        model=source,
        dataset_directory=dataset.directory,
    )
