"""An edit also supersedes the results of other models that loaded the edited file."""

import pytest
from helpers.records import make_record

from ld2bench.ipc.requests import TrialRequest
from ld2bench.records.store import RecordStore
from ld2bench.registry.dependencies import DependencyChecker, compute_file_digest
from ld2bench.registry.source import ModelSource
from ld2bench.runner.versions import VersionIndex


@pytest.fixture
def store(tmp_path):
    return RecordStore(tmp_path / "results")


def save_model(store, name, files, dependencies=None):
    model = ModelSource(name=name, path=store.directory.parent / f"{name}.py", files=files)
    record = make_record(name, model_digest=model.digest, dependencies=dependencies or {})
    store.save_record(record)
    store.save_source(record.trial, files)
    return model


def list_models_after_run(store, model):
    trial = make_record(model.name, model_digest=model.digest).trial
    job = TrialRequest.model_construct(trial=trial, model=model)
    VersionIndex(store, [job]).archive_stale_records(DependencyChecker())
    return {record.trial.model for record in store.load_records()[0]}


def test_edit_of_dependency_archives_other_models_that_loaded_it(store, tmp_path):
    path = tmp_path / "helper.py"
    path.write_text("before")
    dependencies = {"model:helper.py": compute_file_digest(path)}
    model = save_model(store, "ours", {"ours.py": "a"}, dependencies)
    save_model(store, "ablation", {"ours.py": "a"}, dependencies)
    save_model(store, "unrelated", {"unrelated.py": "b"}, {"model:helper.py": "other content"})
    assert list_models_after_run(store, model) == {"ours", "ablation", "unrelated"}
    path.write_text("after the edit")
    assert list_models_after_run(store, model) == {"unrelated"}


def test_edit_of_model_file_archives_subclass_and_keeps_copy(store):
    model = save_model(store, "ours", {"ours.py": "before"})
    save_model(store, "subclass", {"subclass.py": "import ours", "ours.py": "before"})
    save_model(store, "copy", {"copy.py": "before"})
    assert list_models_after_run(store, model) == {"ours", "subclass", "copy"}
    edited = ModelSource(name="ours", path=model.path, files={"ours.py": "after"})
    assert list_models_after_run(store, edited) == {"ours", "copy"}
