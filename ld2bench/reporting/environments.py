"""The rules for pooling times and memory, which depend on hardware and software."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ld2bench.records import Environment, Record
from ld2bench.reporting.runs import RunGroup
from ld2bench.utils.iterables import group_by


class Platform(NamedTuple):
    """The part of an environment that is equal throughout a table of costs."""

    hardware: str
    versions: tuple[tuple[str, str], ...]
    backend: str

    def format_versions(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions)


def get_platform(environment: Environment) -> Platform:
    versions = tuple(sorted(environment.versions.items()))
    return Platform(environment.hardware, versions, environment.backend or "")


def format_execution(environment: Environment) -> str:
    """Format the part of an environment that is equal throughout a cell of costs."""
    if environment.placement is None and environment.step_type == "eager":  # every CPU trial
        return ""
    attributes = {"inputs": environment.placement, "steps": environment.step_type}
    return ", ".join(f"{value} {name}" for name, value in attributes.items() if value)


def split_by_platform[K](cells: Mapping[K, RunGroup]) -> dict[Platform, dict[K, RunGroup]]:
    """Split `cells` by platform, and reduce each to the runs whose costs may be pooled."""
    records_by_platform: dict[Platform, dict[K, list[Record]]] = defaultdict(dict)
    for key, group in cells.items():
        by_platform = group_by(group.records, lambda record: get_platform(record.environment))
        for platform, records in by_platform.items():
            records_by_platform[platform][key] = records
    _merge_unknown_backends(records_by_platform)
    return {
        platform: {key: _select_poolable_runs(records) for key, records in platform_cells.items()}
        for platform, platform_cells in sorted(records_by_platform.items())
        if platform_cells
    }


def _merge_unknown_backends[K](platforms: Mapping[Platform, dict[K, list[Record]]]) -> None:
    """Move failures without a backend to the platforms that differ only in having one.

    A trial can fail before it selects a backend.
    """
    for platform, cells in platforms.items():
        targets = [
            platforms[other]
            for other in platforms
            if other.backend and other._replace(backend="") == platform
        ]
        if not targets:
            continue
        for key, records in list(cells.items()):
            if failures := [record for record in records if record.status != "ok"]:
                for target in [target for target in targets if key in target] or targets:
                    target.setdefault(key, []).extend(failures)
            cells[key] = [record for record in records if record.status == "ok"]
            if not cells[key]:
                del cells[key]


def _select_poolable_runs(records: Sequence[Record]) -> RunGroup:
    """Keep the failures and the largest set of successful runs with equal execution.

    Runs on a shared device have no costs, so they are kept only if there is no other.
    """
    successes = [record for record in records if record.status == "ok"]
    exclusive = [record for record in successes if not record.environment.shared_device]
    by_execution = group_by(exclusive, lambda record: format_execution(record.environment))
    selected = max(by_execution.values(), key=len, default=[])
    failures = [record for record in records if record.status != "ok"]
    return RunGroup((selected or successes) + failures)
