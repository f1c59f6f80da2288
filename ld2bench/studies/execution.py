"""Run a study: expand its variants into trials, collect the records, and write the artifacts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ld2bench.errors import InputError, make_unknown_name_error, validate_model
from ld2bench.ipc.requests import TrialRequest
from ld2bench.records import Record, Trial
from ld2bench.reporting.aggregation import (
    DatasetColumn,
    ModelRow,
    Section,
    build_dataset_columns,
)
from ld2bench.reporting.document import Chapter, Plot, Table
from ld2bench.reporting.labels import format_setting, get_model_sort_key
from ld2bench.reporting.output_directory import update_output_directory
from ld2bench.reporting.plots.style import use_plot_style
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.setup import build_failures_table
from ld2bench.reporting.writers.documents import Document
from ld2bench.runner.experiment import (
    Experiment,
    ExperimentResult,
    Runner,
    check_writable,
    open_runner,
)
from ld2bench.runner.options import RunOptions
from ld2bench.runner.overrides import SettingsOverrides, flatten_overrides
from ld2bench.runner.plan import Plan
from ld2bench.studies import STUDIES
from ld2bench.studies.base import StaticStudy, Study, StudyArtifacts, Sweep, SweepPoint, Variant
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.iterables import group_by


@dataclass(frozen=True)
class StudyResult:
    """The output of a study. If no dataset was available, `tables` is empty and not written."""

    directory: Path
    tables: list[Table]
    results: ExperimentResult


class _PlannedVariant(NamedTuple):
    column: DatasetColumn
    variant: Variant
    requests: list[TrialRequest]


class _StudyTrial(NamedTuple):
    """A request, and the row and column of the section that receive its record."""

    point: SweepPoint
    column: DatasetColumn
    request: TrialRequest


def run_study(name: str, options: RunOptions) -> StudyResult:
    """Run the study `name` and write its tables and plots to `options.out`/studies/`name`.

    Keys of `options.set` that name a field of the study's sweep replace the swept values.
    """
    if name.lower() not in STUDIES:
        raise make_unknown_name_error("study", name, STUDIES)
    name = name.lower()
    module = import_module(f"ld2bench.studies.definitions.{name.replace('-', '_')}")
    study: Study | StaticStudy = module.STUDY
    sweep, assignments = _extract_sweep(study.sweep_class, flatten_overrides(options.set or {}))
    options = replace(options, set=assignments)
    if isinstance(study, StaticStudy):
        return _run_static_study(name, study, sweep, options)

    experiment = _build_experiment(name, study, options)
    section, results = _run_trials(study, sweep, experiment)
    if section is None:
        return StudyResult(experiment.out, [], results)
    artifacts = study.build_artifacts(section, sweep)
    if failures_table := build_failures_table(section):
        artifacts = chain(artifacts, [failures_table])
    return StudyResult(experiment.out, _write_artifacts(name, experiment.out, artifacts), results)


def _extract_sweep(
    sweep_class: type[Sweep], assignments: Mapping[str, Any]
) -> tuple[Sweep, dict[str, Any]]:
    """Split `assignments` into a validated sweep and the remaining model settings."""
    sweep_values, model_assignments = {}, {}
    for key, value in assignments.items():
        if (field_name := key.removeprefix("ld2.")) in sweep_class.model_fields:
            sweep_values[field_name] = value
        else:
            model_assignments[key] = value
    return validate_model(sweep_class, sweep_values), model_assignments


def _run_static_study(
    name: str, study: StaticStudy, sweep: Sweep, options: RunOptions
) -> StudyResult:
    if options.set:
        unknown_key = next(iter(options.set))
        raise make_unknown_name_error("setting", unknown_key, study.sweep_class.model_fields)
    if any(value is not None for value in (options.suite, options.datasets, options.models)):
        raise InputError(
            f"The {name} study takes no --suite, --dataset or --model: "
            "it uses a fixed graph and trains no model."
        )
    directory = options.build_experiment().out / "studies" / name
    check_writable(directory)
    tables = _write_artifacts(name, directory, study.build_artifacts(sweep))
    return StudyResult(directory, tables, ExperimentResult([], []))


def _build_experiment(name: str, study: Study, options: RunOptions) -> Experiment:
    """Build the experiment from `options`, with the study's defaults for those that are None."""
    defaults = {"protocol": "paper", **study.suite} if options.suite is None else {}
    if "models" not in study.suite:
        if options.models is not None:
            raise InputError(f"The {name} study takes no --model: it runs only LD².")
        defaults["models"] = [study.load_model_source()]
    defaults = {key: value for key, value in defaults.items() if getattr(options, key) is None}
    experiment = replace(options, **defaults).build_experiment()
    if len(set(experiment.suite.modes)) > 1:
        modes = ", ".join(experiment.suite.modes)
        raise InputError(f"--mode must be a single mode in a study; got {modes}.")
    overrides = replace(
        experiment.overrides,
        assignments={**study.settings, **experiment.overrides.assignments},
        named_models=options.models is not None,
    )
    return replace(experiment, overrides=overrides, out=experiment.out / "studies" / name)


