"""Factories for synthetic records."""

import numpy as np

from ld2bench.records import DatasetInfo, Environment, Failure, History, Measures, Record, Trial
from ld2bench.records.store import RecordStore

MARKUP_NAME = "a|b_<i>&%$"  # has special characters of markdown, HTML and LaTeX
FORMULA_NAME = "=1+1"  # a spreadsheet formula

_DEFAULT_MEASURES = {
    "majority_accuracy": 0.3,
    "majority_score": 0.3,
    "precompute_s": 0.5,
    "train_s": 2.0,
    "validate_s": 0.25,
    "infer_s": 0.01,
    "epochs": 3,
    "best_epoch": 2,
    "steps": 6,
    "peak_ram_bytes": 2**30,
    "baseline_ram_bytes": 2**28,
    "parameters": 1234,
    "model_bytes": 4936,
}


def make_dataset(name="graph", **overrides):
    fields = {
        "name": name,
        "digest": "d" * 20,
        "origin": "user",
        "protocol": "standard",
        "task": "multiclass",
        "metric": "accuracy",
        "nodes": 1000,
        "edges": 5000,
        "features": 16,
        "classes": 5,
        "unlabelled": 0,
        "directed": False,
        "inductive": False,
        "official_splits": 0,
        "standardize": False,
        "homophily_1hop": 0.25,
        "homophily_2hop": None,
        "majority_accuracy": 0.3,
    }
    return DatasetInfo(**fields | overrides)


def make_record(model="mlp", score=0.7, run=0, dataset=None, status="ok", **overrides):
    """Build a record. `overrides` may name any field of Record, Trial, Environment or Measures."""

    def build_model(model_class, **defaults):
        names = overrides.keys() & model_class.model_fields.keys()
        return model_class(**defaults | {name: overrides.pop(name) for name in names})

    trial = build_model(
        Trial,
        dataset=dataset or make_dataset(),
        model=model,
        model_digest="m" * 20,
        settings={"lr": 0.01, "hidden": 64},
        mode="minibatch",
        precision="fp32",
        seed=0,
        run=run,
    )
    if status == "ok":
        failure = None
        measures = {"score": score, "val_score": score, "accuracy": score, **_DEFAULT_MEASURES}
        history = History(train_s=[0.5, 1.2, 2.0], val_score=[0.3, 0.6, 0.5], loss=[2, 1, 0.8])
    else:
        failure = Failure(phase="train", message=f"ended in {status}")
        measures = {}
        history = History()
    record = build_model(
        Record,
        trial=trial,
        label=model.upper() if model.isalpha() else model,
        settings_source="default",
        status=status,
        failure=failure,
        timeout_s=12 * 3600,
        max_ram_bytes=2**34,
        finished="2025-01-01T00:00:00+00:00",
        measures=build_model(Measures, **measures),
        history=history,
        environment=build_model(
            Environment, device="cpu", cpu="Test CPU", threads=2, system="Linux", versions={}
        ),
    )
    assert not overrides, f"unknown fields: {overrides}"
    return record


def make_runs(model, scores, dataset=None, **overrides):
    """Build one record per score, with consecutive run numbers."""
    return [
        make_record(model, score, run, dataset, **overrides) for run, score in enumerate(scores)
    ]


def make_sweep(model, key, scores_by_value, dataset=None, **overrides):
    """Build one record per value of the setting `key`, from (validation, test) scores."""
    settings = overrides.pop("settings", {"lr": 0.01, "hidden": 64})
    return [
        make_record(
            model,
            score,
            dataset=dataset,
            val_score=val_score,
            settings=settings | {key: value},
            sweep={key: value},
            **overrides,
        )
        for value, (val_score, score) in scores_by_value.items()
    ]


def make_grid(models, datasets, run_count, seed=0):
    """Build records with random scores and times for every model on every dataset."""
    rng = np.random.default_rng(seed)
    return [
        make_record(model, mean + rng.normal(0, 0.02), run, dataset, train_s=rng.uniform(1, 9))
        for dataset in datasets
        for model, mean in zip(models, rng.uniform(0.4, 0.8, len(models)), strict=True)
        for run in range(run_count)
    ]


def store_records(directory, records):
    """Write `records` to the results directory `directory`, and return it."""
    for record in records:
        RecordStore(directory).save_record(record)
    return directory
