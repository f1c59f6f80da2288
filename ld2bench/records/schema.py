"""The schema of a stored result. docs/results.md defines every field."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ld2bench.utils.hashing import compute_digest

# Increment when the fields of a stored record change, and migrate older records on reading.
FORMAT_VERSION = 3
# Increment when scores are no longer comparable with earlier ones, so that they are not pooled.
PROTOCOL_VERSION = 2

Mode = Literal["minibatch", "full"]
Protocol = Literal["standard", "paper"]
Precision = Literal["fp32", "bf16"]
Task = Literal["binary", "multiclass", "multilabel"]
Metric = Literal["accuracy", "roc_auc", "average_precision", "f1", "macro_f1", "micro_f1"]
Status = Literal["ok", "oom", "timeout", "killed", "error"]

# The first metric of a task is its default.
METRICS_BY_TASK: dict[Task, tuple[Metric, ...]] = {
    "binary": ("roc_auc", "average_precision", "f1", "accuracy", "macro_f1", "micro_f1"),
    "multiclass": ("accuracy", "macro_f1", "micro_f1"),
    "multilabel": ("micro_f1", "macro_f1"),
}

# The fields of DatasetInfo that enter `Trial.cell`.
_DATASET_IDENTITY_FIELDS = {
    "name",
    "digest",
    "protocol",
    "metric",
    "directed",
    "inductive",
    "standardize",
}


def get_timestamp() -> str:
    """Return the current time for `Record.finished` and `Record.selected`."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


class DatasetInfo(FrozenModel):
    """The identity and statistics of a dataset, as prepared under one protocol."""

    name: str
    digest: str  # covers edges, features, labels and official splits
    origin: Literal["catalogue", "generated", "user"]
    protocol: Protocol
    task: Task
    metric: Metric
    nodes: int
    edges: int  # distinct and loop-free; an undirected edge counts once
    features: int
    classes: int
    unlabelled: int
    directed: bool
    inductive: bool
    official_splits: int  # 0: stratified random splits are drawn from the seed
    standardize: bool  # the features have arbitrary units
    homophily_1hop: float | None
    homophily_2hop: float | None
    majority_accuracy: float | None
    positive_class: str | None = None  # the name of a binary task's positive class
    positive_index: int | None = None  # its index, 0 or 1
    # Of labeled nodes with a duplicate that low degrees do not explain. None unless it is high.
    duplicate_fraction: float | None = None

    @property
    def arcs(self) -> int:
        """The number of adjacency entries: two for an undirected edge."""
        return self.edges if self.directed else 2 * self.edges


class Trial(FrozenModel):
    """The inputs that determine a score. They exclude the hardware."""

    dataset: DatasetInfo
    model: str
    model_digest: str
    settings: dict[str, Any]  # every setting, defaults included
    mode: Mode
    precision: Precision
    seed: int
    run: int
    protocol_version: int = PROTOCOL_VERSION

    @cached_property
    def cell(self) -> str:
        """A digest of all inputs but `seed` and `run`. Scores with equal `cell` may be pooled."""
        dataset_fields = self.dataset.model_dump(include=_DATASET_IDENTITY_FIELDS)
        if self.dataset.positive_index == 0:  # omitted otherwise, as in the ids of formats 1 and 2
            dataset_fields["positive_index"] = 0
        trial_fields = self.model_dump(exclude={"dataset", "seed", "run"})
        return compute_digest([dataset_fields, trial_fields])

    @cached_property
    def id(self) -> str:
        """A digest of `cell`, `seed` and `run`, which identifies the trial."""
        return compute_digest([self.cell, self.seed, self.run])


class Environment(FrozenModel):
    """The hardware and software that ran a trial."""

    device: str  # "cpu" or "cuda:N"
    cpu: str
    gpu: str | None = None
    threads: int
    system: str
    versions: dict[str, str]
    deterministic: bool = True
    backend: str | None = None  # of sparse products: "numba", "triton" or "reference"
    placement: str | None = None  # of inputs on a GPU: "resident" or "streamed"
    step_type: str | None = None  # "eager" or "captured"
    shared_device: bool = False  # other trials ran on the device, so costs were not recorded

    @property
    def hardware(self) -> str:
        """The GPU, CPU and thread count. Costs with equal `hardware` may be pooled."""
        noun = "thread" if self.threads == 1 else "threads"
        processor = f"{self.cpu}, {self.threads} {noun}"
        return f"{self.gpu}; {processor}" if self.gpu else processor


