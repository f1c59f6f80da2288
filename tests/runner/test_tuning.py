from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ld2bench
from ld2bench.records.store import RecordStore
from ld2bench.runner.tuning import apply_tuning, tune_settings
from ld2bench.sparse import filters
from ld2bench.utils.files import read_toml

OPTIONS = {
    "models": "sgc",
    "set": {"epochs": 4, "hops": 1},
    "settings": {"sgc": {"lr": 1e-7}},  # so that the search can improve on the initial settings
}


def load_dataset(permute_test_labels=False):
    graph = ld2bench.load("synth-hetero", scale=0.1)
    split, labels = graph.split(0, 0), graph.labels.copy()
    if permute_test_labels:
        labels[split.test] = np.roll(labels[split.test], 1)
    return ld2bench.load(graph.adjacency(), features=graph.features, labels=labels, split=split)


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("tuning/trials/*.json")}


@pytest.fixture(scope="module")
def resumed_search(build_runner, tmp_path_factory):
    """Run a search of four candidates, then resume it up to ten."""
    directory = tmp_path_factory.mktemp("results")
    tune_settings(build_runner(load_dataset(), tune=4, out=directory, **OPTIONS))
    initial_times = read_modification_times(directory)
    result = tune_settings(build_runner(load_dataset(), tune=10, out=directory, **OPTIONS))
    return SimpleNamespace(
        directory=directory,
        settings_path=result.path,
        initial_times=initial_times,
        summary=result.summaries[0],
        records=RecordStore(directory / "tuning").load_records()[0],
    )


def test_resumed_search_reuses_stored_records(resumed_search):
    final_times = read_modification_times(resumed_search.directory)
    assert final_times.items() > resumed_search.initial_times.items()
    assert (len(resumed_search.initial_times), len(resumed_search.records)) == (4, 10)


def test_search_is_independent_of_test_labels(build_runner, resumed_search, tmp_path):
    dataset = load_dataset(permute_test_labels=True)
    result = tune_settings(build_runner(dataset, tune=10, out=tmp_path, **OPTIONS))
    assert result.summaries == [resumed_search.summary]
    assert {record.measures.score for record in resumed_search.records} == {None}


def test_search_does_not_vary_assigned_settings(resumed_search):
    assert {record.trial.settings["hops"] for record in resumed_search.records} == {1}


def test_search_selects_highest_validation_score(resumed_search):
    best_score = max(record.measures.val_score for record in resumed_search.records)
    assert resumed_search.summary.val_score == best_score > resumed_search.summary.start_val_score


def test_settings_file_holds_only_searched_settings(resumed_search):
    [tables] = read_toml(resumed_search.settings_path)["sgc"].values()
    searched_names = {"layers", "dropout", "lr", "weight_decay", "optimizer", "features"}
    assert set(tables["standard"]["minibatch"]) == {"source", *searched_names}


def test_tuned_settings_reproduce_validation_score(build_runner, resumed_search, tmp_path):
    options = OPTIONS | {"settings": resumed_search.settings_path}
    runner = build_runner(load_dataset(), out=tmp_path, **options)
    [record] = runner.run(runner.plan()).records
    assert record.measures.val_score == resumed_search.summary.val_score
    assert record.settings_source.startswith("search, 10 trials")


def test_tuned_settings_skip_other_dataset_of_same_name(build_runner, resumed_search, caplog):
    datasets = [load_dataset(), load_dataset(permute_test_labels=True)]
    runner = build_runner(datasets, models="sgc", settings=resumed_search.settings_path)
    tuned_job, other_job = runner.plan().jobs
    assert tuned_job.trial.dataset.name == other_job.trial.dataset.name
    assert tuned_job.trial.settings["lr"] == resumed_search.summary.settings["lr"]
    assert other_job.settings_source == "default"
    assert "because they were tuned on other data of that name" in caplog.text


def test_tune_option_plans_all_runs_with_best_settings(build_runner, resumed_search):
    runner = build_runner(load_dataset(), tune=10, runs=2, out=resumed_search.directory, **OPTIONS)
    jobs = apply_tuning(runner).plan().jobs
    expected = resumed_search.summary.settings | OPTIONS["set"]
    assert [job.trial.settings.items() >= expected.items() for job in jobs] == [True, True]


@pytest.mark.integration
def test_concurrent_search_selects_same_candidate(resumed_search, tmp_path):
    frame = ld2bench.tune(load_dataset(), trials=10, jobs=3, device="cpu", out=tmp_path, **OPTIONS)
    assert frame.to_dict("records") == [resumed_search.summary._asdict()]
    assert read_toml(Path(frame.attrs["settings"])) == read_toml(resumed_search.settings_path)


def test_embedding_is_computed_once_per_operator(tmp_path, monkeypatch):
    calls, propagate = [], filters.propagate

    def record_call(*args, **kwargs):
        calls.append(args)
        return propagate(*args, **kwargs)

    monkeypatch.setattr(filters, "propagate", record_call)
    dataset = ld2bench.load("synth-hetero", scale=0.1)
    adjacency = ld2bench.SparseMatrix.as_adjacency(dataset.adjacency())
    graph = ld2bench.Graph(adjacency, dataset.features, embedding_cache_directory=tmp_path)
    first, different, repeated = (
        graph.propagate(adjacency.normalized(exponent, 1 - exponent), [0, 1]).values
        for exponent in (0, 1, 0)
    )
    assert len(calls) == 2
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, different)


def test_settings_searched_without_presets_are_applied_without_presets(build_runner, tmp_path):
    options = {"datasets": "synth-tolokers", "scale": 0.02, "models": "sgc", "out": tmp_path}
    options["set"] = {"epochs": 1}
    result = tune_settings(build_runner(tune=1, presets=False, **options))
    [preset_job] = build_runner(**options).plan().jobs
    [tuned_job] = build_runner(settings=result.path, **options).plan().jobs
    [record] = RecordStore(tmp_path / "tuning").load_records()[0]
    assert tuned_job.trial.settings == record.trial.settings
    assert tuned_job.trial.settings["batch_size"] != preset_job.trial.settings["batch_size"]
    assert tuned_job.settings_source.startswith("search, 1 trials × 1 split, with")