def _run_trials(
    study: Study, sweep: Sweep, experiment: Experiment
) -> tuple[Section | None, ExperimentResult]:
    """Run the trials that have no stored record. The section is None if no dataset is available."""
    with open_runner(experiment) as runner:
        plan = runner.plan()
        # The list validates the settings of all variants before any dataset is derived.
        planned_variants = list(_plan_variants(study, sweep, runner, plan))
        if not planned_variants and not plan.unavailable:
            raise InputError("No trials to run: every variant of the study was skipped.")
        labels = _get_model_labels(plan.jobs)
        trials = [trial for planned in planned_variants for trial in _iter_trials(planned, labels)]
        if not trials:
            return None, ExperimentResult([], plan.unavailable)
        results = runner.run(replace(plan, jobs=[trial.request for trial in trials]))
    return _build_section(experiment, trials, results.records), results


def _plan_variants(
    study: Study, sweep: Sweep, runner: Runner, plan: Plan
) -> Iterator[_PlannedVariant]:
    experiment = runner.experiment
    requests_by_dataset = group_by(plan.jobs, lambda request: request.trial.dataset)
    for column in build_dataset_columns(requests_by_dataset).values():
        dataset = plan.datasets[column.info]
        default_requests = requests_by_dataset[column.info]
        suite = experiment.suite.model_copy(update={"datasets": [dataset]})
        for variant in study.iter_variants(sweep, dataset, default_requests[0].trial):
            requests = default_requests
            if variant.settings:
                overrides = _add_ld2_settings(experiment.overrides, variant.settings)
                requests = runner.plan(suite, overrides, quiet=True).jobs
            yield _PlannedVariant(column, variant, requests)


def _add_ld2_settings(
    overrides: SettingsOverrides, settings: Mapping[str, Any]
) -> SettingsOverrides:
    scoped_settings = {f"ld2.{key}": value for key, value in settings.items()}
    return replace(overrides, assignments={**overrides.assignments, **scoped_settings})


def _get_model_labels(requests: Sequence[TrialRequest]) -> dict[str, str]:
    """Map model names to labels. A label that several models use gets the name as a suffix."""
    labels = {request.trial.model: request.label for request in requests}
    label_counts = Counter(labels.values())
    return {
        name: f"{label} ({name})" if label_counts[label] > 1 else label
        for name, label in labels.items()
    }


def _iter_trials(planned: _PlannedVariant, labels: Mapping[str, str]) -> Iterator[_StudyTrial]:
    """Yield the requests of a variant, relabeled and redirected to its derived dataset."""
    variant = planned.variant
    dataset = variant.build_dataset() if variant.build_dataset else None
    for request in planned.requests:
        series = variant.series or labels[request.trial.model]
        label = series if variant.x is None else f"{series} at {variant.x:g}"
        updates: dict[str, Any] = {}
        if variant.series:
            updates["label"] = f"{request.label} ({label})"
        if dataset:
            # model_copy would keep the cached id of the original trial.
            trial_fields = request.trial.model_dump() | {"dataset": dataset.info}
            updates["trial"] = Trial.model_validate(trial_fields)
            updates["dataset_directory"] = dataset.directory
        point = SweepPoint(request.trial.model, label, series, variant.x)
        yield _StudyTrial(point, planned.column, request.model_copy(update=updates))


def _build_section(
    experiment: Experiment, trials: Sequence[_StudyTrial], records: Sequence[Record]
) -> Section:
    cells: dict[tuple[ModelRow, DatasetColumn], list[Record]] = defaultdict(list)
    for trial, record in zip(trials, records, strict=True):
        cells[trial.point, trial.column].append(record)
    rows = dict.fromkeys(row for row, _ in cells)
    suite = experiment.suite
    return Section(
        suite.protocol,
        suite.modes[0],
        suite.precision,
        rows=sorted(rows, key=lambda row: get_model_sort_key(row.model)),
        datasets=list(dict.fromkeys(column for _, column in cells)),
        cells={key: RunGroup(group) for key, group in cells.items()},
        legend=_describe_overrides(experiment),
    )


def _describe_overrides(experiment: Experiment) -> list[str]:
    """Return the table notes that list the settings that differ from the presets."""
    assignments = {**flatten_overrides(experiment.suite.set), **experiment.overrides.assignments}
    changes = [f"{key}={format_setting(value)}" for key, value in sorted(assignments.items())]
    if experiment.overrides.files:
        changes.append("a settings file")
    return [f"Changed from the presets: {', '.join(changes)}."] if changes else []


def _write_artifacts(name: str, directory: Path, artifacts: StudyArtifacts) -> list[Table]:
    """Write `artifacts` to `directory` unless it already has them, and return the tables."""
    with use_plot_style():
        artifacts = list(artifacts)  # a generator draws its plots here
    tables = [artifact for artifact in artifacts if isinstance(artifact, Table)]
    plots = [artifact for artifact in artifacts if isinstance(artifact, Plot)]
    files = Document(
        f"ld2bench study {name}", [], [Chapter(STUDIES[name], tables, plots)]
    ).render_files()
    digest = compute_digest({path: content.hex() for path, content in files.items()})
    update_output_directory(directory, digest, lambda: files)
    return tables
