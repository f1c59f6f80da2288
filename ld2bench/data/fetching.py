"""Locate a dataset's source files, and obtain the missing ones from their URLs."""

import errno
import logging
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import urldefrag, urlsplit
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from filelock import FileLock

from ld2bench.data.cache import DatasetWriter, load_or_build_dataset
from ld2bench.data.dataset import Dataset, Manifest
from ld2bench.data.description import DatasetDescription
from ld2bench.data.source_files import find_file_error
from ld2bench.errors import DatasetUnavailable, InputError
from ld2bench.system.out_of_memory import is_out_of_memory
from ld2bench.utils.files import write_atomically
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.paths import get_cache_directory, get_data_directory, is_offline

logger = logging.getLogger(__name__)


_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE)

# Reads the files, given by file role, and writes the prepared dataset.
PrepareFiles = Callable[[dict[str, Path], DatasetWriter], Manifest]


def load_from_files(description: DatasetDescription, prepare_files: PrepareFiles) -> Dataset:
    """Obtain the files of `description`, and return their prepared dataset.

    If `prepare_files` raises InputError, the downloads that may be invalid are deleted and
    obtained from their next URL. A file that the user provided is never deleted.
    """
    locator = _FileLocator(description)
    while True:
        paths = locator.obtain_files()
        try:
            return _load_or_prepare(description, paths, prepare_files)
        except (InputError, MemoryError) as error:
            if _is_resource_error(error):
                raise DatasetUnavailable(
                    f"{description.name} is unavailable: this host lacks the memory or the disk "
                    f"space to prepare it ({error}). Its files are kept."
                ) from None
            locator.reject_downloads(paths, str(error))


def _load_or_prepare(
    description: DatasetDescription, paths: dict[str, Path], prepare_files: PrepareFiles
) -> Dataset:
    def build_dataset(writer: DatasetWriter) -> Manifest:
        for file_role, path in paths.items():
            if reason := find_file_error(path, description.files[file_role]):
                raise InputError(f"{path} is invalid: {reason}.")
        return prepare_files(paths, writer)

    source_key = [description.model_dump(), sorted(map(str, paths.values()))]
    signatures = {file_role: _get_file_signature(path) for file_role, path in paths.items()}
    cache_key = [source_key, signatures]
    return load_or_build_dataset(description.name, cache_key, build_dataset, source_key)


