"""The link to the saved model that validation scores choose."""

from helpers.records import make_record

from ld2bench.records.store import RecordStore
from ld2bench.runner.best_models import link_best_models


def make_scored_record(model, run, val_score, score=0.5):
    return make_record(model, score, run, val_score=val_score)


def save_models(store, records):
    for record in records:
        store.get_model_directory(record.trial).mkdir(parents=True)


def test_link_targets_best_run_of_best_mean_validation_score(tmp_path):
    store = RecordStore(tmp_path)
    records = [
        make_scored_record("mlp", 0, 0.9, score=1),
        make_scored_record("mlp", 1, 0.5, score=1),
        make_scored_record("sgc", 0, 0.7, score=0.9),
        make_scored_record("sgc", 1, 0.8, score=0.1),
    ]
    save_models(store, records)
    [(name, directory)] = link_best_models(store, records).items()
    assert directory == store.get_model_directory(records[3].trial)
    assert store.get_best_model_link(name).resolve() == directory.resolve()


def test_unsaved_model_is_no_candidate(tmp_path):
    store = RecordStore(tmp_path)
    records = [make_scored_record("mlp", 0, 0.9), make_scored_record("sgc", 0, 0.7)]
    save_models(store, records[1:])
    expected = store.get_model_directory(records[1].trial)
    assert list(link_best_models(store, records).values()) == [expected]


def test_link_is_removed_with_last_saved_model(tmp_path):
    store, records = RecordStore(tmp_path), [make_scored_record("mlp", 0, 0.9)]
    save_models(store, records)
    link_best_models(store, records)
    store.delete_trial(records[0].trial)
    assert link_best_models(store, records) == {}
    assert not list((tmp_path / "models").iterdir())
