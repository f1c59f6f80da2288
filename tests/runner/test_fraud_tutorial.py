"""docs/fraud-tutorial.md runs as written, and its queue of new accounts finds the fraud."""

import runpy
import shlex
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from ld2bench import api
from ld2bench.cli import app
from ld2bench.executors.debug import DebugExecutor
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.runner import experiment

pytest.importorskip("lightgbm")
pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "fraud-tutorial.md"


def run_command(line, state):
    program, *arguments = shlex.split(line)
    if program == "python":
        state.generator = runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        return
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    state.outputs[arguments[0]] = result.output


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    state = SimpleNamespace(directory=tmp_path_factory.mktemp("fraud"), outputs={}, variables={})
    with (
        chdir(state.directory),
        pytest.MonkeyPatch.context() as patch,
        DebugExecutor(ResourceLimits(device="cpu", threads=1)) as executor,
    ):
        # Trials run in this process, since a fork server takes seconds to start.
        patch.setattr(experiment, "LocalExecutor", lambda limits: nullcontext(executor))
        patch.setattr(DebugExecutor, "run", LocalExecutor.run)  # which retains the output paths
        patch.setattr(api, "write_report", partial(api.write_report, plots=False))
        for token in MarkdownIt().parse(PAGE.read_text("utf-8")):
            if token.info == "toml":
                Path("bank.toml").write_text(token.content)
            elif token.info == "python":
                exec(token.content, state.variables)
            elif token.info == "sh":
                run_command(token.content.replace("\\\n", " "), state)
    return state


def test_statistics_show_positives_that_page_states(tutorial):
    assert "test (40 positive); the positive class is 'fraud'" in tutorial.outputs["data"]


def test_summary_chooses_label_trees_and_credits_graph(tutorial):
    assert "gbdt-labels" in (tutorial.directory / "results/models/best-bank").resolve().name
    assert "Yes: GBDT-labels" in (tutorial.directory / "results/report/report.html").read_text()


def test_queue_contains_most_fraud_of_new_accounts(tutorial):
    accounts, _ = tutorial.generator["generate_tables"]()
    new_accounts = accounts[tutorial.generator["ACCOUNT_COUNT"] :].set_index("account")
    is_fraud = new_accounts["outcome"] == "fraud"
    queue = tutorial.variables["queue"]["node"]
    assert len(queue) == 20  # a tenth of the new accounts
    assert is_fraud[queue].sum() > is_fraud.sum() / 2