def _get_file_signature(path: Path) -> list[object]:
    """Return a cache key that changes with the file, without reading its content."""
    stat = path.stat()
    return [str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _is_resource_error(error: BaseException | None) -> bool:
    """Return True if `error`, or one that it replaced, reports exhausted memory or disk space."""
    while error is not None:
        exhausted = isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS
        if exhausted or is_out_of_memory(error):
            return True
        error = error.__context__
    return False


class _FileLocator:
    """Tracks which URL of each file to try next."""

    def __init__(self, description: DatasetDescription) -> None:
        self.description = description
        self.url_indices: Counter[str] = Counter()  # by file role
        self.downloaded_file_roles: set[str] = set()
        self.archive_paths: set[Path] = set()

    def obtain_files(self) -> dict[str, Path]:
        paths = {file_role: self._find_file(file_role) for file_role in self.description.files}
        missing = [file_role for file_role, path in paths.items() if not path.is_file()]
        if not missing:
            return paths
        for file_role in missing:
            if not self.description.files[file_role].urls:
                raise InputError(f"{self.description.name}: there is no file {paths[file_role]}.")
        lock_name = compute_digest(sorted(str(path.parent) for path in paths.values())[-1])
        with FileLock(get_cache_directory("locks") / lock_name):
            for file_role in missing:
                if not paths[file_role].is_file():  # else another process has downloaded it
                    self._obtain_file(file_role, paths[file_role])
            while self.archive_paths:
                self.archive_paths.pop().unlink(missing_ok=True)
        return paths

    def reject_downloads(self, paths: dict[str, Path], reason: str) -> None:
        """Delete the suspect downloads. Raise unless one of them has another URL."""
        files = self.description.files
        named = [file_role for file_role, path in paths.items() if str(path) in reason] or [*paths]
        suspects = [
            file_role
            for file_role in named
            if file_role in self.downloaded_file_roles and not files[file_role].sha256
        ]
        retried = [
            file_role
            for file_role in suspects
            if self.url_indices[file_role] + 1 < len(files[file_role].urls)
        ]
        # A user's description may be what is wrong, so its last download is kept.
        is_catalog_dataset = self.description.origin == "catalogue"
        for file_role in retried or (suspects if is_catalog_dataset else []):
            paths[file_role].unlink(missing_ok=True)
            self.url_indices[file_role] += 1
        if retried:
            logger.warning("%s: trying the next URL. %s", self.description.name, reason)
        elif is_catalog_dataset:
            raise self._make_unavailable_error(named, reason) from None
        else:
            raise InputError(reason) from None

    def _find_file(self, file_role: str) -> Path:
        """Return the path of an existing copy of the file, else its download destination."""
        file = self.description.files[file_role]
        path, download_directory = Path(file.path), get_cache_directory("downloads")
        if path.is_absolute():
            if path.is_file() or not file.urls:
                return path
            return download_directory / compute_digest([file.url, file.sha256]) / path.name
        destination = download_directory / self.description.directory_names[-1] / path
        return self._find_local_copy([file.path], file.aliases) or destination

    def _find_local_copy(self, names: list[str], aliases: list[str]) -> Path | None:
        for root in filter(None, [get_data_directory(), get_cache_directory("downloads")]):
            directories = [root / name for name in self.description.directory_names]
            candidates = [path / name for path in directories for name in names + aliases]
            for path in candidates + [root / alias for alias in aliases]:
                if path.is_file():
                    return path
        return None

    def _obtain_file(self, file_role: str, path: Path) -> None:
        file, errors = self.description.files[file_role], []
        for url in file.urls[self.url_indices[file_role] :]:
            try:
                self._fetch_url(url, path)
                reason = find_file_error(path, file)
            except (OSError, BadZipFile, ZlibError, InputError) as error:
                if _is_resource_error(error):
                    raise
                reason = str(error)
            if not reason:
                self.downloaded_file_roles.add(file_role)
                return
            path.unlink(missing_ok=True)
            errors.append(f"{url}: {reason.rstrip('.')}")
            self.url_indices[file_role] += 1
        missing = [name for name in self.description.files if not self._find_file(name).is_file()]
        reason = f"the download failed ({'; '.join(errors)})"
        if is_offline():
            reason = "its files are missing and offline mode is enabled"
        raise self._make_unavailable_error(missing, reason)

    def _fetch_url(self, url: str, path: Path) -> None:
        archive_url, member = urldefrag(url)
        if not member:
            _download_if_online(url, path)
            return
        from ld2bench.data.readers.archives import open_member  # noqa: PLC0415  # imports scipy.io

        archive_name = PurePosixPath(urlsplit(archive_url).path).name
        archive_path = self._find_local_copy([archive_name], [])
        if archive_path is None:
            archive_path = path.with_name(f"{compute_digest(archive_url)}.zip")
            self.archive_paths.add(archive_path)
            if not archive_path.is_file():
                _download_if_online(archive_url, archive_path)
        try:
            with (
                ZipFile(archive_path) as archive,
                write_atomically(path) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(open_member(archive, member), file)
        except (BadZipFile, ZlibError, InputError):
            if archive_path in self.archive_paths:
                archive_path.unlink()
            raise

    def _make_unavailable_error(self, file_roles: list[str], reason: str) -> DatasetUnavailable:
        """Return an error that lists the URLs and the expected path of each of `file_roles`."""
        description = self.description
        lines = [f"{description.name} is unavailable: {reason.rstrip('.')}."]
        for file_role in file_roles:
            file = description.files[file_role]
            path = Path(file.path)
            if not path.is_absolute():
                root = get_data_directory() or get_cache_directory("downloads")
                path = root / description.directory_names[-1] / path
            sources = [
                f"{member} from {url}" if member else url
                for url, member in map(urldefrag, file.urls)
            ]
            lines += ["  Download " + "\n    or ".join(sources), f"    and save it as {path}"]
        if description.hint:
            lines.append(f"  {description.hint}")
        source = description.name if description.origin == "catalogue" else "FILE.toml"
        lines.append(f"  Or run `ld2bench data fetch {source}` on a host with network access.")
        return DatasetUnavailable("\n".join(lines))


def _download_if_online(url: str, path: Path) -> None:
    if is_offline():
        raise OSError("offline mode is enabled")
    from ld2bench.data.downloads import download_file  # noqa: PLC0415  # requests is slow to import

    download_file(url, path)
