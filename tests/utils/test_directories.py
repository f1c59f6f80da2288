"""Atomic replacement of a directory."""

from pathlib import Path

import pytest

from ld2bench.utils.directories import write_directory_atomically


def test_interrupt_between_renames_restores_previous_directory(tmp_path, monkeypatch):
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "weights").write_text("previous")
    rename_path = Path.rename

    def rename_and_interrupt(source, target):
        rename_path(source, target)
        if source == directory:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_and_interrupt)
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(directory) as new_directory:
        (new_directory / "weights").write_text("new")
    assert (directory / "weights").read_text() == "previous"
    assert list(tmp_path.iterdir()) == [directory]
