"""Preservation of edited and retained files in a generated directory."""

import os

from helpers.records import make_record

from ld2bench.reporting.output_directory import update_output_directory
from ld2bench.reporting.report import write_report


def update_files(directory, files):
    update_output_directory(directory, repr(files), lambda: files)
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_edited_file_is_kept_beside_new_content(tmp_path, caplog):
    update_files(tmp_path, {"a.tex": b"1"})
    (tmp_path / "a.tex").write_bytes(b"edit")
    assert update_files(tmp_path, {"a.tex": b"1"}) == {"a.tex": b"edit"}
    for content in (b"2", b"3"):
        assert update_files(tmp_path, {"a.tex": content}) == {
            "a.tex": b"edit",
            "a.new.tex": content,
        }
    assert "a.new.tex" in caplog.text


def test_edited_file_is_kept_when_no_longer_generated(tmp_path):
    update_files(tmp_path, {"a.tex": b"1", "b.tex": b"1"})
    (tmp_path / "a.tex").write_bytes(b"edit")
    assert update_files(tmp_path, {}) == {"a.tex": b"edit"}
    assert update_files(tmp_path, {"a.tex": b"1"}) == {"a.tex": b"edit"}


def test_edited_new_file_is_kept(tmp_path):
    for name, content in (("a.tex", b"1"), ("a.new.tex", b"2")):
        update_files(tmp_path, {"a.tex": content})
        (tmp_path / name).write_bytes(b"edit")
    files = update_files(tmp_path, {"a.tex": b"3"})
    assert files == {"a.tex": b"edit", "a.new.tex": b"edit", "a.new.new.tex": b"3"}


def test_deleted_edit_is_regenerated(tmp_path):
    update_files(tmp_path, {"a.tex": b"1"})
    (tmp_path / "a.tex").write_bytes(b"edit")
    update_files(tmp_path, {"a.tex": b"2"})
    (tmp_path / "a.tex").unlink()
    assert update_files(tmp_path, {"a.tex": b"2"}) == {"a.tex": b"2"}


def test_manifest_without_digests_detects_edits_by_time(tmp_path):
    for name, content, seconds in (("a", "1", 1), (".files", "a\nb\n", 2), ("b", "edit", 3)):
        (tmp_path / name).write_text(content)
        os.utime(tmp_path / name, (seconds, seconds))
    assert update_files(tmp_path, {"a": b"2", "b": b"2"}) == {
        "a": b"2",
        "b": b"edit",
        "b.new": b"2",
    }


def test_report_without_plots_keeps_plots(tmp_path):
    files = {"plots/old.png": b"png", "tables/old.csv": b"csv"}
    update_output_directory(tmp_path, "", lambda: files)
    write_report([make_record()], tmp_path, plots=False)
    assert [path.name for path in tmp_path.glob("*/old.*")] == ["old.png"]
