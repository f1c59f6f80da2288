"""The search space of a model: its own `search`, and the dimensions that all networks share."""

from ld2bench.models.base import Model
from ld2bench.settings import Config

_TRAINING_SPACE: dict[str, list | tuple] = {
    "lr": (1e-3, 5e-2),
    "optimizer": ["adamw", "adam"],
    "features": ["auto", "standard", "row_sum", "quantile"],
}
_WEIGHT_DECAY_RANGE_BY_OPTIMIZER = {"adamw": (1e-4, 1.0), "adam": (1e-6, 1e-2)}
# For a user's model. It contains the space of the built-in MLP.
_NETWORK_SPACE: dict[str, list | tuple] = {
    "hidden": [32, 64, 128, 256],
    "layers": [2, 3, 4],
    "dropout": [0.2, 0.5, 0.7],
}


def get_common_names(model_class: type[Model]) -> dict[str, str]:
    """Map a constructor parameter such as `hidden_channels` to its common setting name."""
    aliases = getattr(model_class.Config, "alias_by_common_setting", {})
    return {alias: name for name, alias in aliases.items()}


def build_search_space(model_class: type[Model], built_in: bool = False) -> dict[str, list | tuple]:
    """Return the shared space of the settings that the model has, updated with its `search`."""
    common_names = get_common_names(model_class)
    model_space = {common_names.get(name, name): item for name, item in model_class.search.items()}
    if not issubclass(model_class.Config, Config):
        return model_space
    fields = model_class.Config.model_fields
    space = {
        name: values
        for name, values in ({} if built_in else _NETWORK_SPACE).items()
        # A field of that name can have another meaning, such as a list of widths.
        if name in fields and type(fields[name].default) is type(values[0])
    }
    space["weight_decay"] = _WEIGHT_DECAY_RANGE_BY_OPTIMIZER[fields["optimizer"].default]
    return space | _TRAINING_SPACE | model_space


def describe_search_space(model_class: type[Model], built_in: bool) -> dict[str, dict[str, list]]:
    """Return `build_search_space` in the format of `InspectionResponse.search`.

    The domain of `weight_decay` names the optimizer that its values are for, so that a search can
    convert them for the other one. A model that searches `optimizer` itself gets no conversion.
    """
    domains = {
        name: {"range" if isinstance(values, tuple) else "choices": list(values)}
        for name, values in build_search_space(model_class, built_in).items()
    }
    if issubclass(model_class.Config, Config) and "optimizer" not in model_class.search:
        optimizer = model_class.Config.model_fields["optimizer"].default
        domains["weight_decay"]["optimizer"] = [optimizer]
    return domains
