"""One reader module for each file layout. A reader maps paths, by file role, to a RawGraph."""

import pickle
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from scipy.io.matlab import MatReadError

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph
from ld2bench.errors import InputError, make_unknown_name_error


class FileRoles(NamedTuple):
    """The keys that a reader accepts under [files]."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


# Each key is a TOML value of `reader` and the name of a module in this package.
FILE_ROLES = {
    "tables": FileRoles(("edges",), ("nodes", "features", "labels")),
    "arrays": FileRoles(("graph",), ("splits",)),
    "markup": FileRoles(("graph",)),
    "torch_dictionary": FileRoles(("graph",)),
    "planetoid": FileRoles(("allx", "ally", "tx", "ty", "y", "graph", "test_index")),
    "graphsaint": FileRoles(("adjacency", "labels"), ("features", "splits")),
    "ogb": FileRoles(("archive",), ("splits",)),
    "ppi": FileRoles(("archive",)),
    "reddit": FileRoles(("archive",)),
    "deezer": FileRoles(("archive",), ("splits",)),
    "twitch": FileRoles(("edges", "nodes"), ("splits",)),
    "tensors": FileRoles(("edges", "features", "labels")),
    "graphland": FileRoles(("info", "edges", "features", "labels"), ("RL", "RH", "TH")),
}
# Raised by NumPy, SciPy, Arrow and the standard library for a truncated file or another format.
_READ_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    NotImplementedError,
    MatReadError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
)


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    """Read `paths`, keyed by file role, with the reader that `description` names."""
    _validate_file_roles(paths, description)
    # Imported on demand, because some readers need torch, pandas or Arrow.
    reader = import_module(f"{__name__}.{description.reader}")
    notes: list[str] = []
    file_names = {file_role: path.name for file_role, path in paths.items()}
    if description.reader == "tables":
        from ld2bench.data.readers.tables.spreadsheets import select_worksheets  # noqa: PLC0415

        paths, notes = select_worksheets(paths)
    if description.unused_files:
        notes.append(f"Unused files: {', '.join(description.unused_files)}.")
    try:
        raw: RawGraph = reader.read(paths, description)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {', '.join(map(str, paths.values()))}: {error}") from None
    raw.notes += notes
    if description.reader == "tables":
        raw.update_schema(file_names=file_names)
    return raw


def _validate_file_roles(paths: dict[str, Path], description: DatasetDescription) -> None:
    required, optional = FILE_ROLES[description.reader]
    for file_role in paths:
        if file_role not in required + optional:
            error = make_unknown_name_error("file role", file_role, required + optional)
            raise InputError(f"{description.name}: {error}")
    if missing := [file_role for file_role in required if file_role not in paths]:
        raise InputError(
            f"{description.name}: the {description.reader} reader needs "
            f"{' and '.join(missing)} under [files]."
        )
