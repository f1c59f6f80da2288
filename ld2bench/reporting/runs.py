"""The runs of one table cell, and the rules for comparing cells."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ld2bench.records import Record, Trial
from ld2bench.reporting.labels import format_failure
from ld2bench.utils.iterables import group_by

RunKey = tuple[int, int]  # (seed, run)
TIE_DIGITS = 12  # means are compared at this precision, so that rounding error breaks no tie


@dataclass(frozen=True, eq=False)
class RunGroup:
    """The records of one `Trial.cell`."""

    records: Sequence[Record]

    @cached_property
    def successful_records(self) -> list[Record]:
        """The records of the successful runs."""
        return [record for record in self.records if record.status == "ok"]

    @cached_property
    def first_record(self) -> Record:
        """The first successful record, or the first record if all runs failed."""
        return (self.successful_records or self.records)[0]

    @property
    def trial(self) -> Trial:
        return self.first_record.trial

    @cached_property
    def failure_counts(self) -> dict[str, int]:
        labels = (format_failure(record) for record in self.records if record.status != "ok")
        return dict(sorted(Counter(labels).items()))

    @cached_property
    def settings_source(self) -> str:
        return "; ".join(sorted({record.settings_source for record in self.records}))

    @cached_property
    def last_used(self) -> str:
        """The time at which a command last ran or selected this cell, in ISO 8601."""
        return max(max(record.finished, record.selected or "") for record in self.records)

    @cached_property
    def split_digests(self) -> dict[RunKey, str | None]:
        """The split of every successful run. Records of format 1 have no digest."""
        return {
            get_run_key(record): record.measures.split_digest for record in self.successful_records
        }

    @property
    def has_epochs(self) -> bool:
        """Whether the history holds epochs. Else it holds the candidates of a direct fit."""
        return "epochs" in self.trial.settings or self.first_record.measures.steps is not None

    @cached_property
    def has_reached_epoch_cap(self) -> bool:
        """Whether the setting `epochs`, and not early stopping, ended any run."""
        cap = self.trial.settings.get("epochs")
        epoch_counts = self.get_values_by_run("epochs").values()
        return isinstance(cap, int) and any(count >= cap for count in epoch_counts)

    def get_values_by_run(self, measure: str) -> dict[RunKey, float]:
        """Return the value of `measure` for every successful run that has one."""
        return {
            get_run_key(record): value
            for record in self.successful_records
            if (value := getattr(record.measures, measure)) is not None
        }

    def compute_mean(self, measure: str) -> float | None:
        """Return the mean of `measure` over successful runs, or None if no run has a value."""
        values = [
            value
            for record in self.successful_records
            if (value := getattr(record.measures, measure)) is not None
        ]
        return fmean(values) if values else None


def get_run_key(record: Record) -> RunKey:
    return record.trial.seed, record.trial.run


def group_runs(records: Iterable[Record]) -> list[RunGroup]:
    """Group `records` by cell. The result is independent of their order."""
    by_cell = group_by(sorted(records, key=get_run_key), lambda record: record.trial.cell)
    return [RunGroup(by_cell[cell]) for cell in sorted(by_cell)]


def identify_splits(groups: Sequence[RunGroup]) -> list[dict[RunKey, Hashable]]:
    """Return the split of every successful run, for `groups` on one dataset.

    A run without a digest is identified by its seed and run number.
    """
    recorded_digests = {
        key: digest for group in groups for key, digest in group.split_digests.items() if digest
    }
    return [
        {
            key: digest or recorded_digests.get(key, key)
            for key, digest in group.split_digests.items()
        }
        for group in groups
    ]


def find_comparable[K](groups: Mapping[K, RunGroup]) -> list[K]:
    """Return the keys of the largest set of `groups` with equal splits and no failed run."""
    complete = {key: group for key, group in groups.items() if not group.failure_counts}
    splits = dict(zip(complete, identify_splits(list(complete.values())), strict=True))
    keys_by_splits = group_by(complete, lambda key: frozenset(splits[key].values()))
    return max(
        keys_by_splits.values(), key=lambda keys: (len(keys), len(splits[keys[0]])), default=[]
    )


def find_best[K](groups: Mapping[K, RunGroup], measure: str) -> K | None:
    """Return the key of the comparable group with the highest mean of `measure`, if any."""
    means = {
        key: round(mean, TIE_DIGITS)
        for key in find_comparable(groups)
        if (mean := groups[key].compute_mean(measure)) is not None
    }
    return max(means, key=means.__getitem__, default=None)