class History(FrozenModel):
    """The training history, with one entry per epoch."""

    train_s: list[float] = []  # cumulative
    loss: list[float | None] = []  # None if no batch contained a training node
    val_score: list[float] = []
    lr: list[float] = []


class Measures(FrozenModel):
    """Scores in [0, 1], times and memory. A value that was not measured is None, never 0."""

    score: float | None = None
    val_score: float | None = None
    val_loss: float | None = None  # at the best epoch
    accuracy: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    macro_f1: float | None = None
    threshold_logit: float | None = None  # under the metric f1; chosen on the validation nodes
    precision_curve: list[float] | None = None  # at evenly spaced recalls in (0, 1]
    jackknife_scores: list[float] | None = None  # `score` without each group of nodes in turn
    majority_accuracy: float | None = None  # the training nodes' majority class, on the test nodes
    majority_score: float | None = None  # the same prediction under the trial's metric
    train_count: int | None = None
    val_count: int | None = None
    test_count: int | None = None
    test_positive_count: int | None = None
    split_digest: str | None = None  # of the node ids in the three sets
    precompute_s: float | None = None
    train_s: float | None = None
    validate_s: float | None = None
    infer_s: float | None = None
    epochs: int | None = None
    best_epoch: int | None = None  # counted from 1
    steps: int | None = None
    peak_ram_bytes: int | None = None
    peak_anonymous_bytes: int | None = None  # without mapped files
    baseline_ram_bytes: int | None = None
    phase_ram_bytes: dict[str, int] = {}
    peak_gpu_bytes: int | None = None  # torch's allocated peak
    reserved_gpu_bytes: int | None = None
    process_gpu_bytes: int | None = None  # from NVML; includes the CUDA context
    gpu_capacity_bytes: int | None = None
    resident_input_bytes: int | None = None  # the inputs' part of peak_gpu_bytes
    fused: bool | None = None  # whether a module's message passing ran on the sparse kernels
    parameters: int | None = None
    model_bytes: int | None = None
    diagnostics: dict[str, float] = {}  # reported by precomputation, such as push_error
    notes: list[str] = []  # warnings, and the reasons for missing values


class Failure(FrozenModel):
    """The phase and cause of a failed trial."""

    phase: str
    message: str
    log: str = ""
    traceback: str = ""  # only the frames in the user's files
    external: bool = False  # the cause is outside the trial, so the next command retries it


class Record(FrozenModel):
    """The result of one trial, successful or failed."""

    format: int = FORMAT_VERSION
    trial: Trial
    label: str  # the model's display name, such as "GCNJK-GS"
    settings_source: str  # such as "default", "the paper" or "search, 40 trials"
    base_model: str | None = None  # for a variant, the model that it renames
    sweep: dict[str, Any] = {}  # the swept settings and their values in this trial
    training_mode: Mode | None = None  # set if the model cannot train in `trial.mode`
    uses_labels: bool = False  # training labels are an input of the model
    dataset_notes: list[str] = []  # the inputs that the reader ignored or filled in
    status: Status
    failure: Failure | None = None
    timeout_s: float
    max_ram_bytes: int
    max_ram_given: bool = False  # set by the user, not derived from the available RAM
    max_gpu_bytes: int | None = None  # the user's limit, or else the GPU's free memory
    # File -> digest, for the files that the trial loaded. None if they are unknown.
    dependencies: dict[str, str] | None = {}
    predictions_digest: str | None = None  # of the node ids and class names in saved predictions
    finished: str  # UTC, ISO 8601
    selected: str | None = None  # when a command last returned to this version of the trial
    measures: Measures = Measures()
    history: History = History()
    environment: Environment
