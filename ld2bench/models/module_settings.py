"""Map the constructor parameters of a PyG or DGL module to dataset sizes and settings."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError, create_model, model_validator

from ld2bench.models.base import Shape
from ld2bench.settings import (
    DEFAULT_LABEL_RATE,
    Depth,
    Dropout,
    MessagePassingConfig,
    Optimizer,
    Width,
)


class _FieldDefinition(NamedTuple):
    """A field in the format of `pydantic.create_model`. A required field has the default `...`."""

    annotation: Any
    default: Any


def _index_aliases(aliases_by_name: dict[str, str]) -> dict[str, str]:
    """Map each canonical name, and each of its space-separated aliases, to the canonical name."""
    return {
        alias: name
        for name, aliases in aliases_by_name.items()
        for alias in [name, *aliases.split()]
    }


# Constructor parameters that receive a field of `Shape`.
_SHAPE_FIELD_BY_ALIAS = _index_aliases({
    "features": "in_channels in_feats in_features in_dim in_size input_dim input_size dim_in "
    "num_features num_feats num_node_features n_features n_feats nfeat",
    "classes": "out_channels out_feats out_features out_dim out_size output_dim output_size "
    "dim_out num_classes n_classes nclass",
    "nodes": "num_nodes n_nodes",
    "edge_types": "num_relations num_rels num_edge_types num_etypes",
})  # fmt: skip
# Parameters that also get a common setting name, so that one `--set` applies to all models.
_COMMON_SETTING_BY_ALIAS = _index_aliases({
    "hidden": "hidden_channels hidden_dim hidden_size hidden_features hid_dim hid_feats hid_size "
    "h_feats dim_h n_hidden num_hidden nhid",
    "layers": "num_layers n_layers nlayers",
    "dropout": "dropout_rate dropout_p drop_rate",
})  # fmt: skip
_COMMON_FIELDS = {
    "hidden": _FieldDefinition(Width, 64),
    "layers": _FieldDefinition(Depth, 2),
    "dropout": _FieldDefinition(Dropout, 0.5),
}
# Parameters that receive the training setting of the same name.
_TRAINING_SETTINGS = ("lr", "weight_decay", "epochs", "patience", "label_rate")
RESERVED_TABLE_KEYS = {"source", "presets", "null"}  # of a settings file
_SCALAR_TYPES = (int, float, bool, str)
# Base classes whose constructor parameters are not hyperparameters.
_FRAMEWORK_CLASS_NAMES = ("Module", "MessagePassing", "object")
_PLACEHOLDER_SIZE = 8  # for required parameters, while a constructor call is intercepted


class _AdaptedConfig(MessagePassingConfig):
    alias_by_common_setting: ClassVar[dict[str, str]] = {}

    fusion: bool = True
    label_rate: Annotated[float, Field(gt=0, lt=1)] = DEFAULT_LABEL_RATE

    @model_validator(mode="before")
    @classmethod
    def _synchronize_aliases(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give a common setting and its alias one value. The alias takes precedence."""
        for common_name, alias in cls.alias_by_common_setting.items():
            if alias in values:
                values = values | {common_name: values[alias]}
            elif common_name in values:
                values = values | {alias: values[common_name]}
        return values


@dataclass(frozen=True)
class ModuleConstructor:
    """The source of each constructor argument of a module class."""

    config_class: Any
    shape_field_by_parameter: dict[str, str]
    setting_by_parameter: dict[str, str]

    @classmethod
    def from_class(cls, module_class: type) -> "ModuleConstructor":
        shape_field_by_parameter, setting_parameters = {}, []
        for parameter in _collect_constructor_parameters(module_class):
            if parameter.name in _SHAPE_FIELD_BY_ALIAS:
                shape_field_by_parameter[parameter.name] = _SHAPE_FIELD_BY_ALIAS[parameter.name]
            else:
                setting_parameters.append(parameter)
        config_class, setting_by_parameter = _build_config_class(setting_parameters)
        return cls(config_class, shape_field_by_parameter, setting_by_parameter)

    @property
    def takes_node_count(self) -> bool:
        return "nodes" in self.shape_field_by_parameter.values()

    def build_arguments(self, config: Any, shape: Shape) -> dict[str, Any]:
        # `n_id` indexes the full graph, also in an inductive task.
        sizes = vars(shape) | {"nodes": shape.full_graph_nodes or shape.nodes}
        arguments = {name: sizes[key] for name, key in self.shape_field_by_parameter.items()}
        return arguments | {
            name: getattr(config, key) for name, key in self.setting_by_parameter.items()
        }


