import errno
import os

import psutil
import pytest

from ld2bench.errors import InputError
from ld2bench.utils.files import (
    get_temporary_path,
    read_toml,
    remove_stale_temporary_files,
    write_atomically,
    write_text,
)


def test_read_toml_accepts_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_bytes('name = "é"\r\n'.encode("utf-8-sig"))
    assert read_toml(tmp_path / "a.toml") == {"name": "é"}


@pytest.mark.parametrize("content", [b"name =", b"\xff\xfe"])
def test_read_toml_error_names_file(tmp_path, content):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=r"Cannot read .*a\.toml"):
        read_toml(tmp_path / "a.toml")


def test_write_text_creates_parent_directory(tmp_path):
    write_text(tmp_path / "new" / "a.txt", "é\n")
    assert (tmp_path / "new" / "a.txt").read_bytes() == "é\n".encode()


def test_failed_write_preserves_existing_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("original")
    with pytest.raises(OSError, match=r"a\.txt"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "original"


@pytest.mark.parametrize("is_running", [True, False])
def test_cleanup_removes_temporary_paths_of_dead_processes_only(tmp_path, monkeypatch, is_running):
    file_path, directory = get_temporary_path(tmp_path, "a"), get_temporary_path(tmp_path, "b")
    file_path.touch()
    (directory / "nested").mkdir(parents=True)
    (tmp_path / "user.part").touch()
    monkeypatch.setattr(psutil, "pid_exists", lambda _: is_running)
    remove_stale_temporary_files(tmp_path)
    assert file_path.exists() == directory.exists() == is_running
    assert (tmp_path / "user.part").exists()


def test_cleanup_removes_temporary_files_of_other_hosts_by_age(tmp_path, monkeypatch):
    recent_path, expired_path = tmp_path / ".00000000-1-a.part", tmp_path / ".00000000-1-b.part"
    recent_path.touch()
    expired_path.touch()
    os.utime(expired_path, (0, 0))
    monkeypatch.setattr(psutil, "pid_exists", lambda _: False)
    remove_stale_temporary_files(tmp_path)
    assert list(tmp_path.iterdir()) == [recent_path]
