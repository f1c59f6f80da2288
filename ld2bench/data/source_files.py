"""The [files] entries of a description, and the verification of a file against its entry."""

import hashlib
from pathlib import Path

from pydantic import Field

from ld2bench.records import FrozenModel
from ld2bench.utils.iterables import ensure_list


class SourceFile(FrozenModel):
    """One entry of the [files] table."""

    path: str  # relative to the description; in the catalog, the original file name
    # Tried in order. A fragment names a member of the zip archive at that URL.
    url: str | list[str] | None = None
    sha256: str | None = None
    aliases: list[str] = Field(default=[])  # other paths of the file, relative to LD2BENCH_DATA

    @property
    def urls(self) -> list[str]:
        return ensure_list(self.url) if self.url else []


def find_file_error(path: Path, file: SourceFile) -> str | None:
    """Return the reason if `path` is an HTML page or does not match `file.sha256`, else None."""
    with path.open("rb") as stream:
        if stream.read(512).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            return "it is an HTML page"
        if file.sha256:
            stream.seek(0)
            checksum = hashlib.file_digest(stream, "sha256").hexdigest()
            if checksum != file.sha256.lower():
                return f"its SHA-256 must be {file.sha256}; got {checksum}"
    return None
