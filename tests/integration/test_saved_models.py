"""`--save-models` in trial processes, and with resumed runs."""

import shutil

from helpers.saved_models import assert_equal_probabilities, read_predictions

import ld2bench
from ld2bench.records.store import RecordStore

OPTIONS = {"models": ["sgc"], "runs": 1}


def test_saving_models_later_renews_predictions(run, tiny_dataset, tmp_path):
    store = RecordStore(tmp_path / "results")
    run(**OPTIONS, save_predictions=True)
    [record] = run(**OPTIONS, save_models=True)
    actual = ld2bench.predict(store.get_model_directory(record.trial), tiny_dataset, device="cpu")
    expected = read_predictions(store.get_predictions_path(record.trial))
    assert_equal_probabilities(actual.set_index("node"), expected)
    assert run(**OPTIONS, save_models=True, save_predictions=True) == [record]


def test_corrupt_model_is_saved_again(run, tmp_path):
    [record] = run(**OPTIONS, save_models=True)
    directory = RecordStore(tmp_path / "results").get_model_directory(record.trial)
    expected = shutil.copy(directory / "weights.safetensors", tmp_path)
    (directory / "weights.safetensors").write_bytes(b"")
    run(**OPTIONS, save_models=True)
    assert (directory / "weights.safetensors").read_bytes() == (tmp_path / expected).read_bytes()
