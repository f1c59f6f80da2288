"""The search for one model on one dataset in one mode, on validation scores.

Candidates are proposed in batches. Each batch depends on a fixed prefix of the results, so the
order in which trials finish, and hence the number of concurrent trials, changes no candidate.
"""

import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from ld2bench.errors import InputError, make_unknown_name_error
from ld2bench.ipc.pruning import get_pruning_threshold
from ld2bench.ipc.requests import TrialRequest, TuningOptions
from ld2bench.records import Failure, Record
from ld2bench.runner.experiment import Runner
from ld2bench.runner.inspection import inspect_model
from ld2bench.runner.overrides import SettingsLayer, merge_layers
from ld2bench.runner.plan import Plan
from ld2bench.utils.hashing import derive_seed

logger = logging.getLogger(__name__)

# By setting name: {"choices": [...]} or {"range": [low, high]}. The domain of `weight_decay` also
# has {"optimizer": [name]}, the optimizer that its values are for.
SearchSpace = dict[str, dict[str, list]]

_BATCH_SIZE = 4
_STARTUP_RESULT_COUNT = 7  # the sampled results of two batches; sampling is random until then
# Pruning starts after both counts. The step count of each later check is twice the previous one.
_MIN_PRUNING_STEP_COUNT = 200
_MIN_PRUNING_EPOCH_COUNT = 20
_PRUNING_CHECK_COUNT = 7
_SCORE_ROUNDING_ERROR = 1e-6  # of `History.val_score`
# Decoupled decay is multiplied by the learning rate, so it needs larger values than an L2 penalty.
_WEIGHT_DECAY_SCALES = {"adam": 1, "adamw": 100}


@dataclass(frozen=True)
class Candidate:
    """An evaluated combination of settings."""

    records: list[Record]  # one per run
    pruned: bool

    @property
    def score(self) -> float | None:
        """The mean validation score, or None if any run failed."""
        scores = [record.measures.val_score for record in self.records]
        if not scores or None in scores:
            return None
        return statistics.fmean(score for score in scores if score is not None)

    @property
    def loss(self) -> float:
        """The mean validation loss at the best epochs, or infinity if one is unknown."""
        losses = (record.measures.val_loss for record in self.records)
        return statistics.fmean(math.inf if loss is None else loss for loss in losses)


class _Proposal(NamedTuple):
    optuna_trial: optuna.Trial | None  # None for the initial settings, which are not sampled
    jobs: list[TrialRequest]  # one per run; empty if the settings are invalid


def compute_pruning_thresholds(candidates: Sequence[Candidate], run_index: int) -> dict[int, float]:
    """Return, by optimizer step count, the median best validation score of `candidates` by then."""
    records = [
        candidate.records[run_index] for candidate in candidates if candidate.score is not None
    ]
    # A model without gradients has no steps, and is never pruned.
    curves = [
        (record.history.val_score, record.measures.steps / len(record.history.val_score))
        for record in records
        if record.measures.steps
    ]
    if len(curves) < _BATCH_SIZE:
        return {}
    median_epoch_steps = statistics.median(epoch_steps for _, epoch_steps in curves)
    first_count = max(_MIN_PRUNING_STEP_COUNT, round(_MIN_PRUNING_EPOCH_COUNT * median_epoch_steps))
    thresholds = {}
    for step_count in (first_count << index for index in range(_PRUNING_CHECK_COUNT)):
        scores = [max(curve[: math.ceil(step_count / steps)]) for curve, steps in curves]
        thresholds[step_count] = statistics.median(scores) - _SCORE_ROUNDING_ERROR
    return thresholds


