"""The schema of a dataset's TOML file. Field names are TOML keys and enter the cache key."""

import math
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ld2bench.data.encoding import DatasetEncoding
from ld2bench.data.source_files import SourceFile
from ld2bench.records import FrozenModel, Metric

ReaderName = Literal[
    "tables",
    "arrays",
    "planetoid",
    "graphsaint",
    "ogb",
    "ppi",
    "reddit",
    "twitch",
    "deezer",
    "tensors",
    "graphland",
    "markup",
    "torch_dictionary",
]
PaperNodeFilter = Literal["all", "connected", "largest_component"]
Fraction = Annotated[float, Field(ge=0, le=1)]
_OpenFraction = Annotated[float, Field(gt=0, lt=1)]
SplitFractions = tuple[_OpenFraction, _OpenFraction, _OpenFraction]  # train, val, test


def _expand_path_shorthand(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


def _convert_date_to_seconds(value: Any) -> Any:
    """Convert a date, or its ISO 8601 text, to seconds since the epoch. The default zone is UTC."""
    if not isinstance(value, date | str) or str(value).replace(".", "", 1).isdigit():
        return value
    moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_Threshold = Annotated[float, BeforeValidator(_convert_date_to_seconds)]


class DatasetSize(FrozenModel):
    """The [size] table: counts under the standard protocol."""

    nodes: int = Field(gt=0)
    edges: int = Field(ge=0)
    features: int | None = Field(default=None, gt=0)  # None if the split determines it
    classes: int = Field(gt=1)


class ColumnNames(FrozenModel):
    """The [columns] table: column names of node and edge tables, matched case-insensitively."""

    # Default: conventional names, or the two columns that hold node ids.
    source: str | None = None
    target: str | None = None
    weight: str | None = None  # default: a conventional name, as for `edge_type`
    edge_type: str | None = None
    # The defaults of `id` and `label` also match other conventional names.
    id: str | Literal[False] = "id"  # False: row i is node i
    # The task is multilabel if `label` lists 0/1 columns, or if `label_separator` is set.
    label: str | Annotated[list[str], Field(min_length=1)] = "label"
    label_separator: str | None = Field(default=None, min_length=1)
    split: str | None = None  # default: any columns of split names or masks
    features: list[str] | None = None  # default: all remaining columns
    ignore: list[str] = Field(default=[])
    categorical: list[str] = Field(default=[])


class TableFormat(FrozenModel):
    """The [format] table: the dialect of text tables. None means detected from the file."""

    header: bool | None = None
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    quoted: bool | None = None  # whether double quotes enclose cells
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date: str | None = None  # a strptime pattern


class ArrayKeys(FrozenModel):
    """The [keys] table: array names in an .npz or .mat file. None means a conventional name."""

    edges: str | None = None
    features: str | None = None
    labels: str | None = None
    weights: str | None = None
    types: str | None = None


class BlockModelParameters(FrozenModel):
    """The [generator] table: parameters of the model that `generators.block_model` documents."""

    homophily: Fraction = 0.2
    stray: Fraction = 0.0
    signal: float = Field(default=1.0, ge=0)
    skew: float = Field(default=1.15, ge=0, le=2)
    imbalance: float = Field(default=1.0, ge=1)
    seed: int = 0


class DatasetDescription(FrozenModel):
    """How to read or generate a dataset, and how to evaluate on it."""

    name: str = Field(min_length=1)
    origin: Literal["catalogue", "generated", "user"] = "user"
    # Subdirectories of LD2BENCH_DATA to search: the dataset's name, then the names of its bases.
    directory_names: list[str] = Field(default=[])
    # The data files that discovery found beside `files` and did not select.
    unused_files: list[str] = Field(default=[])
    # If set, the source is read with this encoding, and nothing is inferred from it.
    fitted_encoding: DatasetEncoding | None = None
    credit: str = ""
    hint: str = ""  # appended to the DatasetUnavailable message

    reader: ReaderName = "tables"
    files: dict[str, Annotated[SourceFile, BeforeValidator(_expand_path_shorthand)]] = Field(
        default={}
    )
    columns: ColumnNames = ColumnNames()
    format: TableFormat = TableFormat()
    keys: ArrayKeys = ArrayKeys()
    quantiles: int | None = Field(default=None, gt=1)  # class count for binning a numeric target
    unlabeled: list[str | int] | None = None  # the labels that are no class; None means detected
    drop_unlisted_edges: bool = False
    merge_weights: Literal["mean", "sum", "max"] = "mean"  # of repeated and reversed edges
    split_fractions: SplitFractions | None = None
    split_by: str | int | None = None  # a column or array name, or a feature index
    split_at: tuple[_Threshold, _Threshold] | None = None  # where val and test start
    generator: BlockModelParameters | None = None
    size: DatasetSize | None = None  # validated against the source files

    directed: bool = False
    inductive: bool = False
    multilabel: bool = False  # keeps a one-hot label matrix multilabel
    metric: Metric | None = None
    positive_class: str | int | bool | None = None  # of a binary task; None means inferred
    standardize: bool = True
    paper_nodes: PaperNodeFilter = "connected"  # the nodes that the paper protocol retains
    paper_split: Literal["random", "official"] = "random"

    @model_validator(mode="after")
    def _validate_split_keys(self) -> Self:
        if self.split_fractions and math.fsum(self.split_fractions) > 1 + 1e-6:
            raise ValueError(f"split_fractions must sum to at most 1; got {self.split_fractions}")
        if self.split_at and (self.split_by is None or self.split_fractions):
            raise ValueError("split_at requires split_by, and excludes split_fractions")
        if self.split_at and not self.split_at[0] < self.split_at[1]:
            raise ValueError(f"split_at must be increasing; got {self.split_at}")
        is_random = self.split_fractions and self.split_by is None
        if is_random and self.paper_split == "official" and not self.is_builtin:
            raise ValueError('paper_split must be "random" with split_fractions; got "official"')
        return self

    @model_validator(mode="after")
    def _validate_generator(self) -> Self:
        if self.generator and self.size and self.size.features is None:
            raise ValueError("size.features is required with [generator]")
        return self

    def with_encoding(self, encoding: DatasetEncoding) -> Self:
        """Return a description that reads the files of this one with `encoding` and its options."""
        options = dict(encoding.source.options)
        columns = options.pop("columns", {})
        if columns.get("id") is not False or self.columns.id != "id":
            columns = {key: value for key, value in columns.items() if key != "id"}
        options["drop_unlisted_edges"] = self.drop_unlisted_edges or options.get(
            "drop_unlisted_edges", False
        )
        return self.model_validate(
            vars(self)
            | options
            | dict.fromkeys(["split_fractions", "split_by", "split_at", "size"])
            | {
                "fitted_encoding": encoding,
                "columns": self.columns.model_copy(update=columns),
                "directed": encoding.directed,
                "positive_class": encoding.positive_class,
                "paper_split": "random",
            }
        )

    def get_fitted_names(self, key: str) -> list[str]:
        """Return the names that the columns or arrays of `key` had in `fitted_encoding`."""
        return self.fitted_encoding.source.names.get(key, []) if self.fitted_encoding else []

    @property
    def is_builtin(self) -> bool:
        """Whether the graph is generated or has bundled files in a fixed layout.

        The labels and edges of such a graph are used exactly as published.
        """
        has_bundled_file = any(not Path(file.path).is_absolute() for file in self.files.values())
        is_bundled = bool(self.directory_names) and has_bundled_file and self.reader != "tables"
        return is_bundled or self.generator is not None

    @property
    def keeps_official_split(self) -> bool:
        """Whether the paper protocol uses the official splits instead of random ones."""
        return self.inductive or self.paper_split == "official" or self.split_by is not None
