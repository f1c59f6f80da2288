import tomllib
from dataclasses import replace

import numpy as np
import pytest

import ld2bench
from ld2bench.runner import selection
from ld2bench.runner.suite import PAPER_MODELS

MODULE_CODE = """
import torch

class Net(torch.nn.Module):
    label = "Ours"

    def __init__(self, in_channels, out_channels, hidden_channels=8):
        super().__init__()
        self.first = torch.nn.Linear(in_channels, hidden_channels)
        self.second = torch.nn.Linear(hidden_channels, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.first(x))

class FixedWidth(Net):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 4)
"""
# As release 0.1.0 wrote it: every setting of the winner.
FORMAT_1_SETTINGS = """[sgc.graph.standard.minibatch]
source = "search, 5 trials × 1 split"
epochs = 7
patience = 100
batch_size = 32
lr = 0.0217
weight_decay = 1.5e-05
optimizer = "adamw"
halve_lr_after = 0
features = "raw"
deterministic = false
hops = 3
hidden = 24
layers = 2
dropout = 0.2
"""


@pytest.fixture
def plan_jobs(build_runner):
    return lambda *arguments, **options: build_runner(*arguments, **options).plan().jobs


@pytest.fixture
def module_path(tmp_path):
    (tmp_path / "nets.py").write_text(MODULE_CODE)
    return tmp_path / "nets.py"


def load_user_dataset(**options):
    graph = ld2bench.load("synth-hetero", scale=0.1)
    return ld2bench.load(graph.adjacency(), features=graph.features, labels=graph.labels, **options)


def get_values(jobs, *names):
    return [(job.trial.model, *(job.trial.settings.get(name) for name in names)) for job in jobs]


def test_settings_follow_precedence_order(plan_jobs, tmp_path):
    (tmp_path / "suite.toml").write_text(
        'datasets = ["synth-hetero"]\nmodels = ["mlp", "sgc"]\n'
        "[set]\nlr = 0.1\nhidden = 11\nhops = 5\nmlp.dropout = 0.1\nepochs = 9\n"
    )
    tables = {"mlp": {"hidden": 12, "lr": 0.2, "minibatch": {"lr": 0.3, "source": "manual"}}}
    assignments = {"dropout": 0.4, "epochs": 7, "sgc.epochs": 8}
    mlp, sgc = plan_jobs(suite=tmp_path / "suite.toml", settings=tables, set=assignments)
    names = ("lr", "hidden", "dropout", "epochs", "hops")
    assert [mlp.trial.settings.get(name) for name in names] == [0.3, 12, 0.4, 7, None]
    assert [sgc.trial.settings.get(name) for name in names] == [0.1, 11, 0.4, 8, 5]
    assert mlp.settings_source == "manual, with dropout, epochs set"


def test_later_settings_file_takes_precedence(plan_jobs):
    files = [{"mlp": {"hidden": 5, "full": {"lr": 0.1}}}, {"mlp": {"lr": 0.2}}]
    jobs = plan_jobs(models="mlp", modes="full", settings=files)
    assert get_values(jobs, "hidden", "lr") == [("mlp", 5, 0.2)]


def test_plan_skips_default_models_and_channels_that_are_not_inductive(plan_jobs):
    jobs = {job.trial.model: job for job in plan_jobs(load_user_dataset(inductive=True))}
    assert set(PAPER_MODELS) - set(jobs) == {"linkx"}
    assert "spectral" not in jobs["ld2"].trial.settings["channels"]


def test_plan_rejects_named_model_that_is_not_inductive(plan_jobs):
    with pytest.raises(ld2bench.InputError, match=r"linkx cannot run here.*inductive"):
        plan_jobs(load_user_dataset(inductive=True), models="linkx")


def test_format_1_settings_file_applies_whole(plan_jobs, tmp_path, caplog):
    (tmp_path / "settings.toml").write_text(FORMAT_1_SETTINGS, encoding="utf-8")
    [job] = plan_jobs(load_user_dataset(), models="sgc", settings=tmp_path / "settings.toml")
    expected = tomllib.loads(FORMAT_1_SETTINGS)["sgc"]["graph"]["standard"]["minibatch"]
    assert job.settings_source == expected.pop("source")
    assert job.trial.settings.items() >= expected.items()
    assert "settings" not in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"modes": "full"}, "(standard, full), because they are for --mode minibatch."),
        ({"modes": ["minibatch", "full"]}, "(standard, full), because they are for --mode"),
        ({"protocol": "paper"}, "(paper, minibatch), because they are for --protocol standard."),
    ],
)
def test_plan_explains_settings_of_other_mode_or_protocol(plan_jobs, options, reason, caplog):
    tables = tomllib.loads(FORMAT_1_SETTINGS)
    jobs = plan_jobs(load_user_dataset(), models="sgc", settings=tables, **options)
    assert jobs[-1].trial.settings["hidden"] != 24
    assert f"[sgc.graph.standard.minibatch] do not apply to graph {reason}" in caplog.text


def test_plan_accepts_one_table_for_each_mode(plan_jobs, caplog):
    tables = {"mlp": {"full": {"lr": 0.1}, "minibatch": {"lr": 0.2}}}
    plan_jobs(models="mlp", modes="full", settings=tables)
    assert "settings" not in caplog.text


def test_plan_names_misspelled_tables(plan_jobs, caplog):
    plan_jobs(models="mlp", settings={"mpl": {"lr": 0.1}, "mlp": {"ful": {"lr": 0.1}}, "sgc": {}})
    assert "match nothing in this run: [mpl], [mlp.ful]." in caplog.text


