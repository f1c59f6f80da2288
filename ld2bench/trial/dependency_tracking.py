"""Record the modules and files that a trial process loads, so that an edit invalidates its result.

Python's audit events report every file that is opened or imported. Installed libraries are left
out: the record's environment has their versions.
"""

import ast
import json
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from ld2bench.registry.dependencies import (
    FileSignature,
    compute_file_digest,
    get_file_signature,
    get_model_directory,
    make_dependency_key,
)
from ld2bench.registry.source import ModelSource
from ld2bench.utils.paths import get_cache_directory

# Not resolved, so that it is a prefix of each module's `__file__`.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The files of this package that cannot change a score.
_UNTRACKED_PACKAGE_FILES = re.compile(
    r"(__init__|api|errors)\.py"
    r"|(cli|executors|ipc|profiling|records|registry|reporting|runner|saving|studies|system)/"
    r"|data/(?!dataset\.py|splits\.py)"  # the dataset's digest covers the readers
    r"|utils/(?!hashing\.py)"
    r"|trial/(debugging|dependency_tracking|fork_server|handlers|memory_estimation)"
    r"|trial/(model_saving|outputs|prediction)"
)
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc", "/usr/lib", "/usr/share")
_GENERATED_PATH = re.compile(r"__pycache__|\.(egg|dist)-info\b|\.triton\b|torchinductor_|\.nb[ci]$")
# Libraries open these in native code, which raises no audit event.
_NATIVE_FILE_NAME = re.compile(
    r".{1,1000}\.(arrow|bin|dgl|feather|h5|hdf5|onnx|parquet|safetensors)"
)
_CHANGED_DIGEST = "changed"  # equals no file's digest, so the next command runs the trial again


@cache
def compute_package_file_digests() -> dict[str, tuple[str, str]]:
    """Return the key and digest of each tracked file of this package, by path.

    The fork server calls this before its imports, so the digests are those of the loaded code.
    """
    digests = {}
    for path in _PACKAGE_DIRECTORY.rglob("*.py"):
        if not _UNTRACKED_PACKAGE_FILES.match(path.relative_to(_PACKAGE_DIRECTORY).as_posix()):
            key = make_dependency_key("ld2bench", _PACKAGE_DIRECTORY, path)
            digests[str(path)] = key, compute_file_digest(path)
    return digests


@cache
def _get_library_prefixes() -> tuple[str, ...]:
    directories = [sysconfig.get_path("stdlib"), Path(sys.prefix, "lib"), _PACKAGE_DIRECTORY]
    return tuple(f"{directory}{os.sep}" for directory in (*directories, *_SYSTEM_DIRECTORIES))


@cache
def _find_locally_installed_files() -> frozenset[str]:
    """Return the files that were installed from a directory or a repository, as by `pip install .`.

    Their content can change while their version number does not.
    """
    paths: set[str] = set()
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_local = "dir_info" in origin or "vcs_info" in origin
        if is_local and (distribution.read_text("INSTALLER") or "").strip() != "conda":
            paths.update(str(file.locate()) for file in distribution.files or ())
    return frozenset(path for path in paths if not path.startswith(f"{_PACKAGE_DIRECTORY}{os.sep}"))


def _is_installed(path: str) -> bool:
    return bool(re.search(r"[/\\](site|dist)-packages[/\\]", path))


def is_user_file(path: str) -> bool:
    """Return False for a file of Python, an installed library, ld2bench or the system."""
    if _is_installed(path):
        return path in _find_locally_installed_files()
    return not path.startswith(_get_library_prefixes())


def iter_module_files() -> Iterator[tuple[str, str]]:
    """Yield the name and the file of every loaded module."""
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            yield name, file


def _make_absolute(path: str) -> str:
    # Symbolic links are kept where possible, since their targets may be replaced.
    return os.path.realpath(path) if ".." in path else str(Path(path).absolute())


def _list_cache_directories(model: ModelSource) -> list[str | Path | None]:
    """Return the directories of derived files. They never include the user's project."""
    directories: list[str | Path | None] = [os.environ.get("TRITON_CACHE_DIR")]
    if not get_model_directory(model).is_relative_to(get_cache_directory()):
        return [*directories, get_cache_directory()]
    names = ("embeddings", "prepared", "tmp", f"models/{model.digest}")
    return [*directories, *(get_cache_directory() / name for name in names)]