def select_best_candidate(candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the unpruned candidate with the highest validation score, then the lowest loss."""
    completed = [
        candidate
        for candidate in candidates
        if candidate.score is not None and not candidate.pruned
    ]
    return max(completed, key=lambda candidate: (candidate.score, -candidate.loss), default=None)


def format_space(space: SearchSpace) -> str:
    """Format `space` as "hidden in [64, 128]; lr from 0.001 to 0.05"."""
    return "; ".join(f"{name} {_format_domain(domain)}" for name, domain in space.items())


def _format_domain(domain: dict[str, list]) -> str:
    text = (
        f"in {domain['choices']}"
        if "choices" in domain
        else "from {} to {}".format(*domain["range"])
    )
    return f"{text} with {domain['optimizer'][0]}" if "optimizer" in domain else text


def _build_distribution(domain: dict[str, list]) -> BaseDistribution:
    if "choices" in domain:
        # Sample an index, because Optuna does not support a list as a choice.
        return CategoricalDistribution(range(len(domain["choices"])))
    low, high = domain["range"]
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=low > 0)
    return FloatDistribution(low, high, log=low > 0)


def _decode_parameter(value: Any, domain: dict[str, list]) -> Any:
    """Return the choice at index `value`, or the number `value` to three significant digits."""
    if "choices" in domain:
        return domain["choices"][value]
    rounded = float(f"{value:.3g}")
    return int(rounded) if isinstance(value, int) else rounded


def _was_pruned(job: TrialRequest, record: Record) -> bool:
    thresholds = job.search.pruning_thresholds if job.search else {}
    threshold = get_pruning_threshold(thresholds, record.measures.steps or 0)
    return (record.measures.val_score or 0) < threshold


class HyperparameterSearch:
    """A state machine: `propose_jobs` returns jobs, and `add_record` receives their results.

    The settings of `initial_job`, which `run` would use, are the first candidate.
    """

    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        initial_job: TrialRequest,
        candidate_count: int,
        reuse_key: str,
    ) -> None:
        trial = initial_job.trial
        self.initial_job = initial_job
        self._runner = runner
        self._reuse_key = reuse_key
        self._configuration = plan.configurations[trial.cell]
        self._inspection = plan.inspections[trial.model]
        merged = merge_layers(self._configuration.layers, self._inspection.aliases)
        self.table_source = merged.table_source
        self.uses_presets = merged.uses_presets
        self.space = self._build_space(merged.assigned_keys)
        self._distributions = self._build_distributions()
        self.candidate_count = candidate_count if self.space else 1
        self.candidates: list[Candidate] = []
        self._proposals: list[_Proposal] = []
        self._jobs: dict[str, TrialRequest] = {}  # by trial id
        self._records: dict[str, Record] = {}  # by trial id
        seed = derive_seed(trial.seed, trial.model, "search") % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_STARTUP_RESULT_COUNT)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def add_record(self, record: Record) -> None:
        self._records[record.trial.id] = record

    def propose_jobs(self) -> list[TrialRequest]:
        """Return the new jobs of every batch whose prerequisite results have arrived."""
        job_count = len(self._jobs)
        while (start := len(self._proposals)) < self.candidate_count:
            # A batch does not wait for its predecessor, so two are in flight. Only the first is
            # awaited, because it provides the pruning thresholds.
            if not self._collect_candidates(max(start - _BATCH_SIZE, min(start, _BATCH_SIZE))):
                break
            self._proposals += self._propose_batch(start)
        else:
            self._collect_candidates(self.candidate_count)
        return list(self._jobs.values())[job_count:]

    def _build_space(self, fixed_keys: set[str]) -> SearchSpace:
        """Return the model's space without `fixed_keys` and the settings that the mode ignores."""
        space, inspection, trial = {}, self._inspection, self.initial_job.trial
        for key, domain in inspection.search.items():
            if key not in inspection.fields:
                error = make_unknown_name_error("setting", key, inspection.fields)
                raise InputError(f"In the search space of {trial.model}: {error}")
            name = inspection.aliases.get(key, key)
            if name in trial.settings and name not in fixed_keys:
                space[name] = domain
        return space

    def _build_distributions(self) -> dict[str, BaseDistribution]:
        distributions = {}
        for name, domain in self.space.items():
            try:
                distributions[name] = _build_distribution(domain)
            except (TypeError, ValueError):
                raise InputError(
                    f"The search space of {self.initial_job.trial.model}.{name} must be a nonempty "
                    f"list or a (low, high) tuple of numbers; got {next(iter(domain.values()))}."
                ) from None
        return distributions

    def _collect_candidates(self, count: int) -> bool:
        """Report the first `count` results to the sampler, in order. Return False if one is due."""
        for optuna_trial, jobs in self._proposals[len(self.candidates) : count]:
            if any(job.trial.id not in self._records for job in jobs):
                return False
            records = [self._records[job.trial.id] for job in jobs]
            candidate = Candidate(records, pruned=any(map(_was_pruned, jobs, records)))
            self.candidates.append(candidate)
            if optuna_trial:
                state = TrialState.FAIL if candidate.score is None else None
                self._study.tell(optuna_trial, candidate.score, state=state)
        return True

    def _propose_batch(self, start: int) -> Iterator[_Proposal]:
        """Sample the batch that begins at index `start`, and validate it in one request."""
        optuna_trials = [
            self._study.ask(self._distributions) if index else None
            for index in range(start, min(start + _BATCH_SIZE, self.candidate_count))
        ]
        configurations = [
            self._configuration.add_layer(SettingsLayer(self._decode_settings(optuna_trial)))
            for optuna_trial in optuna_trials
        ]
        model, aliases = self.initial_job.model, self._inspection.aliases
        queries = [configuration.build_query(aliases) for configuration in configurations]
        inspection = inspect_model(model, queries, self._runner.local_executor)
        for index, optuna_trial in enumerate(optuna_trials):
            if isinstance(inspection, Failure):
                reason: str | None = inspection.message
            else:
                resolved = inspection.cases[index]
                reason = resolved.invalid or resolved.unsupported
            if reason:
                logger.warning("Skipping a candidate of %s. %s", model.name, reason)
                yield _Proposal(optuna_trial, [])
            else:
                suite = self._runner.experiment.suite
                jobs = configurations[index].build_jobs(suite, resolved, aliases)
                yield _Proposal(optuna_trial, [self._register_job(job) for job in jobs])

    def _decode_settings(self, optuna_trial: optuna.Trial | None) -> dict[str, Any]:
        parameters = optuna_trial.params if optuna_trial else {}
        settings = {
            name: _decode_parameter(value, self.space[name]) for name, value in parameters.items()
        }
        if "weight_decay" in settings and "optimizer" in self.space["weight_decay"]:
            (domain_optimizer,) = self.space["weight_decay"]["optimizer"]
            optimizer = settings.get("optimizer", self.initial_job.trial.settings["optimizer"])
            factor = _WEIGHT_DECAY_SCALES[optimizer] / _WEIGHT_DECAY_SCALES[domain_optimizer]
            if factor != 1:
                settings["weight_decay"] = float(f"{factor * settings['weight_decay']:.3g}")
        return settings

    def _register_job(self, job: TrialRequest) -> TrialRequest:
        """Add the pruning thresholds to `job`. A repeated candidate gets the first one's job."""
        thresholds = compute_pruning_thresholds(self.candidates, job.trial.run)
        options = TuningOptions(pruning_thresholds=thresholds, reuse_key=self._reuse_key)
        return self._jobs.setdefault(job.trial.id, job.model_copy(update={"search": options}))
