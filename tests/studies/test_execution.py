"""Studies from options to output files, on tiny graphs."""

import csv
import json
import shutil
import subprocess
from contextlib import nullcontext

import numpy as np
import pytest
from helpers.trials import run_cli

import ld2bench
from ld2bench.errors import InputError
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import Runner
from ld2bench.runner.options import RunOptions
from ld2bench.studies import STUDIES, execution
from ld2bench.studies.definitions import embeddings

pytestmark = pytest.mark.integration

TINY_OPTIONS = {"datasets": ["synth-hetero"], "scale": 0.05, "runs": 1}
TINY_SETTINGS = {"epochs": 2, "hidden": 8}


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(ResourceLimits(device="cpu", threads=1)) as local_executor:
        yield local_executor


@pytest.fixture
def run_tiny_study(executor, monkeypatch, tmp_path):
    """Return a function that runs a study. All tests reuse one fork server."""

    def open_runner(experiment):
        return nullcontext(Runner(experiment, executor, executor))

    def run_study(name, set=(), **options):
        options = RunOptions(set=TINY_SETTINGS | dict(set), out=tmp_path, **TINY_OPTIONS | options)
        return execution.run_study(name, options)

    monkeypatch.setattr(execution, "open_runner", open_runner)
    return run_study


def read_table_rows(result, table_name):
    (path,) = result.directory.glob(f"tables/{table_name}*.csv")
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def read_records(result):
    return RecordStore(result.directory).load_records()[0]


def test_swept_values_override_settings_file(run_tiny_study):
    result = run_tiny_study(
        "hops",
        {"ld2.hops": "3,1", "channels": ["two_hop", "identity"]},
        settings={"ld2": {"two_hop_hops": 7, "channels": "spectral", "lr": 0.03}},
    )
    trial_settings = [record.trial.settings for record in read_records(result)]
    swept_values = {(*settings["channels"], settings["hops"]) for settings in trial_settings}
    assert swept_values == {("two_hop", 1), ("two_hop", 3), ("identity", 3)}
    for settings in trial_settings:
        assert (settings["two_hop_hops"], settings["lr"]) == (None, 0.03)


def test_hops_tables_show_mean_scores(run_tiny_study):
    result = run_tiny_study("hops", {"hops": "3,1", "channels": ["two_hop", "identity"]}, runs=2)
    records = [record for record in read_records(result) if record.trial.settings["hops"] == 1]
    for split, measure in (("test", "score"), ("validation", "val_score")):
        two_hop_row, identity_row = read_table_rows(result, f"hops-{split}")
        expected = 100 * np.mean([getattr(record.measures, measure) for record in records])
        assert float(two_hop_row["Hops 1 mean"]) == pytest.approx(expected)
        assert identity_row["Hops 1"] == identity_row["Hops 3"]


def test_repeated_study_runs_no_trial_and_rewrites_no_file(
    run_tiny_study, executor, monkeypatch, tmp_path
):
    sweep = {"hops": "3,1", "channels": "two_hop"}
    result = run_tiny_study("hops", sweep)
    assert [path.name for path in tmp_path.iterdir()] == ["studies"]
    mtimes = {path: path.stat().st_mtime_ns for path in result.directory.glob("[trp]*/*")}
    assert {path.suffix for path in mtimes} == {".json", ".md", ".tex", ".csv", ".png", ".pdf"}

    monkeypatch.setattr(executor, "send_request", lambda *_: pytest.fail("a model was loaded"))
    monkeypatch.setattr(executor, "run", lambda *_: pytest.fail("a trial ran"))
    assert run_tiny_study("hops", sweep).tables == result.tables
    assert {path: path.stat().st_mtime_ns for path in mtimes} == mtimes


def test_normalization_study_passes_norm_to_model(run_tiny_study):
    result = run_tiny_study("normalization", {"norm": [0, 1], "channels": "two_hop, high_pass"})
    records = read_records(result)
    assert sorted(record.trial.settings["norm"] for record in records) == [0, 1]
    assert records[0].trial.settings["channels"] == ["two_hop", "high_pass"]
    assert records[0].history.loss != records[1].history.loss