class DependencyTracker:
    """Collects the dependencies of `model`. Its audit hook stays for the life of the process."""

    def __init__(
        self, model: ModelSource, settings: Mapping[str, Any], dataset_directory: Path | None
    ) -> None:
        self._model, self._settings = model, settings
        self._working_directory = Path.cwd()
        self._model_directory = get_model_directory(model)
        self._import_directories = {Path(entry) for entry in sys.path}
        self._start_time_ns = time.time_ns()
        directories = filter(None, (dataset_directory, *_list_cache_directories(model)))
        self._ignored_prefixes = tuple(f"{directory}{os.sep}" for directory in directories)
        self._signatures: dict[str, FileSignature | None] = {}  # at the first read
        self._relative_paths: set[str] = set()  # opened relative to the working directory
        # The model's digest covers its own files. The files that it writes are added later.
        self._ignored_paths = {str(self._model_directory / name) for name in model.files}
        self._is_paused = False
        if not model.built_in:
            sys.addaudithook(self._handle_audit_event)

    def collect_dependencies(self) -> dict[str, str]:
        """Return the digest of every file loaded so far, by key."""
        package_digests = compute_package_file_digests()
        module_names = {file: name for name, file in iter_module_files()}
        digests = dict(package_digests[file] for file in module_names.keys() & package_digests)
        if self._model.built_in:
            return dict(sorted(digests.items()))
        self._is_paused = True
        try:
            self._add_native_files()
            for path, signature in self._signatures.items():
                if path in self._ignored_paths or not is_user_file(path):
                    continue
                current_signature = get_file_signature(path)
                if current_signature is None and (signature or Path(path).exists()):
                    continue  # a temporary file, a directory or a pipe
                digest = compute_file_digest(path)
                is_unchanged = signature == current_signature
                key = self._make_key(path, module_names.get(path))
                digests[key] = digest if is_unchanged else _CHANGED_DIGEST
        finally:
            self._is_paused = False
        return dict(sorted(digests.items()))

    def _handle_audit_event(self, event: str, arguments: tuple) -> None:
        if event == "open":
            path, _, flags = arguments
            self._add_file(path, is_output=bool(flags & (os.O_WRONLY | os.O_CREAT)))
        elif event == "import":
            self._add_file(arguments[1])  # the file of an extension module, else None
        elif event == "sqlite3.connect":
            self._add_file(arguments[0])
        elif event == "os.rename":
            self._add_file(arguments[1], is_output=True)

    def _add_file(self, file: Any, is_output: bool = False) -> None:
        if self._is_paused or not isinstance(file, str | bytes | os.PathLike):
            return
        name = os.fsdecode(file)
        path = _make_absolute(name)
        is_installed = _is_installed(path)
        if path.startswith(self._ignored_prefixes) or not (is_installed or is_user_file(path)):
            return
        if path.endswith(".pyc") and "__pycache__" in path and not is_output:
            if not is_installed:
                # Bytecode is validated by a size and an mtime in seconds, which can miss an edit.
                raise FileNotFoundError(f"{path} is ignored, so that its source is compiled")
            module_name = Path(path).name.partition(".")[0]
            path = str(Path(path).parents[1] / f"{module_name}.py")
        if is_output:
            self._ignored_paths.add(path)
        elif path not in self._signatures and not _GENERATED_PATH.search(path):
            self._signatures[path] = get_file_signature(path)
            if not Path(name).is_absolute():
                self._relative_paths.add(path)

    def _add_native_files(self) -> None:
        """Add the files of native formats that a setting or a string in the user's code names."""
        sources = {self._model_directory / name: text for name, text in self._model.files.items()}
        sources[self._model_directory / self._model.name] = self._model.class_text
        for path in self._signatures:
            if path.endswith(".py") and not _is_installed(path):
                with suppress(OSError, ValueError):
                    sources[Path(path)] = Path(path).read_text("utf-8-sig")
        for source_path, text in sources.items():
            for name in (*self._settings.values(), *_parse_strings(text)):
                if isinstance(name, str) and _NATIVE_FILE_NAME.fullmatch(name):
                    self._add_native_file(Path(name))
                    self._add_native_file(source_path.parent / name)

    def _add_native_file(self, file: Path) -> None:
        path, signature = _make_absolute(str(file)), get_file_signature(file)
        # A file that is newer than the trial is its output.
        if signature and signature.modification_time_ns < self._start_time_ns:
            self._signatures.setdefault(path, signature)
            if not file.is_absolute():
                self._relative_paths.add(path)

    def _make_key(self, path: str, module_name: str | None) -> str:
        if path in self._relative_paths:
            return make_dependency_key("cwd", self._working_directory, path)
        if module_name:
            depth = module_name.count(".") + (Path(path).name == "__init__.py")
            for root in Path(path).parents[depth : depth + 1]:
                if root in self._import_directories and root != self._model_directory:
                    return make_dependency_key("import", root, path)
        return make_dependency_key("model", self._model_directory, path)


@cache
def _parse_strings(code: str) -> list[Any]:
    try:
        return [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    except (SyntaxError, ValueError):
        return []
