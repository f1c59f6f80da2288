"""Selection of the current version of every model, and of the points of its sweeps."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ld2bench.reporting.labels import (
    describe_code,
    describe_settings,
    find_differing_keys,
    get_dataset_key,
)
from ld2bench.reporting.runs import RunGroup, find_best
from ld2bench.utils.iterables import group_by


@dataclass(frozen=True)
class SweepRuns:
    """The points of one sweep of one model on one dataset."""

    keys: tuple[str, ...]  # the swept settings
    groups: Sequence[RunGroup]


@dataclass(frozen=True)
class Selection:
    """The runs that one section shows."""

    groups: Sequence[RunGroup]  # the cells of the main tables
    sweeps: Sequence[SweepRuns]
    sweep_winners: Sequence[RunGroup]  # the members of `groups` that stand for a sweep


def find_outdated_groups(groups: Sequence[RunGroup]) -> set[RunGroup]:
    """Return the `groups` whose model has since been run with other code, on any dataset.

    A variant shares the versions of its base model, unless it ran after that model was edited.
    """
    outdated: set[RunGroup] = set()
    # (model, digest of earlier code) -> the time at which the current code replaced it
    edit_times: dict[tuple[str, str], str] = {}
    for model, model_groups in group_by(groups, lambda group: group.trial.model).items():
        current_code = describe_code(_find_latest(model_groups).trial)
        earlier = {group for group in model_groups if describe_code(group.trial) != current_code}
        if earlier:
            last_time = _find_latest(list(earlier)).last_used
            times = [group.last_used for group in model_groups if group.last_used > last_time]
            edit_time = min(times, default=last_time)
            edit_times |= {(model, group.trial.model_digest): edit_time for group in earlier}
        outdated |= earlier
    for variant_groups in group_by(groups, lambda group: group.trial.model).values():
        latest = _find_latest(variant_groups)
        key = latest.first_record.base_model or "", latest.trial.model_digest
        if latest.last_used < edit_times.get(key, ""):
            outdated.update(variant_groups)
    return outdated


def select_versions(groups: Sequence[RunGroup], all_versions: bool) -> Selection:
    """Select the latest settings of every model on every dataset, among one section's `groups`.

    A sweep supersedes nothing. If a model has only sweep points on a dataset, the point with the
    best validation score represents it.
    """
    selected, sweeps, winners = [], [], []
    for candidates in group_by(groups, _get_model_and_dataset).values():
        model_sweeps = list(_iter_sweeps(candidates, all_versions))
        sweeps += model_sweeps
        plain = [group for group in candidates if any(not record.sweep for record in group.records)]
        if plain:
            selected += plain if all_versions else [_find_latest(plain)]
            continue
        latest = _find_latest(candidates)
        points = _find_points(candidates, latest, _get_swept_keys(latest)[-1])
        best_index = find_best(dict(enumerate(points)), "val_score")
        winners.append(latest if best_index is None else points[best_index])
    return Selection(selected + winners, sweeps, winners)


def get_point_values(group: RunGroup, keys: Sequence[str]) -> tuple[Any, ...]:
    """Return the values of the settings or code attributes `keys` in `group`."""
    values = group.trial.settings | describe_code(group.trial)
    return tuple(values.get(key) for key in keys)


def _get_model_and_dataset(group: RunGroup) -> Hashable:
    return group.trial.model, get_dataset_key(group.trial.dataset)


def _find_latest(groups: Sequence[RunGroup]) -> RunGroup:
    return max(groups, key=lambda group: group.last_used)


def _get_swept_keys(group: RunGroup) -> list[tuple[str, ...]]:
    """Return the setting names of every sweep that ran a trial of `group`."""
    return sorted({tuple(sorted(record.sweep)) for record in group.records if record.sweep})


def _describe_version(group: RunGroup) -> dict[str, str]:
    return describe_settings(group.trial) | describe_code(group.trial)


def _find_points(
    candidates: Sequence[RunGroup], point: RunGroup, keys: Sequence[str]
) -> list[RunGroup]:
    """Return the `candidates` that differ from `point` only in `keys`.

    A sweep reuses the trials of other commands, so a point need not have `Record.sweep` set.
    """
    version = _describe_version(point)
    return [
        group
        for group in candidates
        if find_differing_keys([version, _describe_version(group)]) <= set(keys)
    ]


def _iter_sweeps(candidates: Sequence[RunGroup], all_versions: bool) -> Iterator[SweepRuns]:
    """Yield the sweeps of one model on one dataset."""
    for keys in sorted({keys for group in candidates for keys in _get_swept_keys(group)}):
        swept = [group for group in candidates if keys in _get_swept_keys(group)]
        points = _find_points(candidates, _find_latest(swept), keys)
        if all_versions:
            points = list(dict.fromkeys(points + swept))
        other_keys = find_differing_keys(list(map(_describe_version, points))) - set(keys)
        yield SweepRuns((*keys, *sorted(other_keys)), points)