def test_spectrum_study_matches_dense_eigenvalues(run_tiny_study):
    adjacency = ld2bench.load("synth-hetero", scale=0.05).adjacency().toarray()
    magnitudes = np.sort(abs(np.linalg.eigvalsh(adjacency)))[::-1]
    captured_percentage = 100 * np.square(magnitudes[:20]).sum() / adjacency.sum()
    expected = [magnitudes[0], magnitudes[9] / magnitudes[0], captured_percentage]

    (row,) = read_table_rows(run_tiny_study("spectrum", {"rank": 20}), "spectrum")
    actual = [float(row[name]) for name in ("|μ(1)|", "|μ(k) / μ(1)| k = 10", "Kept (%)")]
    assert actual == pytest.approx(expected, rel=1e-4)
    assert not row["|μ(k) / μ(1)| k = 100"]


def test_convergence_study_reports_time_to_best_validation_epoch(run_tiny_study):
    result = run_tiny_study("convergence", {"epochs": 6}, models=["ld2", "mlp"])
    rows = {row["Model"]: row for row in read_table_rows(result, "convergence")}
    assert list(rows) == ["MLP", "LD²"]
    for record in read_records(result):
        best_index = record.measures.best_epoch - 1  # the loss breaks ties on the score
        assert record.history.val_score[best_index] == max(record.history.val_score)
        expected = record.history.train_s[best_index]
        assert float(rows[record.label]["To best (s)"]) == pytest.approx(expected)


def test_precompute_scaling_study_scales_features_and_rank_by_width(run_tiny_study):
    result = run_tiny_study("precompute-scaling", {"hops": 2, "width": [1, 0.25], "ld2.rank": 16})
    records = sorted(read_records(result), key=lambda record: record.trial.dataset.features)
    widths = [(record.trial.dataset.features, record.trial.settings["rank"]) for record in records]
    assert widths == [(8, 4), (32, 16)]
    times = [float(row["Hops 2"]) for row in read_table_rows(result, "precompute-time")]
    assert times == pytest.approx([record.measures.precompute_s for record in records])


def test_embeddings_study_replaces_spectral_channel(run_tiny_study):
    result = run_tiny_study("embeddings", {"channels": "identity", "rank": 8, "node2vec_walks": 1})
    assert result.results.exit_status == 0
    records = {record.trial.settings["embedding"]: record for record in read_records(result)}
    losses = {name: record.history.loss for name, record in records.items()}
    # Standardization cancels the only difference between these two.
    assert losses["a"] == pytest.approx(losses.pop("a3"), rel=1e-4)
    assert len({loss[0] for loss in losses.values()}) == 4
    parameter_counts = {name: record.measures.parameters for name, record in records.items()}
    extra_parameter_count = parameter_counts["shortest_paths"] - parameter_counts["a2"]
    assert extra_parameter_count == (100 - 8) * TINY_SETTINGS["hidden"]


def test_a2_embedding_matches_unmodified_ld2(run_tiny_study):
    variant = run_tiny_study("embeddings", {"channels": "identity", "rank": 8, "embedding": "a2"})
    original = run_tiny_study("hops", {"channels": "spectral,identity", "rank": 8, "hops": 1})
    assert read_records(variant)[0].history.loss == read_records(original)[0].history.loss


def test_shortest_paths_are_skipped_above_node_limit(run_tiny_study, monkeypatch, caplog):
    monkeypatch.setattr(embeddings, "MAX_SHORTEST_PATH_NODES", 99)
    result = run_tiny_study("embeddings", {"embedding": "a2,shortest_paths"})
    assert read_table_rows(result, "embeddings")[1]["Measured Score"] == "(too large)"
    assert len(read_records(result)) == 1
    assert "its 100 nodes" in caplog.text


NOISE_LEVELS = {"push_threshold": 0.01, "edge_removal": 0.5, "attribute_noise": 1}


