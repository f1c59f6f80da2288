"""Validate settings against a model's config, in a process that isolates the model's code."""

from pydantic import ValidationError

from ld2bench.data.dataset import open_dataset
from ld2bench.errors import InputError, format_validation_error
from ld2bench.ipc.requests import (
    InspectionRequest,
    InspectionResponse,
    ResolvedSettings,
    SettingsQuery,
)
from ld2bench.models.adapters import AdaptedModel
from ld2bench.models.base import Model
from ld2bench.models.estimator import Estimator
from ld2bench.models.loading import find_missing_requirements, load_model
from ld2bench.models.search import describe_search_space, get_common_names
from ld2bench.records import Mode
from ld2bench.settings import Config, MessagePassingConfig
from ld2bench.training.labels import find_label_parameters
from ld2bench.trial.probing import ModuleBehavior, probe_module

_TRANSDUCTIVE_REASON = (
    "it has no inductive form: it holds a node table or state of one graph, and each split has "
    "its own graph"
)

_SAMPLER_SUFFIXES = {"random_walk": "-GS", "neighbor": "-NS", "partition": "-RP"}


def inspect_model(request: InspectionRequest) -> InspectionResponse:
    """Return the setting names and search space of a model, and resolve each query."""
    model_class = load_model(request.model)
    source = request.model
    label = source.name if source.base_name else model_class.label or source.name
    return InspectionResponse(
        fields=list(model_class.Config.model_fields),
        aliases=get_common_names(model_class),
        search=describe_search_space(model_class, source.built_in),
        cases=[resolve_settings(model_class, label, query) for query in request.cases],
        is_cacheable=find_missing_requirements(model_class) is None,
    )


def resolve_settings(
    model_class: type[Model], label: str, query: SettingsQuery
) -> ResolvedSettings:
    """Return the complete settings and the label for `query`, or the reason why it cannot run."""
    if reason := _find_unsupported_reason(model_class, query):
        return ResolvedSettings(unsupported=reason)
    fields = model_class.Config.model_fields
    optional_settings = {name: value for name, value in query.if_present.items() if name in fields}
    try:
        config = model_class.Config(**query.settings | optional_settings).for_dataset(query.dataset)
    except ValidationError as error:
        return ResolvedSettings(invalid=format_validation_error(error, fields))
    except InputError as error:
        return ResolvedSettings(invalid=f"{error}".removesuffix(".") + ".")
    behavior = _find_behavior(model_class, config, query)
    if behavior.rejection:
        return ResolvedSettings(unsupported=behavior.rejection)
    if behavior.is_transductive and query.dataset.inductive:
        return ResolvedSettings(unsupported=_TRANSDUCTIVE_REASON)
    mode: Mode = "full" if behavior.needs_full_graph else query.mode
    if mode != query.mode and (reason := model_class.unsupported.get(mode)):
        return ResolvedSettings(
            unsupported=f"it depends on the whole graph, and has no {mode} form: {reason}"
        )
    if mode == "minibatch" and isinstance(config, MessagePassingConfig):
        label += _SAMPLER_SUFFIXES[config.sampler] + ("*" if config.partitions > 1 else "")
    unused_settings = set()
    if mode == "full" and not issubclass(model_class, Estimator):  # see `Training.fit_network`
        config, unused_settings = config.for_mode(mode), set(config.minibatch_only)
    if issubclass(model_class, AdaptedModel) and not behavior.uses_labels:
        unused_settings |= {"label_rate"} - model_class.constructor.setting_by_parameter.keys()
    return ResolvedSettings(
        label=label,
        settings=config.model_dump(mode="json", exclude=unused_settings),
        training_mode=None if mode == query.mode else mode,
        uses_labels=behavior.uses_labels,
    )


def _find_behavior(
    model_class: type[Model], config: Config, query: SettingsQuery
) -> ModuleBehavior:
    if issubclass(model_class, Estimator):
        return ModuleBehavior(needs_full_graph=True, uses_labels=model_class.uses_labels)
    if not issubclass(model_class, AdaptedModel):
        return ModuleBehavior(uses_labels=bool(find_label_parameters(model_class)))
    dataset = open_dataset(query.dataset_directory) if query.dataset_directory else None
    return probe_module(model_class, config, query.dataset, dataset)


def _find_unsupported_reason(model_class: type[Model], query: SettingsQuery) -> str | None:
    if reason := find_missing_requirements(model_class):
        return reason
    conditions: set[str] = {query.mode, query.dataset.task}
    if query.dataset.directed:
        conditions.add("directed")
    if query.dataset.inductive:
        conditions.add("inductive")
    for condition, reason in model_class.unsupported.items():
        if condition in conditions:
            return f"it has no {condition} form: {reason}"
    return None
