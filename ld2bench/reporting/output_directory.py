"""Incremental writing of generated files to a directory that may also contain user files."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from ld2bench.errors import InputError
from ld2bench.utils.files import remove_stale_temporary_files, write_atomically, write_text

logger = logging.getLogger(__name__)

MANIFEST_NAME = ".files"  # the digest and path of every generated file
STAMP_NAME = ".stamp"  # a checksum of the generated files and of their inputs
LOCK_NAME = ".lock"

Manifest = dict[str, set[str]]  # the digests of the generated contents, by relative path


def update_output_directory(
    directory: Path,
    input_digest: str,
    render_files: Callable[[], Mapping[str, bytes]],
    retained_prefixes: tuple[str, ...] = (),
) -> None:
    """Write the files of `render_files` to `directory`, unless they are up to date.

    A generated file that has been edited is neither replaced nor removed.

    Args:
        directory: The output directory, which is created if necessary.
        input_digest: A digest of everything that `render_files` depends on.
        render_files: Returns the content of every file by relative path. It is called only if
            `input_digest` or a generated file has changed since the last update.
        retained_prefixes: Prefixes of the generated paths that are kept although `render_files`
            does not return them.
    """
    if _is_up_to_date(directory, input_digest):
        return
    from filelock import FileLock  # noqa: PLC0415  # slow to import, and unused if up to date

    if directory.exists() and not directory.is_dir():
        raise InputError(f"The report's output path must be a directory; {directory} is a file.")
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_NAME):
        if not _is_up_to_date(directory, input_digest):
            remove_stale_temporary_files(directory)
            _replace_files(directory, render_files(), retained_prefixes)
            write_text(directory / STAMP_NAME, _compute_stamp(directory, input_digest))


def _compute_file_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read_manifest(directory: Path) -> Manifest:
    manifest_path = directory / MANIFEST_NAME
    if not manifest_path.exists():
        return {}
    manifest = defaultdict(set)
    root = directory.resolve()
    for line in manifest_path.read_text("utf-8", "replace").splitlines():
        match = re.fullmatch(r"([0-9a-f]{16}) (.+)", line)
        digest, name = match.groups() if match else (None, line)
        path = directory / name
        # The manifest is untrusted input: ignore entries that resolve outside the directory.
        if root not in path.resolve().parents:
            continue
        if digest is None and path.is_file():
            # Release 0.1.0 listed only paths, and wrote the manifest after the files.
            is_edited = path.stat().st_mtime > manifest_path.stat().st_mtime
            digest = _compute_file_digest(b"" if is_edited else path.read_bytes())
        if digest:
            manifest[name].add(digest)
    return dict(manifest)


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    lines = (f"{digest} {name}\n" for name in sorted(manifest) for digest in sorted(manifest[name]))
    write_text(directory / MANIFEST_NAME, "".join(lines))


def _compute_stamp(directory: Path, input_digest: str) -> str:
    checksum = hashlib.sha256(input_digest.encode())
    for name in _read_manifest(directory):
        checksum.update(name.encode() + (directory / name).read_bytes())
    return checksum.hexdigest() + "\n"


def _is_up_to_date(directory: Path, input_digest: str) -> bool:
    try:
        stamp = (directory / STAMP_NAME).read_bytes()
        return stamp == _compute_stamp(directory, input_digest).encode()
    except OSError:
        return False


def _replace_files(
    directory: Path, files: Mapping[str, bytes], retained_prefixes: tuple[str, ...]
) -> None:
    previous = _read_manifest(directory)
    stored_digests = {
        name: _compute_file_digest((directory / name).read_bytes())
        for name in previous.keys() | files.keys()
        if (directory / name).is_file()
    }
    edited_names = {
        name
        for name in previous.keys() & stored_digests.keys()
        if stored_digests[name] not in previous[name]
    }
    manifest = {
        name: previous[name]
        for name in previous.keys() & stored_digests.keys()
        if name in edited_names or name.startswith(retained_prefixes)
    }
    changed_files = {}
    for name, content in files.items():
        digest = _compute_file_digest(content)
        target = name
        while target in edited_names and digest not in {stored_digests[target], *previous[target]}:
            path = PurePosixPath(target)
            target = str(path.with_suffix(f".new{path.suffix}"))
        if target != name:
            logger.warning(
                "%s was edited, so it is kept and is out of date. The new version is %s.",
                directory / name,
                directory / target,
            )
        if stored_digests.get(target) != digest:
            if target in edited_names:
                continue  # the edit is based on the current content
            if target not in previous and (directory / target).exists():
                raise InputError(
                    f"The report would replace {directory / target}, which ld2bench did not write. "
                    "Move that file, or choose another directory."
                )
            changed_files[target] = content
        manifest[target] = {digest}

    # List the new contents before writing them, so that an interruption looks like no edit.
    _write_manifest(
        directory,
        {
            name: previous.get(name, set()) | manifest.get(name, set())
            for name in previous | manifest
        },
    )
    for name, content in changed_files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    for name in previous.keys() - manifest.keys():
        (directory / name).unlink(missing_ok=True)
    _write_manifest(directory, manifest)
