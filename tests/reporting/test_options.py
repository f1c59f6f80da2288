"""Filters, order, renaming and the reference model."""

import pytest
from helpers.records import make_dataset, make_grid, make_record, store_records
from helpers.report_tables import build_table, get_texts, read_values
from scipy import stats
from typer.testing import CliRunner

from ld2bench.cli import app
from ld2bench.errors import InputError
from ld2bench.reporting.export import frame
from ld2bench.reporting.options import ReportOptions, resolve_options
from ld2bench.reporting.report import write_report

RECORDS = make_grid(["mlp", "sgc", "mine"], [make_dataset(name) for name in "abc"], 4)


def test_report_command_filters_orders_and_renames(tmp_path):
    arguments = "--no-plots --model mine --model mlp --dataset c --dataset a --rename mine=Ours"
    results = str(store_records(tmp_path, RECORDS))
    write_report(RECORDS, tmp_path / "report", plots=False)
    result = CliRunner().invoke(app, ["report", results, *arguments.split(), "--reference", "Ours"])
    assert result.exit_code == 0
    table = (tmp_path / "report/tables/scores-standard-minibatch-fp32.md").read_text("utf-8")
    assert table in result.stdout
    lines = [line.replace(" ", "").split("|")[1:-1] for line in table.splitlines()[2:7]]
    assert lines[0] == ["Model", "c", "a", "Rank"]
    assert [line[0] for line in lines[2:]] == ["Ours", "MLP", "Majorityclass"]


@pytest.mark.parametrize("name", ["mine", "MINE", "Net-GS", "models/mine.py", "nets.py:mine"])
def test_model_is_identified_by_name_label_or_path(name):
    records = [make_record("mine", label="Net-GS"), make_record("mlp")]
    assert resolve_options(ReportOptions(models=[name]), records).models == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["mien"]}, "Unknown model 'mien'. Did you mean mine"),
        ({"datasets": ["z"]}, "Unknown dataset"),
        ({"rename": {"gcn": "GCN"}}, "Unknown model"),
        ({"rename": {"mlp": " "}}, "must not be blank"),
        ({"models": ["mlp"], "reference": "sgc"}, "one of the selected models"),
        ({"rename": {"mlp": "X", "sgc": "X"}, "reference": "X"}, "ambiguous"),
    ],
)
def test_invalid_options_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        write_report(RECORDS, tmp_path / "report", options=ReportOptions(**options))
    assert not (tmp_path / "report").exists()


def test_equal_new_names_keep_rows_distinct():
    rows = get_texts(build_table(RECORDS, "scores", rename={"mlp": "X", "sgc": "X"}))
    assert list(rows)[:2] == ["X (mlp)", "X (sgc)"]


def test_reference_p_values_match_scipy():
    actual = read_values(build_table(RECORDS, "tests", reference="mine"), key_count=2)
    assert set(actual["Reference"]) == {"MINE"}
    for dataset, rows in frame(RECORDS).groupby("dataset"):
        scores = rows.pivot(index="run", columns="model", values="score")
        for model in ("mlp", "sgc"):
            expected = stats.ttest_rel(scores[model], scores["mine"]).pvalue
            assert actual.loc[(dataset, model.upper()), "p"] == pytest.approx(expected)
