"""Dataclass fields that are converted when they are first read."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any


class ConvertedField:
    """A required field. Reading it replaces its value with `convert(instance, value)`.

    `convert` must be idempotent. `vars(instance)` holds the value without converting it.
    """

    def __init__(self, convert: Callable[[Any, Any], Any]) -> None:
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self._name)  # tells `dataclass` that there is no default
        self.__set__(instance, self._convert(instance, vars(instance)[self._name]))
        return vars(instance)[self._name]

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


def define_converted_field(convert: Callable[[Any, Any], Any]) -> Any:
    """Return a `ConvertedField` as `Any`, so that the field's annotation is the type it reads."""
    return ConvertedField(convert)


def replace_fields[T](instance: T, /, **changes: Any) -> T:
    """Call `dataclasses.replace` with the stored values of the fields, which converts none."""
    value: Any = instance
    stored = {field.name: vars(value)[field.name] for field in fields(value) if field.init}
    return replace(value, **stored | changes)
