"""Errors that are shown to users as one message, with no traceback."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError


class InputError(ValueError):
    """Invalid usage or input. The command line exits with status 2."""


class DatasetUnavailable(RuntimeError):
    """The files of a catalog dataset are missing. The message gives their URLs and paths."""


def make_unknown_name_error(noun: str, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, with the closest matches."""
    valid_names = sorted(choices)
    matches = get_close_matches(name.lower(), valid_names, n=3, cutoff=0.6)
    hint = f" Did you mean {' or '.join(matches)}?" if matches else ""
    return InputError(f"Unknown {noun} {name!r}.{hint} Valid choices: {', '.join(valid_names)}.")


def format_validation_error(
    error: "ValidationError", field_names: Iterable[str], noun: str = "setting"
) -> str:
    """Format `error` as one sentence for each invalid field."""
    sentences: dict[str, str] = {}
    for detail in error.errors():
        name = str(detail["loc"][0]) if detail["loc"] else ""
        reason = detail["msg"].removeprefix("Value error, ").rstrip(".")
        if detail["type"] == "extra_forbidden":
            sentence = str(make_unknown_name_error(noun, name, field_names))
        elif detail["type"] == "missing":
            sentence = f"The {noun} {name} needs a value."
        else:
            sentence = f"{name} = {detail['input']!r}: {reason}." if name else f"{reason}."
        sentences.setdefault(name, sentence)
    return " ".join(sentences.values())


def validate_model[T: "BaseModel"](
    model_class: type[T], values: Mapping[str, Any], context: str = "", noun: str = "setting"
) -> T:
    """Build a pydantic model from user input, or raise InputError prefixed with `context`."""
    from pydantic import ValidationError  # noqa: PLC0415  # slow to import for --help

    try:
        return model_class(**values)
    except ValidationError as error:
        message = format_validation_error(error, model_class.model_fields, noun)
        raise InputError(f"{context}: {message}" if context else message) from None
