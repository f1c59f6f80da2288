"""Requests that a trial process handles, and their responses."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ld2bench.records import DatasetInfo, Environment, FrozenModel, History, Measures, Mode, Trial
from ld2bench.registry.source import ModelSource

# The fields of TrialRequest that hold a path to write.
OUTPUT_FIELDS = ("predictions", "saved_model", "log")


def _validate_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError("device must be auto, cpu, cuda or cuda:N")
    return device


Device = Annotated[str, AfterValidator(_validate_device)]


class ResourceLimits(FrozenModel):
    """The resources of one trial. None means all that the host has available."""

    device: Device = "auto"
    threads: int | None = None
    timeout_s: float = 12 * 3600
    max_ram_bytes: int | None = None
    max_gpu_bytes: int | None = None


class TuningOptions(FrozenModel):
    """Options of a trial that `tune` runs. Such a trial is never scored on test nodes."""

    pruning_thresholds: dict[int, float] = {}  # optimizer steps -> minimum best validation score
    reuse_key: str = "shared"  # trials with equal keys share an embedding cache


class TrialRequest(FrozenModel):
    type: Literal["trial"] = "trial"
    trial: Trial
    label: str
    settings_source: str
    # Copied to the record, where they are documented.
    base_model: str | None = None
    sweep: dict[str, Any] = {}
    training_mode: Mode | None = None
    uses_labels: bool = False
    dataset_notes: list[str] = []
    model: ModelSource
    dataset_directory: Path
    limits: ResourceLimits = ResourceLimits()
    predictions: Path | None = None
    saved_model: Path | None = None  # the directory to write
    log: Path | None = None  # receives the trial's output, if there is any
    search: TuningOptions | None = None


class TrialResponse(FrozenModel):
    measures: Measures = Measures()
    history: History = History()
    deterministic: bool = True
    # Copied to the record's environment.
    backend: str | None = None
    placement: str | None = None
    step_type: str | None = None


class SettingsQuery(FrozenModel):
    """Settings to validate for one dataset and mode."""

    dataset: DatasetInfo
    mode: Mode
    settings: dict[str, Any]
    if_present: dict[str, Any] = {}  # applied only if the model's Config has the field
    dataset_directory: Path | None = None  # the source of the attributes of a module's probe


class InspectionRequest(FrozenModel):
    type: Literal["inspection"] = "inspection"
    model: ModelSource
    cases: list[SettingsQuery]


class ResolvedSettings(FrozenModel):
    label: str = ""
    settings: dict[str, Any] = {}
    training_mode: Mode | None = None  # set if the model cannot train in the query's mode
    uses_labels: bool = False
    unsupported: str | None = None
    invalid: str | None = None


class InspectionResponse(FrozenModel):
    fields: list[str]
    search: dict[str, dict[str, list]]  # setting -> {"choices": [...]} or {"range": [low, high]}
    cases: list[ResolvedSettings]
    aliases: dict[str, str] = {}  # constructor parameter -> common setting name
    is_cacheable: bool = True  # False while an optional dependency is missing


class EnvironmentRequest(FrozenModel):
    """Resolves `device`, and describes the hardware and libraries."""

    type: Literal["environment"] = "environment"
    device: Device
    threads: int


class EnvironmentResponse(FrozenModel):
    environment: Environment
    gpu_id: str | None = None  # equal in all processes that share a GPU
    fallback_reason: str | None = None  # why "auto" chose the CPU although a GPU is present
    gpu_count: int = 0
    free_gpu_bytes: int | None = None


class MemoryEstimateRequest(FrozenModel):
    type: Literal["memory_estimate"] = "memory_estimate"
    job: TrialRequest
    on_gpu: bool

    @property
    def model(self) -> ModelSource:
        return self.job.model


class MemoryEstimate(FrozenModel):
    """RAM values are anonymous memory, which is what `max_ram` limits."""

    ram_bytes: int
    min_ram_bytes: int  # the trial cannot finish with less
    gpu_bytes: int | None


Request = Annotated[
    TrialRequest | InspectionRequest | EnvironmentRequest | MemoryEstimateRequest,
    Field(discriminator="type"),
]
