"""The stderr console that log messages and the progress bar share."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@cache
def get_console() -> "Console":
    from rich.console import Console  # noqa: PLC0415  # too slow for --help

    return Console(stderr=True, highlight=False, force_jupyter=False)


class _ConsoleHandler(logging.Handler):
    """Print messages above the progress bar.

    RichHandler would wrap and pad them to the console width, which splits URLs and paths.
    """

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # stderr on a full disk must not abort the run
            get_console().print(self.format(record), markup=False, emoji=False, soft_wrap=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Show the package's messages, from level INFO, for the duration of the context.

    A level that is set on the "ld2bench" logger takes precedence. So does a handler that already
    displays its messages, so that no message appears twice and contexts can be nested.
    """
    logger = logging.getLogger("ld2bench")
    with ExitStack() as stack:
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)
            stack.callback(logger.setLevel, logging.NOTSET)
        if not any(map(_displays_messages, _iter_handlers(logger))):
            handler = _ConsoleHandler()
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield


def _iter_handlers(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from logger.handlers
    if logger.propagate and logger.parent:
        yield from _iter_handlers(logger.parent)


def _displays_messages(handler: logging.Handler) -> bool:
    """Return False if `handler` discards messages, or writes them to a file or a buffer."""
    if isinstance(handler, logging.StreamHandler):
        return handler.stream in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return not isinstance(handler, logging.NullHandler)
