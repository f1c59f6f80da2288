"""Downloads from a server on the loopback interface."""

import hashlib
import io
import os
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
import pytest

from ld2bench.data import downloads
from ld2bench.data.loading import load
from ld2bench.errors import DatasetUnavailable

HTML_PAGE = b"<!DOCTYPE html><html><title>Google Drive - Virus scan warning</title></html>"


class Response(NamedTuple):
    status: int
    body: bytes = b""
    content_length: int | None = None


# Fault name -> function from the valid content to the faulty response.
FAULTS = {
    "HTML page": lambda content: Response(200, HTML_PAGE),
    "truncated without length": lambda content: Response(200, content[: len(content) // 2]),
    "status 404": lambda content: Response(404),
}


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        queue = self.server.queued_responses
        content = self.server.content_by_path.get(self.path, self.server.content)
        response = queue.pop(0) if queue else Response(200, content, len(content))
        if byte_range := self.headers["Range"]:
            self.server.byte_ranges.append(byte_range)
            if self.server.supports_ranges:
                remainder = content[int(byte_range.removeprefix("bytes=").rstrip("-")) :]
                response = Response(206, remainder, len(remainder))
        self.send_response(response.status)
        if response.content_length:
            self.send_header("Content-Length", str(response.content_length))
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *_):
        pass


class DatasetServer(ThreadingHTTPServer):
    """Sends `queued_responses` in order, then `content` for all further requests."""

    def __init__(self, content, description_path):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.content = content
        self.description_path = description_path
        self.queued_responses = []
        self.request_count = 0
        self.content_by_path = {}
        self.byte_ranges = []
        self.supports_ranges = True

    def publish_dataset(self, with_checksum=True, scheme="http", url_paths=("/ring.npz",)):
        """Write the description that refers to this server, and start serving."""
        urls = [f"{scheme}://127.0.0.1:{self.server_port}{path}" for path in url_paths]
        self.url = urls[0]
        description = (
            'reader = "arrays"\nsize = {nodes = 12, edges = 12, features = 3, classes = 2}\n'
            f'[files.graph]\npath = "ring.npz"\nurl = {urls}\naliases = ["linkx/other.npz"]\n'
        )
        if with_checksum:
            description += f'sha256 = "{hashlib.sha256(self.content).hexdigest()}"'
        self.description_path.write_text(description)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


@pytest.fixture
def server(ring_arrays, catalog_directory, monkeypatch):
    buffer = io.BytesIO()
    np.savez(buffer, **ring_arrays)
    monkeypatch.setenv("LD2BENCH_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "RETRY_COUNT", 0)
    with DatasetServer(buffer.getvalue(), catalog_directory / "ring.toml") as server:
        yield server
        server.shutdown()


def list_cached_files(cache_directory):
    paths = [*cache_directory.glob("downloads/**/*"), *cache_directory.glob("prepared/**/*")]
    return [path for path in paths if path.is_file()]


@pytest.mark.parametrize("with_checksum", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_fetch_recovers_from_invalid_download(
    server, run_cli_in_process, tmp_path, fault, with_checksum
):
    server.publish_dataset(with_checksum)
    server.queued_responses.append(FAULTS[fault](server.content))
    result = run_cli_in_process("data", "fetch", "ring")
    assert result.returncode == 1
    assert server.url in result.stderr
    assert str(tmp_path / "data" / "ring" / "ring.npz") in result.stderr
    assert list_cached_files(tmp_path / "cache") == []

    assert run_cli_in_process("data", "fetch", "ring").returncode == 0
    assert run_cli_in_process("data", "stats", "ring", "--offline").returncode == 0
    assert server.request_count == 2


def test_download_retries_after_transient_error(server, monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_COUNT", 1)
    server.publish_dataset()
    server.queued_responses.append(Response(503))
    assert load("ring").info.nodes == 12
    assert server.request_count == 2


def test_concurrent_loads_download_once(server):
    server.publish_dataset()
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(load, ["ring", "ring"])
    assert first.directory == second.directory
    assert server.request_count == 1


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl to create a certificate")
def test_fetch_rejects_untrusted_certificate(server, run_cli_in_process, tmp_path):
    key_path, certificate_path = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    command += ["-keyout", key_path, "-out", certificate_path]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.publish_dataset(with_checksum=False, scheme="https")
    result = run_cli_in_process("data", "fetch", "ring")
    assert (result.returncode, server.request_count) == (1, 0)
    assert "certificate verify failed" in result.stderr


def test_offline_error_lists_url_path_and_fetch_command(server, run_cli_in_process, tmp_path):
    server.publish_dataset()
    result = run_cli_in_process("data", "fetch", "ring", "--offline")
    assert (result.returncode, server.request_count) == (1, 0)
    assert server.url in result.stderr
    assert str(tmp_path / "data/ring/ring.npz") in result.stderr
    assert "ld2bench data fetch ring" in result.stderr


def test_offline_fetch_uses_data_directory(server, run_cli_in_process, write_files):
    server.publish_dataset()
    write_files({"ring.npz": server.content}, "data/ring")
    assert run_cli_in_process("data", "fetch", "ring", "--offline").returncode == 0


def test_fetch_rejects_invalid_user_file_without_deleting_it(
    server, run_cli_in_process, write_files
):
    server.publish_dataset()
    directory = write_files({"ring.npz": server.content + b"\0"}, "data/ring")
    result = run_cli_in_process("data", "fetch", "ring")
    assert result.returncode == 1
    assert "SHA-256" in result.stderr
    assert (directory / "ring.npz").exists()


def test_fetch_uses_protocol_of_suite(server, run_cli_in_process, write_files):
    server.publish_dataset()
    suite_path = (
        write_files({"suite.toml": 'datasets = ["ring"]\nprotocol = "paper"'}) / "suite.toml"
    )
    result = run_cli_in_process("data", "fetch", "--suite", suite_path)
    assert result.stdout == f"ring\t{load('ring', protocol='paper').directory}\n"


def list_downloads(tmp_path):
    return [path.name for path in (tmp_path / "cache/downloads").rglob("*") if path.is_file()]


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_cut_download_resumes_in_next_command(server, tmp_path, supports_ranges):
    server.publish_dataset()
    server.supports_ranges = supports_ranges
    server.queued_responses.append(Response(200, server.content[:500], len(server.content)))
    with pytest.raises(DatasetUnavailable):
        load("ring")
    assert load("ring").info.nodes == 12
    assert server.byte_ranges == ["bytes=500-"]
    assert list_downloads(tmp_path) == ["ring.npz"]


def test_cut_download_restarts_when_file_changed(server, tmp_path):
    server.publish_dataset()
    server.queued_responses.append(Response(200, b"old version", 2 * len(server.content)))
    with pytest.raises(DatasetUnavailable):
        load("ring")
    assert load("ring").info.nodes == 12
    assert (server.byte_ranges, list_downloads(tmp_path)) == ([], ["ring.npz"])


@pytest.mark.parametrize("fault", FAULTS)
def test_next_url_replaces_invalid_first_url(server, tmp_path, fault):
    server.publish_dataset(with_checksum=False, url_paths=["/first", "/second"])
    server.queued_responses.append(FAULTS[fault](server.content))
    assert load("ring").info.nodes == 12
    assert (server.request_count, list_downloads(tmp_path)) == (2, ["ring.npz"])


def test_next_url_replaces_file_with_other_counts(server, ring_arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **ring_arrays | {"node_features": np.ones((12, 4))})
    server.content_by_path["/first"] = buffer.getvalue()
    server.publish_dataset(with_checksum=False, url_paths=["/first", "/second"])
    assert (load("ring").info.features, server.request_count) == (3, 2)


def build_archive(content):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr("nested/member.npz", content)
    return buffer.getvalue()


def test_url_fragment_extracts_archive_member(server, tmp_path):
    server.content_by_path["/all.zip"] = build_archive(server.content)
    server.publish_dataset(url_paths=["/all.zip#member.npz"])
    assert load("ring").info.nodes == 12
    assert list_downloads(tmp_path) == ["ring.npz"]


def test_archive_in_data_directory_is_used_offline(server, write_files, monkeypatch):
    directory = write_files({"all.zip": build_archive(server.content)}, "data/ring")
    server.publish_dataset(url_paths=["/all.zip#member.npz"])
    monkeypatch.setenv("LD2BENCH_OFFLINE", "1")
    assert load("ring").info.nodes == 12
    assert [path.name for path in directory.iterdir()] == ["all.zip"]


def test_alias_in_data_directory_is_used(server, write_files):
    server.publish_dataset()
    write_files({"other.npz": server.content}, "data/linkx")
    assert (load("ring").info.nodes, server.request_count) == (12, 0)


def test_download_respects_umask(server, tmp_path):
    server.publish_dataset()
    previous_umask = os.umask(0o002)
    try:
        load("ring")
    finally:
        os.umask(previous_umask)
    assert (tmp_path / "cache/downloads/ring/ring.npz").stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("error", [MemoryError(), OSError(12, "Cannot allocate memory")])
def test_memory_error_keeps_downloads(server, tmp_path, monkeypatch, error):
    def raise_error(*_):
        raise error

    server.publish_dataset(with_checksum=False)
    monkeypatch.setattr("ld2bench.data.readers.arrays.read", raise_error)
    with pytest.raises(DatasetUnavailable, match="lacks the memory"):
        load("ring")
    assert list_downloads(tmp_path) == ["ring.npz"]
