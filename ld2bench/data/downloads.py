"""Resumable HTTP downloads."""

import glob
from pathlib import Path

import requests
from rich.console import Console
from rich.progress import DownloadColumn, Progress
from urllib3.exceptions import HTTPError

from ld2bench.utils.hashing import compute_digest

RETRY_COUNT = 2
_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 20


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, or raise OSError.

    An interrupted transfer leaves a `.partial` file, from which the next attempt continues.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for remaining_count in range(RETRY_COUNT, -1, -1):
        try:
            _continue_download(url, path)
            return
        except (requests.RequestException, HTTPError) as error:
            if not remaining_count:
                raise OSError(str(error)) from None


def _send_request(url: str, headers: dict[str, str]) -> requests.Response:
    # Byte ranges refer to the encoded content, so the transfer must not be compressed.
    headers = headers | {"Accept-Encoding": "identity"}
    response = requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S)
    response.raise_for_status()
    return response


def _continue_download(url: str, path: Path) -> None:
    response = _send_request(url, {})
    size = int(response.headers.get("Content-Length", 0))
    # The name covers the file's version, so a changed file is never appended to an old prefix.
    version = [url, size, response.headers.get("ETag"), response.headers.get("Last-Modified")]
    partial_path = path.with_name(f"{path.name}.{compute_digest(version)}.partial")
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    if 0 < offset < size:
        response.close()
        response = _send_request(url, {"Range": f"bytes={offset}-"})
    if response.status_code != requests.codes.partial_content:
        offset = 0

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), DownloadColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with response, progress, partial_path.open("ab" if offset else "wb") as file:
        task = progress.add_task("Downloading", total=size or None, completed=offset)
        # Unlike `iter_content`, this returns the bytes that arrived before a cut.
        while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True):
            file.write(chunk)
            progress.advance(task, len(chunk))
    partial_path.replace(path)
    for stale_path in path.parent.glob(f"{glob.escape(path.name)}.*.partial"):
        stale_path.unlink()
