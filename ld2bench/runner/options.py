"""The options of a run: the type, default and validation of every option, declared once.

The command line reads its defaults from here, so importing this module must stay cheap.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ld2bench.errors import InputError, validate_model
from ld2bench.utils.files import read_toml
from ld2bench.utils.iterables import ensure_list
from ld2bench.utils.units import parse_bytes, parse_duration

if TYPE_CHECKING:
    from ld2bench.ipc.requests import ResourceLimits
    from ld2bench.runner.experiment import Experiment
    from ld2bench.runner.overrides import SettingsOverrides
    from ld2bench.runner.suite import Suite

SettingsSource = str | Path | Mapping[str, Any]

DEFAULT_CANDIDATE_COUNT = 32
DEFAULT_SEARCH_RUNS = 1

_DEFAULT_SUITE = "quick"
_MAX_THREADS = 1024
_MAX_JOBS = 1024
_MAX_CANDIDATE_COUNT = 10_000
_SUITE_LIST_KEYS = ("datasets", "models", "modes")
_SUITE_SCALAR_KEYS = ("protocol", "metric", "runs", "seed", "precision", "scale", "tune", "presets")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments of `ld2bench.run`, which documents them. `build_experiment` validates them."""

    suite: str | Path | None = None

    # Keys of the suite. None keeps the suite's value.
    datasets: Any = None
    models: Any = None
    variants: Mapping[str, Any] | None = None
    modes: str | Sequence[str] | None = None
    protocol: str | None = None
    metric: str | None = None
    runs: int | None = None
    seed: int | None = None
    precision: str | None = None
    scale: float | None = None
    tune: int | None = None
    presets: bool | None = None

    # Model settings.
    set: Mapping[str, Any] | None = None
    settings: SettingsSource | Sequence[SettingsSource] | None = None
    sweep: Mapping[str, Any] | None = None

    # Resource limits of one trial.
    device: str = "auto"
    threads: int | None = None
    timeout: str | float = "12h"
    max_ram: str | int | None = None
    max_gpu_memory: str | int | None = None

    # Execution and output.
    out: str | Path = "results"
    retry_failed: bool = False
    save_predictions: bool = False
    save_models: bool = False
    scheduler: str | None = None
    jobs: int | None = None
    debug: bool = False

    def build_experiment(self) -> "Experiment":
        """Validate the options and read the files that they name. Raise InputError if invalid."""
        from ld2bench.runner.experiment import Experiment  # noqa: PLC0415  # too slow for --help

        if self.scheduler is not None and not self.scheduler.strip():
            raise InputError(
                f"scheduler must be an address such as tcp://HOST:8786; got {self.scheduler!r}."
            )
        _validate_count("jobs", self.jobs, _MAX_JOBS)
        if self.scheduler and self.jobs is not None:
            raise InputError(
                "jobs must be omitted with scheduler, whose workers set the concurrency; "
                f"got {self.jobs}."
            )
        suite = self._build_suite()
        return Experiment(
            suite=suite,
            overrides=self._build_overrides(),
            limits=self.build_limits(),
            out=Path(self.out).expanduser().resolve(),
            scheduler=self.scheduler,
            retry_failed=self.retry_failed,
            save_predictions=self.save_predictions,
            save_models=self.save_models,
            jobs=self.jobs,
            candidate_count=suite.tune or None,
            debug=self.debug,
        )

    def build_search_experiment(self) -> "Experiment":
        """Like `build_experiment`, for `tune`, whose `trials` argument is in `self.tune`."""
        _validate_count("trials", self.tune, _MAX_CANDIDATE_COUNT)
        experiment = self.build_experiment()
        candidate_count = experiment.candidate_count or DEFAULT_CANDIDATE_COUNT
        return replace(experiment, candidate_count=candidate_count)

    def _build_overrides(self) -> "SettingsOverrides":
        from ld2bench.runner import overrides  # noqa: PLC0415  # too slow for --help

        files = [
            read_toml(Path(source).expanduser()) if isinstance(source, str | Path) else source
            for source in ensure_list(self.settings or [])
        ]
        assignments = overrides.flatten_overrides(self.set or {})
        sweeps = {
            key: _parse_axis(key, values)
            for key, values in overrides.flatten_overrides(self.sweep or {}).items()
        }
        if conflicting_keys := sorted(assignments.keys() & sweeps.keys()):
            raise InputError(f"{conflicting_keys[0]} must be either set or swept; got both.")
        return overrides.SettingsOverrides(
            assignments, files, sweeps, named_models=self.models is not None
        )

    def _build_suite(self) -> "Suite":
        from ld2bench.runner import suite  # noqa: PLC0415  # too slow for --help

        fields: dict[str, Any] = {}
        if self.suite or self.datasets is None:
            fields = dict(suite.load_suite(self.suite or _DEFAULT_SUITE))
        for key in (*_SUITE_LIST_KEYS, *_SUITE_SCALAR_KEYS):
            if (value := getattr(self, key)) is not None:
                fields[key] = ensure_list(value) if key in _SUITE_LIST_KEYS else value
        variants = fields.get("variants", {})
        if self.models is not None:  # a suite's variants are models, so `models` narrows them too
            variants = {name: base for name, base in variants.items() if name in fields["models"]}
        fields["variants"] = variants | dict(self.variants or {})
        return validate_model(suite.Suite, fields, noun="key")

    def build_limits(self) -> "ResourceLimits":
        from ld2bench.ipc.requests import ResourceLimits  # noqa: PLC0415  # too slow for --help

        _validate_count("threads", self.threads, _MAX_THREADS)
        values = {
            "device": self.device,
            "threads": self.threads,
            "timeout_s": parse_duration(self.timeout),
            "max_ram_bytes": None if self.max_ram is None else parse_bytes(self.max_ram),
        }
        if self.max_gpu_memory is not None:
            values["max_gpu_bytes"] = parse_bytes(self.max_gpu_memory, "max_gpu_memory")
        return validate_model(ResourceLimits, values)


def _validate_count(parameter: str, value: int | None, maximum: int) -> None:
    if value is not None and (isinstance(value, bool) or value not in range(1, maximum + 1)):
        raise InputError(f"{parameter} must be between 1 and {maximum}; got {value!r}.")


def _parse_axis(key: str, values: Any) -> list:
    """Return the swept `values`, which may be any collection or array, as a list."""
    if hasattr(values, "tolist"):  # NumPy scalars are not serializable
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Collection) or not values:
        raise InputError(f"The sweep of {key} must be a nonempty list of values; got {values!r}.")
    return list(values)
