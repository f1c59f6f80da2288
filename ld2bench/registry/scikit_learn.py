"""Recognize and name scikit-learn estimators, without importing scikit-learn."""

from typing import Any

MODEL_ATTRIBUTE_NAMES = ("label", "search", "unsupported")  # a user may set these on an estimator


def is_scikit_learn_estimator(value: Any) -> bool:
    """Return True for a class or an instance with the interface of a scikit-learn predictor."""
    value_class = value if isinstance(value, type) else type(value)
    return all(
        hasattr(value_class, name) for name in ("get_params", "set_params", "fit", "predict")
    )


def get_estimator_name(estimator: Any) -> str:
    """Return the class name of an instance. That of a pipeline starts with its last step's."""
    if isinstance(steps := getattr(estimator, "steps", None), list) and steps:
        return f"{type(steps[-1][1]).__name__}Pipeline"
    return type(estimator).__name__


def copy_unfitted(estimator: Any) -> Any:
    """Return a copy of an instance with its parameters and model attributes, and nothing fitted."""
    from sklearn.base import clone  # noqa: PLC0415  # optional

    copy = clone(estimator)
    for name in vars(estimator).keys() & MODEL_ATTRIBUTE_NAMES:
        setattr(copy, name, getattr(estimator, name))
    return copy
