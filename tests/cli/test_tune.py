import pytest
from helpers.trials import run_cli

from ld2bench.utils.files import read_toml


@pytest.mark.integration
def test_tune_preserves_tables_of_other_models(tmp_path):
    (tmp_path / "settings.toml").write_text("[linkx]\nhidden = 5\n")
    flags = "--dataset synth-hetero --scale 0.1 --model mlp --trials 2 --set epochs=2 --threads 1"
    process = run_cli("tune", *flags.split(), "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    tables = read_toml(tmp_path / "settings.toml")
    assert tables["linkx"] == {"hidden": 5}
    table = tables["mlp"]["synth-hetero-x0.1"]["standard"]["minibatch"]
    searched_settings = {"hidden", "layers", "dropout", "lr", "weight_decay"}
    assert set(table) == {"source", "optimizer", "features", *searched_settings}
    assert "The search space of mlp (minibatch): " in process.stderr
    assert "; hidden in [64, 128, 256]" in process.stderr
    assert "settings.toml --set epochs=2 ..." in process.stderr
    assert f"hidden={table['hidden']} " in process.stdout