def test_assignment_that_reaches_no_setting_is_not_reported_as_set(plan_jobs, module_path, caplog):
    models = [f"{module_path}:Net", f"{module_path}:FixedWidth"]
    jobs = plan_jobs(models=models, modes="full", set={"hidden": 16, "batch_size": 8})
    assert [job.settings_source for job in jobs] == ["default, with hidden set", "default"]
    assert "hidden has no effect on FixedWidth:" in caplog.text
    assert "batch_size has no effect on Net, FixedWidth: no such setting in full" in caplog.text


@pytest.mark.parametrize("names", [("hidden", "hidden_channels"), ("hidden_channels", "hidden")])
def test_assignment_overrides_table_that_uses_alias(plan_jobs, module_path, names):
    jobs = plan_jobs(
        models=f"{module_path}:Net", settings={"Net": {names[0]: 5}}, set={names[1]: 6}
    )
    assert get_values(jobs, "hidden", "hidden_channels") == [("Net", 6, 6)]


def test_variant_inherits_preset_tables_and_assignments(plan_jobs):
    base, variant = plan_jobs(
        models="ld2",
        modes="full",
        variants={"short": "ld2"},
        settings={"ld2": {"hidden": 12, "hops": 4}},
        set={"ld2.rank": 8, "short.hops": 2},
    )
    assert variant.trial.settings == base.trial.settings | {"hops": 2}
    assert get_values([variant], "halve_lr_after", "hidden", "rank") == [("short", 25, 12, 8)]
    assert (variant.label, variant.base_model, base.base_model) == ("short", "ld2", None)


@pytest.fixture
def ablation_suite(module_path):
    path = module_path.with_name("suite.toml")
    path.write_text(
        'datasets = ["synth-hetero"]\nmodels = ["nets.py:Net", "mlp"]\n'
        '[variants]\nnarrow = "Net"\n[set]\nnarrow.hidden = 2\n'
    )
    return path


def test_tuned_base_model_does_not_undo_suite_ablation(plan_jobs, ablation_suite):
    jobs = plan_jobs(suite=ablation_suite, settings={"Net": {"hidden": 32, "lr": 0.3}})
    assert get_values(jobs[::2], "hidden", "lr") == [("Net", 32, 0.3), ("narrow", 2, 0.3)]


@pytest.mark.parametrize("models", [["mlp"], ["narrow", "mlp"]])
def test_models_option_narrows_suite_variants(plan_jobs, ablation_suite, models):
    assert [job.trial.model for job in plan_jobs(suite=ablation_suite, models=models)] == models


def test_sweep_plans_grid_for_its_model_only(plan_jobs):
    sweep = {"sgc.hops": np.arange(1, 3), "sgc.hidden": [4, 8, 8]}
    mlp, *points = plan_jobs(models=["mlp", "sgc"], sweep=sweep)
    expected = [{"hops": hops, "hidden": hidden} for hops in (1, 2) for hidden in (4, 8)]
    assert (mlp.sweep, [job.sweep for job in points]) == ({}, expected)
    assert all(job.sweep.items() <= job.trial.settings.items() for job in points)


def test_sweep_without_model_skips_models_that_lack_setting(plan_jobs):
    jobs = plan_jobs(models=["mlp", "sgc"], sweep={"hops": [1, 2]})
    assert [job.sweep for job in jobs] == [{}, {"hops": 1}, {"hops": 2}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": {"sgc": "mlp"}}, "must differ from every model's name; got 'sgc'"),
        ({"variants": {"a.b": "mlp"}}, "contain no '.'"),
        ({"variants": {"wide": "mpl"}}, "In the variant wide: .*Did you mean mlp"),
        ({"sweep": {"sgc.hops": [1]}}, "Unknown model in this run 'sgc'"),
        ({"sweep": {"mlp.hiden": [1]}}, "Did you mean hidden"),
        ({"sweep": {"hiden": [1]}}, "Did you mean hidden"),
        ({"sweep": {"mlp.hidden": [8, -1]}}, "hidden = -1"),
        ({"sweep": {"hidden": range(200), "layers": range(200)}}, "at most 10,000 points"),
    ],
)
def test_plan_rejects_invalid_variant_or_sweep(plan_jobs, options, message):
    with pytest.raises(ld2bench.InputError, match=message):
        plan_jobs(models="mlp", **options)


def test_jobs_carry_dataset_notes(plan_jobs):
    dataset = ld2bench.load("synth-hetero", scale=0.1)
    dataset = replace(dataset, manifest=dataset.manifest.model_copy(update={"notes": ["A note."]}))
    assert [job.dataset_notes for job in plan_jobs(dataset, models="mlp")] == [["A note."]]


@pytest.mark.parametrize("error", [MemoryError(), OSError("Input/output error"), KeyError("x")])
def test_dataset_that_fails_to_load_does_not_stop_others(build_runner, monkeypatch, error):
    def load_or_fail(source, **options):
        if source == "synth-binary":
            raise error
        return ld2bench.load(source, **options)

    monkeypatch.setattr(selection, "load", load_or_fail)
    plan = build_runner(["synth-binary", "synth-hetero"], models="mlp").plan()
    assert [job.trial.dataset.name for job in plan.jobs] == ["synth-hetero-x0.1"]
    [message] = plan.unavailable
    assert message.startswith(f"The dataset synth-binary failed to load: {type(error).__name__}")


def test_invalid_user_dataset_stops_plan(plan_jobs, tmp_path):
    (tmp_path / "graph.npz").write_text("not an archive")
    with pytest.raises(ld2bench.InputError, match=r"graph\.npz"):
        plan_jobs(["synth-hetero", tmp_path / "graph.npz"], models="mlp")
