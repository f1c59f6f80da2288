"""Expansion of a suite into jobs. Invalid input is detected here, before any trial starts."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from ld2bench.data.dataset import Dataset
from ld2bench.errors import InputError, make_unknown_name_error
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import InspectionResponse, ResolvedSettings, SettingsQuery, TrialRequest
from ld2bench.records import DatasetInfo, Failure, Mode, Trial
from ld2bench.registry.source import ModelSource
from ld2bench.runner.inspection import inspect_model
from ld2bench.runner.overrides import (
    SettingsLayer,
    SettingsOverrides,
    flatten_overrides,
    get_model_prefix,
    iter_layers,
    merge_layers,
    select_assignments,
)
from ld2bench.runner.selection import find_models, load_datasets
from ld2bench.runner.suite import Suite
from ld2bench.runner.unused_tables import describe_unused_tables

logger = logging.getLogger(__name__)

_MAX_GRID_SIZE = 10_000


class Configuration(NamedTuple):
    """One model on one dataset in one mode, with its unresolved settings."""

    model: ModelSource
    dataset: Dataset
    mode: Mode
    layers: tuple[SettingsLayer, ...]
    swept_keys: tuple[str, ...] = ()

    def add_layer(self, layer: SettingsLayer) -> "Configuration":
        """Return a copy in which `layer` has the highest precedence."""
        return self._replace(layers=(*self.layers, layer))

    def build_query(self, aliases: Mapping[str, str]) -> SettingsQuery:
        merged = merge_layers(self.layers, aliases)
        return SettingsQuery(
            dataset=self.dataset.info,
            dataset_directory=self.dataset.directory,
            mode=self.mode,
            settings=merged.required,
            if_present=merged.optional,
        )

    def build_jobs(
        self, suite: Suite, resolved: ResolvedSettings, aliases: Mapping[str, str]
    ) -> list[TrialRequest]:
        """Return one job for each run of `suite`."""
        settings = resolved.settings
        swept_keys = [aliases.get(key, key) for key in self.swept_keys]
        return [
            TrialRequest(
                trial=Trial(
                    dataset=self.dataset.info,
                    model=self.model.name,
                    model_digest=self.model.digest,
                    settings=settings,
                    mode=self.mode,
                    precision=suite.precision,
                    seed=suite.seed,
                    run=run_index,
                ),
                label=resolved.label,
                settings_source=merge_layers(self.layers, aliases).format_source(settings),
                base_model=self.model.base_name,
                sweep={key: settings[key] for key in swept_keys if key in settings},
                training_mode=resolved.training_mode,
                uses_labels=resolved.uses_labels,
                dataset_notes=self.dataset.manifest.notes,
                model=self.model,
                dataset_directory=self.dataset.directory,
            )
            for run_index in range(suite.runs)
        ]


@dataclass
class Plan:
    jobs: list[TrialRequest] = field(default_factory=list)
    datasets: dict[DatasetInfo, Dataset] = field(default_factory=dict)
    load_failures: dict[str, Failure] = field(default_factory=dict)  # by model name
    unavailable: list[str] = field(default_factory=list)  # one message for each missing dataset
    inspections: dict[str, InspectionResponse] = field(default_factory=dict)  # by model name
    configurations: dict[str, Configuration] = field(default_factory=dict)  # by `Trial.cell`


def make_plan(
    suite: Suite, overrides: SettingsOverrides, executor: LocalExecutor, log_level: int
) -> Plan:
    """Load the datasets, resolve the settings of every model, and list the jobs by dataset.

    Skipped models, unavailable datasets and settings that do not apply are logged at `log_level`.
    """
    models = find_models(suite)
    base_names = [model.base_name for model in models if model.base_name]
    model_names = list(dict.fromkeys([*(model.name for model in models), *base_names]))
    _validate_model_scopes(suite, overrides, models, model_names)
    datasets, unavailable = load_datasets(suite, log_level)
    plan = Plan(datasets={dataset.info: dataset for dataset in datasets}, unavailable=unavailable)
    # A suite's tables for other datasets are expected when --dataset narrows it.
    for tables in overrides.files:
        for message in describe_unused_tables(
            tables, model_names, list(plan.datasets), suite.modes
        ):
            logger.log(log_level, "%s", message)
    for model in models:
        _plan_model(plan, suite, overrides, model, executor, log_level)
    if not plan.load_failures:  # otherwise the setting names are incomplete
        _validate_setting_names(plan, overrides)
        for message in _iter_unapplied_assignments(plan, suite, overrides):
            logger.log(log_level, "%s", message)
    dataset_indices = {info: index for index, info in enumerate(plan.datasets)}
    plan.jobs.sort(key=lambda job: dataset_indices[job.trial.dataset])
    return plan


def _plan_model(
    plan: Plan,
    suite: Suite,
    overrides: SettingsOverrides,
    model: ModelSource,
    executor: LocalExecutor,
    log_level: int,
) -> None:
    """Add the jobs of `model` to `plan`."""
    configurations = list(_iter_configurations(suite, overrides, model, plan.datasets.values()))
    inspection = _inspect_configurations(model, configurations, executor)
    if isinstance(inspection, Failure):
        plan.load_failures[model.name] = inspection
        aliases, cases = {}, [ResolvedSettings(label=model.name)] * len(configurations)
    else:
        plan.inspections[model.name] = inspection
        aliases, cases = inspection.aliases, inspection.cases
    if overrides.named_models and cases and all(resolved.unsupported for resolved in cases):
        raise InputError(f"{model.name} cannot run here, because {cases[0].unsupported}.")
    skip_reasons: dict[tuple[str, str], None] = {}
    for configuration, resolved in zip(configurations, cases, strict=True):
        if resolved.invalid:
            raise InputError(f"{model.name}: {resolved.invalid}")
        if resolved.unsupported:
            skip_reasons[configuration.dataset.info.name, resolved.unsupported] = None
            continue
        jobs = configuration.build_jobs(suite, resolved, aliases)
        if jobs[0].trial.cell not in plan.configurations:  # grid points can resolve to one cell
            plan.configurations[jobs[0].trial.cell] = configuration
            plan.jobs += jobs
    for dataset_name, reason in skip_reasons:
        logger.log(log_level, "Skipping %s on %s, because %s.", model.name, dataset_name, reason)


def _iter_configurations(
    suite: Suite, overrides: SettingsOverrides, model: ModelSource, datasets: Collection[Dataset]
) -> Iterator[Configuration]:
    """Yield a configuration for each dataset, mode and point of the model's grid."""
    model_axes = select_assignments(overrides.sweeps, model.name)
    axes = select_assignments(overrides.sweeps, "") | model_axes
    if (grid_size := math.prod(map(len, axes.values()))) > _MAX_GRID_SIZE:
        raise InputError(
            f"The sweep of {model.name} must have at most {_MAX_GRID_SIZE:,} points; "
            f"got {grid_size:,}."
        )
    for dataset, mode in product(datasets, dict.fromkeys(suite.modes)):
        layers = tuple(iter_layers(suite, overrides, model, dataset.info, mode))
        for point in product(*axes.values()):
            point_layers = [
                SettingsLayer({key: value}, is_required=key in model_axes)
                for key, value in zip(axes, point, strict=True)
            ]
            yield Configuration(model, dataset, mode, (*layers, *point_layers), tuple(axes))


