"""The types with which a study is declared."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ld2bench.data.dataset import Dataset
from ld2bench.records import Trial
from ld2bench.registry.source import ModelSource, find_model
from ld2bench.reporting.aggregation import ModelRow, Section
from ld2bench.reporting.document import Plot, Table
from ld2bench.utils.iterables import ensure_list
from ld2bench.utils.paths import PACKAGE_DIRECTORY

_MAX_SWEEP_LENGTH = 100
_VARIANTS_DIRECTORY = PACKAGE_DIRECTORY / "ld2" / "variants"

T = TypeVar("T")
StudyArtifacts = Iterable[Table | Plot]


def _parse_values(value: Any) -> list:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return ensure_list(value)


# Accepts a scalar, a list or a comma-separated string, and removes duplicates.
SweepValues = Annotated[
    list[T],
    Field(min_length=1, max_length=_MAX_SWEEP_LENGTH),
    BeforeValidator(_parse_values),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]


class Sweep(BaseModel):
    """The values that a study iterates over. `--set` overrides a field by name."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Variant:
    """A modification of the trials that `run` would start on one dataset.

    Attributes:
        series: The label of its plot line or table row. Defaults to the model's label.
        x: Its position in the series.
        settings: LD² settings, which take precedence over the user's.
        build_dataset: Returns a dataset that replaces the original, with the same settings.
    """

    series: str = ""
    x: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    build_dataset: Callable[[], Dataset] | None = None


@dataclass(frozen=True)
class SweepPoint(ModelRow):
    """The section row that holds the results of one model under one variant."""

    series: str
    x: float | None


@dataclass(frozen=True)
class Study:
    """A study that runs trials.

    Attributes:
        suite: Default suite keys. Without "models", the study runs only LD².
        build_artifacts: Takes the results and the sweep, and returns the tables and plots.
        sweep_class: Declares the swept values and their defaults.
        iter_variants: Takes the sweep, a dataset, and the first trial that `run` would start on it.
        settings: Default settings. Only `--set` and a variant take precedence over them.
        model_files: File names in `ld2/variants/`: a model that replaces LD², then its imports.
    """

    suite: Mapping[str, Any]
    build_artifacts: Callable[[Section, Any], StudyArtifacts]
    sweep_class: type[Sweep] = Sweep
    iter_variants: Callable[[Any, Dataset, Trial], Iterable[Variant]] = lambda *_: [Variant()]
    settings: Mapping[str, Any] = field(default_factory=dict)
    model_files: tuple[str, ...] = ()

    def load_model_source(self) -> ModelSource:
        """Return the source of LD², or of `model_files` with LD²'s name and presets."""
        source = find_model("ld2")
        if not self.model_files:
            return source
        assert source.path
        model_code, *imported_code = (
            (_VARIANTS_DIRECTORY / name).read_text("utf-8") for name in self.model_files
        )
        # `shared` is not executed. It puts the imported modules into the model's digest.
        shared_code = "".join([*source.files.values(), source.shared, *imported_code])
        return source.model_copy(
            update={"files": {source.path.name: model_code}, "shared": shared_code}
        )


@dataclass(frozen=True)
class StaticStudy:
    """A study that takes no dataset and runs no trial."""

    build_artifacts: Callable[[Any], StudyArtifacts]
    sweep_class: type[Sweep]
