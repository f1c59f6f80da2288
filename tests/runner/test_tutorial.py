"""docs/tutorial.md runs as written, and ends with one row for each model."""

import csv
import re
import shlex
from collections import Counter
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from ld2bench import api
from ld2bench.cli import app
from ld2bench.executors.debug import DebugExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.records.store import RecordStore
from ld2bench.registry.source import find_model
from ld2bench.runner import experiment
from ld2bench.utils.files import read_toml

pytestmark = pytest.mark.integration

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
MODEL_PATH = Path("hilo.py")
ROWS = {"MLP": "mlp", "GCN": "gcn", "HiLo, no high pass": "no-high", "HiLo (ours)": "hilo"}


def run_code_block(language, code):
    if language == "python":
        MODEL_PATH.write_text(code)
    elif language == "toml":
        Path("paper.toml").write_text(code)
    elif language == "diff":
        old_line, new_line = (line[1:] for line in code.splitlines())
        MODEL_PATH.write_text(MODEL_PATH.read_text().replace(old_line, new_line))
    elif language == "sh":
        for line in code.replace("\\\n", " ").splitlines():
            result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tutorial")
    limits = ResourceLimits(device="cpu", threads=1)
    with chdir(directory), pytest.MonkeyPatch.context() as patch, DebugExecutor(limits) as executor:
        # Trials run in this process, one at a time, since fork servers take seconds to start.
        patch.setattr(experiment, "LocalExecutor", lambda limits: nullcontext(executor))
        patch.setattr(experiment, "ConcurrentExecutor", lambda executor, job_count: executor)
        # The plots of the intermediate reports would take as long as the trials.
        patch.setattr(api, "write_report", partial(api.write_report, plots=False))
        for token in MarkdownIt().parse(PAGE.read_text("utf-8")):
            if token.type == "fence":
                run_code_block(token.info, token.content)
    records, _ = RecordStore(directory / "results").load_records()
    digest = find_model(directory / MODEL_PATH).digest
    current_records = [
        record
        for record in records
        if record.trial.model_digest == digest or record.trial.model in ("mlp", "gcn")
    ]
    return SimpleNamespace(directory=directory, records=records, current_records=current_records)


def test_code_edit_repeats_only_trials_of_edited_model(tutorial):
    superseded = [
        record
        for path in tutorial.directory.glob("results/superseded/*")
        for record in RecordStore(path).load_records()[0]
    ]
    trial_counts = Counter(record.trial.model for record in tutorial.records + superseded)
    assert trial_counts == {"hilo": 6, "no-high": 6, "mlp": 3, "gcn": 3}


def test_scores_table_has_one_row_per_model_with_current_score(tutorial):
    path = tutorial.directory / "paper/tables/scores-standard-full-fp32.csv"
    _, *rows, majority_row = csv.reader(path.read_text("utf-8").splitlines())
    assert [row[0] for row in [*rows, majority_row]] == [*ROWS, "Majority class"]
    for label, _, mean, *_ in rows:
        expected = fmean(
            record.measures.score
            for record in tutorial.current_records
            if record.trial.model == ROWS[label]
        )
        assert float(mean) == pytest.approx(100 * expected)


def test_ablation_differs_from_tuned_model_in_one_setting(tutorial):
    settings = {record.trial.model: record.trial.settings for record in tutorial.current_records}
    tables = read_toml(tutorial.directory / "results/settings.toml")
    tuned = tables["hilo"]["synth-hetero-x0.2"]["standard"]["full"]
    assert tuned.pop("source") == "search, 4 trials × 1 split"
    assert set(tuned) >= {"hidden", "dropout", "lr", "weight_decay"}
    assert settings["hilo"].items() >= tuned.items()
    assert settings["no-high"] == settings["hilo"] | {"high_pass": False}


def test_included_latex_tables_name_model(tutorial):
    paths = re.findall(r"\\input\{(.+)\}", PAGE.read_text("utf-8"))
    texts = [(tutorial.directory / path).read_text("utf-8") for path in paths]
    assert ["HiLo (ours)" in text for text in texts] == [True] * 3