def get_named_parameters(function: Any) -> list[inspect.Parameter]:
    """Return the parameters of `function`, except `*args` and `**kwargs`."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind not in variadic]


def _collect_constructor_parameters(module_class: type) -> list[inspect.Parameter]:
    """Return the named parameters, and those of base classes that `**kwargs` reaches."""
    owner, *bases = [base for base in module_class.__mro__ if "__init__" in vars(base)]
    parameters = {item.name: item for item in get_named_parameters(vars(owner)["__init__"])[1:]}
    for base in bases:
        if base.__name__ in _FRAMEWORK_CLASS_NAMES:
            break
        bound_names = _intercept_base_call(module_class, base, list(parameters.values()))
        if bound_names is None:
            break
        for parameter in get_named_parameters(vars(base)["__init__"])[1:]:
            if parameter.name not in bound_names:
                parameters.setdefault(parameter.name, parameter)
    return list(parameters.values())


def _intercept_base_call(
    module_class: type, base: Any, parameters: list[inspect.Parameter]
) -> set[str] | None:
    """Return the parameters of `base.__init__` to which `module_class` passes a value.

    The result is None if extra keyword arguments do not reach `base`. The call is observed,
    because a class from a notebook has no source to parse.
    """
    constructor, marker = base.__init__, "ld2bench_marker"
    bound_names = None

    def record_call(*args: Any, **kwargs: Any) -> None:
        nonlocal bound_names
        if kwargs.pop(marker, False):
            bound_names = {*inspect.signature(constructor).bind_partial(*args).arguments, *kwargs}
        raise InterruptedError  # no layer is built

    arguments = {item.name: _PLACEHOLDER_SIZE for item in parameters if item.default is item.empty}
    base.__init__ = record_call
    try:
        with suppress(Exception):
            module_class(**arguments, **{marker: True})
    finally:
        base.__init__ = constructor
    return bound_names


def _build_config_class(parameters: list[inspect.Parameter]) -> tuple[Any, dict[str, str]]:
    """Return a config class with a field for each parameter, and the field names by parameter."""
    fields: dict[str, Any] = {}
    setting_by_parameter, alias_by_common_setting = {}, {}
    reserved_names = {*_AdaptedConfig.model_fields, *dir(_AdaptedConfig), *_COMMON_FIELDS}
    reserved_names |= RESERVED_TABLE_KEYS
    # A parameter with a common name is processed first, so that no alias takes that name.
    for parameter in sorted(parameters, key=lambda parameter: parameter.name not in _COMMON_FIELDS):
        name, common_name = parameter.name, _COMMON_SETTING_BY_ALIAS.get(parameter.name)
        if name in _TRAINING_SETTINGS:
            field_info = _AdaptedConfig.model_fields[name]
            base_field = _FieldDefinition(field_info.rebuild_annotation(), field_info.default)
            fields[name] = _override_default(base_field, parameter) or base_field
        elif (
            common_name
            and common_name not in fields
            and (field := _override_default(_COMMON_FIELDS[common_name], parameter))
        ):
            fields[name] = fields[common_name] = field
            alias_by_common_setting[common_name] = name
        elif field := _infer_field(parameter):
            if name in reserved_names or name.startswith(("_", "model_")):
                name = f"module_{name}"
            fields[name] = field
        else:
            continue
        setting_by_parameter[parameter.name] = name
    if "weight_decay" in fields:
        # Authors' scripts pass it to Adam, where the same value regularizes far more than in AdamW.
        fields["optimizer"] = _FieldDefinition(Optimizer, "adam")
    config_class = create_model("Config", __base__=_AdaptedConfig, **fields)
    config_class.alias_by_common_setting = alias_by_common_setting
    return config_class, setting_by_parameter


def _override_default(
    field: _FieldDefinition, parameter: inspect.Parameter
) -> _FieldDefinition | None:
    """Return `field` with the default of `parameter`, or None if that is invalid for `field`."""
    default = field.default if parameter.default is parameter.empty else parameter.default
    try:
        default = TypeAdapter(field.annotation).validate_python(default, strict=True)
    except ValidationError:
        return None
    return _FieldDefinition(field.annotation, default)


def _infer_field(parameter: inspect.Parameter) -> _FieldDefinition | None:
    """Return a field for `parameter`, or None if its default is not a scalar or a list of them."""
    default = parameter.default
    is_annotated = parameter.annotation in _SCALAR_TYPES
    annotation: Any = parameter.annotation if is_annotated else Any
    if default is parameter.empty:
        return _FieldDefinition(annotation, ...)
    if default is None:
        return _FieldDefinition(annotation | None, None)
    if type(default) is int and not is_annotated:
        return _FieldDefinition(int | float, default)  # so that `alpha=1` accepts 0.5
    if type(default) in _SCALAR_TYPES:
        return _FieldDefinition(annotation if is_annotated else type(default), default)
    if type(default) in (list, tuple) and all(type(item) in _SCALAR_TYPES for item in default):
        return _FieldDefinition(type(default), default)
    return None