def test_derived_datasets_use_settings_of_original(run_tiny_study):
    settings = {"ld2": {"synth-hetero-x0.05": {"lr": 0.03}}}
    records = read_records(run_tiny_study("noise", NOISE_LEVELS, settings=settings))
    assert [record.trial.settings["lr"] for record in records] == [0.03] * 4
    assert len({record.trial.dataset.name for record in records}) == 3


def test_noise_table_compares_variants_with_baseline(run_tiny_study):
    rows = read_table_rows(run_tiny_study("noise", NOISE_LEVELS), "noise")
    baseline_row, push_row, *derived_rows = rows
    assert float(push_row["Push error"]) > 0
    assert not baseline_row["Push error"]
    for row in (push_row, *derived_rows):
        expected = float(row["Score mean"]) - float(baseline_row["Score mean"])
        assert float(row["Change"]) == pytest.approx(expected, abs=1e-6)


def test_homophily_study_marks_datasets_as_generated(run_tiny_study):
    result = run_tiny_study("homophily", {"homophily": [0, 1]}, models=["sgc"])
    assert sorted(record.trial.dataset.homophily_1hop for record in read_records(result)) == [0, 1]
    assert all("Generated, not real" in " ".join(table.notes) for table in result.tables)


def test_homophily_study_rejects_user_dataset(run_tiny_study):
    dataset = ld2bench.load(np.eye(40, k=1), features=np.eye(40), labels=np.arange(40) % 2)
    with pytest.raises(InputError, match="must be a generated graph"):
        run_tiny_study("homophily", datasets=[dataset], models=["sgc"])


@pytest.mark.parametrize(
    ("name", "sweep"), [("spectrum", {}), ("hops", {}), ("precompute-scaling", {"width": 1})]
)
def test_timeouts_appear_in_tables(run_tiny_study, executor, monkeypatch, name, sweep):
    monkeypatch.setattr(executor, "limits", executor.limits.model_copy(update={"timeout_s": 0.001}))
    result = run_tiny_study(name, {"hops": 2, "channels": "two_hop"} | sweep)
    assert result.results.exit_status == 0
    assert "(>0.001s)" in [cell.text for cell in result.tables[0].rows[0]]
    assert result.tables[-1].name.startswith("failures")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hop", {}, "Did you mean hops"),
        ("hops", {"models": ["mlp"]}, "takes no --model"),
        ("hops", {"modes": ["full", "minibatch"]}, "single mode"),
        ("hops", {"set": {"hops": [2, 99]}}, "hops = 99"),
        ("hops", {"set": {"hops": []}}, "at least 1"),
        ("hops", {"set": {"channels": "two_hp"}}, "Did you mean two_hop"),
        ("noise", {"set": {"edge_removal": 40}}, "less than 1"),
        ("embeddings", {"set": {"embedding": "deepwalk"}}, "node2vec"),
        ("toy", {}, "Unknown setting"),
    ],
)
def test_invalid_input_is_rejected_before_any_output(
    run_tiny_study, tmp_path, name, options, message
):
    with pytest.raises(InputError, match=message):
        run_tiny_study(name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_toy_report_compiles_with_pdflatex(tmp_path):
    options = RunOptions(set={"hops": list(range(1, 11))}, out=tmp_path)
    directory = execution.run_study("toy", options).directory
    assert len(list(directory.glob("plots/*.pdf"))) == 3
    subprocess.run(["pdflatex", "-interaction=batchmode", "report"], cwd=directory, check=True)


def test_study_command_reports_unavailable_datasets(tmp_path):
    process = run_cli("study", "noise", "--out", tmp_path, env={"LD2BENCH_DATA": str(tmp_path)})
    assert (process.returncode, process.stdout) == (1, "")
    for text in ("penn94", "genius", "Unavailable datasets: 2"):
        assert text in process.stderr


def test_list_command_shows_all_studies():
    rows = json.loads(run_cli("list", "studies", "--json").stdout)
    assert [row["name"] for row in rows] == list(STUDIES)
