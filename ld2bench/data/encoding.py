"""Everything that preparation inferred from a source, in order to read other data the same way.

Saved models store a `DatasetEncoding`, so its field names are part of their format.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from ld2bench.records import FrozenModel, Task

ENCODING_FILE_NAME = "encoding.json"
FeatureType = Literal["number", "category", "missing"]


class NumberFormat(FrozenModel):
    """The notation of a column of numbers or dates. None means that the cells do not tell."""

    is_date: bool = False
    date: str | None = None  # a strptime pattern
    decimal: Literal[".", ","] | None = None
    separator: str | None = None  # the field separator of the file to which `decimal` applies
    unit: str | None = None


class _ColumnEncoding(FrozenModel):
    name: str
    index: int  # into `SourceSchema.node_column_names`


class NumberEncoding(_ColumnEncoding):
    """Numbers, booleans or dates: one feature, followed by an indicator if `has_indicator`."""

    type: Literal["number"] = "number"
    format: NumberFormat
    median: int | float  # replaces a missing value
    offset: int | float  # subtracted before the conversion to float32
    has_indicator: bool

    def list_features(self) -> list[tuple[str, FeatureType]]:
        indicator: tuple[str, FeatureType] = (f"{self.name} is missing", "missing")
        return [(self.name, "number"), *([indicator] if self.has_indicator else [])]


class CategoryEncoding(_ColumnEncoding):
    """One 0/1 feature for each of `categories`."""

    type: Literal["category"] = "category"
    categories: list[str]
    is_declared: bool  # the categories are as written, and not case-folded
    # Whether distinct values of the column, such as "a" and "A", have equal `normalize_name`.
    has_similar_names: bool

    def list_features(self) -> list[tuple[str, FeatureType]]:
        return [(f"{self.name}={category}", "category") for category in self.categories]


class VectorEncoding(_ColumnEncoding):
    """One feature for each element of a cell."""

    type: Literal["vector"] = "vector"
    width: int

    def list_features(self) -> list[tuple[str, FeatureType]]:
        return [(f"{self.name}[{index}]", "number") for index in range(self.width)]


ColumnEncoding = Annotated[
    NumberEncoding | CategoryEncoding | VectorEncoding, Field(discriminator="type")
]


class FeatureEncoding(FrozenModel):
    """How the feature matrix was obtained from the source."""

    origin: Literal["matrix", "columns", "degree", "constant"] = "matrix"
    columns: list[ColumnEncoding] = Field(default=[])
    offsets: dict[int, int | float] = Field(default={})  # subtracted from the matrix, by column
    # A digest of the statistics with which the reader of a fixed layout encoded the matrix.
    fit_digest: str | None = None


class SourceSchema(FrozenModel):
    """The names and the options with which the source was read."""

    options: dict[str, Any] = Field(default={})  # keys of a description
    file_names: dict[str, str] = Field(default={})  # of tables, by file role
    node_column_names: list[str] = Field(default=[])  # except those of the id columns
    # By column role in a table, and by key of [keys] for arrays.
    names: dict[str, list[str]] = Field(default={})
    # By the TOML key that names the column, such as "quantiles" or "weight".
    number_formats: dict[str, NumberFormat] = Field(default={})
    label_thresholds: list[float] = Field(default=[])  # of `quantiles`
    split_feature_index: int | None = None  # the column that `split_by` removed from the matrix


class DatasetEncoding(FrozenModel):
    """The mapping from a source to a prepared dataset. It holds no node id, label or path."""

    task: Task
    class_names: list[str]
    positive_class: str | None
    directed: bool
    feature_count: int
    is_sparse: bool
    is_weighted: bool
    edge_type_names: list[str]
    attribute_names: list[str]
    features: FeatureEncoding = FeatureEncoding()
    source: SourceSchema = SourceSchema()

    def get_feature_names(self) -> list[str]:
        """Return a name for each feature, such as "age", "age is missing" or "city=oslo"."""
        return [name for name, _ in self._list_features()]

    def get_feature_types(self) -> list[FeatureType]:
        """Return the type of each feature. A "missing" indicator follows its "number"."""
        return [feature_type for _, feature_type in self._list_features()]

    def _list_features(self) -> list[tuple[str, FeatureType]]:
        if not self.features.columns:
            return [(f"feature {index}", "number") for index in range(self.feature_count)]
        return [feature for column in self.features.columns for feature in column.list_features()]
