import logging
import sys

import pytest

from ld2bench.runner.console import log_to_stderr

logger = logging.getLogger("ld2bench.example")


@pytest.fixture
def set_root_handlers(monkeypatch):
    return lambda *handlers: monkeypatch.setattr(logging.root, "handlers", list(handlers))


def test_message_is_printed_verbatim_by_default(set_root_handlers, capsys):
    set_root_handlers()
    message = "[bold]:smile: https://example.org/" + "x" * 300
    with log_to_stderr():
        logger.info(message)
    assert capsys.readouterr() == ("", f"{message}\n")


def test_message_is_printed_once_in_nested_contexts(capsys):
    with log_to_stderr():
        with log_to_stderr():
            logger.info("inner")
        logger.info("outer")
    assert capsys.readouterr().err == "inner\nouter\n"


def test_message_is_printed_once_with_user_stderr_handler(set_root_handlers, capsys):
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("user: %(message)s"))
    set_root_handlers(handler)
    with log_to_stderr():
        logger.info("message")
    assert capsys.readouterr().err == "user: message\n"


def test_message_reaches_stderr_and_user_log_file(set_root_handlers, capsys, tmp_path):
    handler = logging.FileHandler(tmp_path / "log")
    set_root_handlers(handler)
    with log_to_stderr():
        logger.info("message")
    handler.close()
    assert capsys.readouterr().err == (tmp_path / "log").read_text() == "message\n"


def test_user_log_level_takes_precedence(caplog, capsys):
    with caplog.at_level(logging.WARNING, "ld2bench"), log_to_stderr():
        logger.info("info")
        logger.warning("warning")
    assert capsys.readouterr().err == "warning\n"


def test_logger_is_restored_on_exit():
    with log_to_stderr():
        pass
    package_logger = logging.getLogger("ld2bench")
    assert (package_logger.level, package_logger.handlers) == (logging.NOTSET, [])