def _inspect_configurations(
    model: ModelSource, configurations: Sequence[Configuration], executor: LocalExecutor
) -> InspectionResponse | Failure:
    """Resolve `configurations`, a second time if they use aliases that the response names."""
    queries = [configuration.build_query({}) for configuration in configurations]
    inspection = inspect_model(model, queries, executor)
    if isinstance(inspection, Failure):
        return inspection
    renamed = [configuration.build_query(inspection.aliases) for configuration in configurations]
    return inspection if renamed == queries else inspect_model(model, renamed, executor)


def _validate_model_scopes(
    suite: Suite,
    overrides: SettingsOverrides,
    models: Sequence[ModelSource],
    model_names: Sequence[str],
) -> None:
    """`model_names` also holds the names of the models that variants rename."""
    assignments = flatten_overrides(overrides.assignments)
    for keys, valid_names in [
        (assignments, model_names),
        (overrides.sweeps, [model.name for model in models]),
    ]:
        for key in keys:
            if (prefix := get_model_prefix(key)) and prefix not in valid_names:
                error = make_unknown_name_error("model in this run", prefix, valid_names)
                raise InputError(f"In the setting {key}: {error}")
    for tables in [suite.settings, *overrides.files]:
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(
                    f"In the settings file, {name} must be inside a model's table, such as [ld2]."
                )


def _validate_setting_names(plan: Plan, overrides: SettingsOverrides) -> None:
    setting_names = {name for inspection in plan.inspections.values() for name in inspection.fields}
    for key in [*flatten_overrides(overrides.assignments), *overrides.sweeps]:
        if "." not in key and key not in setting_names:
            raise make_unknown_name_error("setting", key, setting_names)


def _iter_unapplied_assignments(
    plan: Plan, suite: Suite, overrides: SettingsOverrides
) -> Iterator[str]:
    """Yield a message for each assigned or swept key that some of its models do not use."""
    used_names: dict[str, set[str]] = {}  # by model name
    for job in plan.jobs:
        used_names.setdefault(job.trial.model, set()).update(job.trial.settings)
    keys: dict[str, Any] = flatten_overrides(overrides.assignments) | dict(overrides.sweeps)
    for key in keys:
        prefix, _, name = key.rpartition(".")
        model_names = [
            model_name
            for model_name, names in used_names.items()
            if prefix in ("", model_name) and name not in names
        ]
        if model_names:
            yield (
                f"{key} has no effect on {', '.join(model_names)}: no such setting "
                f"in {' or '.join(dict.fromkeys(suite.modes))} mode."
            )
    if used_names and not overrides.named_models:  # --model may have excluded a key's model
        for key in flatten_overrides(suite.set):
            prefix, _, name = key.rpartition(".")
            if not any(
                prefix in ("", job.trial.model, job.base_model) and name in job.trial.settings
                for job in plan.jobs
            ):
                yield f"The suite sets {key}, which no model in this run uses."
