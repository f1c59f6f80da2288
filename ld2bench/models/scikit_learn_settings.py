"""Map the parameters of a scikit-learn estimator to settings and to a search space."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import create_model, model_validator
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ld2bench.models.module_settings import RESERVED_TABLE_KEYS
from ld2bench.settings import BaseConfig, ClassWeight

# By the last component of a parameter's name. A range applies only to a default of its type.
_SEARCH_SPACE: dict[str, list | tuple] = {
    "C": (1e-3, 1e3),
    "alpha": (1e-5, 1e3),
    "learning_rate": (1e-2, 0.5),
    "max_depth": [3, 6, 12, 24],
    "max_leaf_nodes": (8, 256),
    "min_samples_leaf": (1, 100),
    "n_neighbors": (3, 100),
    "num_leaves": (8, 256),
    "var_smoothing": (1e-11, 1e-1),
}


class EstimatorConfig(BaseConfig):
    """The base of a generated config, which has one more field for each parameter.

    Attributes:
        template: The user's estimator, which is never fitted.
        parameter_by_setting: The name in `template.get_params()` of each generated field.
    """

    template: ClassVar[Any] = None
    parameter_by_setting: ClassVar[dict[str, str]] = {}

    class_weight: ClassWeight = "none"

    def build_estimator(self) -> Any:
        """Return an unfitted copy of `template` with the values of these settings."""
        estimator = clone(self.template)
        defaults = estimator.get_params()
        for setting, name in self.parameter_by_setting.items():
            value = getattr(self, setting)
            if repr(value) != repr(_convert_to_setting(defaults[name])):  # 1 and 1.0 can differ
                is_tuple = isinstance(defaults[name], tuple) and isinstance(value, list)
                estimator.set_params(**{name: tuple(value) if is_tuple else value})
        return estimator

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        """Report before the first trial what scikit-learn would report in `fit`."""
        if self.template is None:
            return self
        estimator = self.build_estimator()
        for component in [estimator, *estimator.get_params().values()]:
            if hasattr(component, "_parameter_constraints") and not isinstance(component, type):
                component._validate_params()
        if self.class_weight != "none" and find_weight_parameter(estimator) is None:
            raise ValueError(
                f"class_weight must be none, because {type(estimator).__name__}.fit takes no "
                f"sample_weight; got {self.class_weight}"
            )
        return self


def build_config_class(template: Any) -> type[EstimatorConfig]:
    """Return a config class with a field for each parameter whose value JSON can hold."""
    reserved_names = {*dir(EstimatorConfig), *EstimatorConfig.model_fields, *RESERVED_TABLE_KEYS}
    fields: dict[str, Any] = {}
    parameter_by_setting = {}
    for name, value in template.get_params().items():
        default = _convert_to_setting(value)
        if _is_json_value(default) and get_leaf_name(name) != "n_jobs":
            is_reserved = name in reserved_names or name.startswith(("_", "model_"))
            setting = f"module_{name}" if is_reserved else name
            fields[setting], parameter_by_setting[setting] = (Any, default), name
    config_class = create_model("Config", __base__=EstimatorConfig, **fields)
    config_class.template, config_class.parameter_by_setting = template, parameter_by_setting
    return config_class


def build_default_search(config_class: type[EstimatorConfig]) -> dict[str, list | tuple]:
    """Return the space of the common regularization and capacity parameters of `config_class`."""
    space = {}
    for setting, name in config_class.parameter_by_setting.items():
        values = _SEARCH_SPACE.get(get_leaf_name(name), ())
        default = config_class.model_fields[setting].default
        if isinstance(values, list) or (values and type(default) in (int, type(values[0]))):
            space[setting] = values
    return space


def get_leaf_name(parameter_name: str) -> str:
    """Return the name without the steps that lead to it, as `C` for `svc__C`."""
    return parameter_name.rpartition("__")[2]


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword of `estimator.fit` that takes sample weights, if there is one."""
    if isinstance(estimator, Pipeline):
        step_name, last_step = estimator.steps[-1]
        keyword = find_weight_parameter(last_step)
        return keyword and f"{step_name}__{keyword}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _convert_to_setting(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert_to_setting(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _is_json_value(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_json_value, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
