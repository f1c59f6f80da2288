"""User text is displayed literally by the real parser of every output format."""

import csv
import io
import shutil
import subprocess

import pytest
from helpers.records import (
    FORMULA_NAME,
    MARKUP_NAME,
    make_dataset,
    make_grid,
    make_record,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ld2bench.reporting.document import Cell, Column, Table
from ld2bench.reporting.report import write_report
from ld2bench.reporting.writers.latex import render_latex
from ld2bench.reporting.writers.markdown import render_markdown
from ld2bench.utils.escaping import escape_latex, escape_spreadsheet

SCRIPT = "</table><script>alert(1)</script>"


def require_programs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    datasets = [make_dataset(MARKUP_NAME), make_dataset(FORMULA_NAME)]
    records = make_grid(["mlp", "sgc", MARKUP_NAME, FORMULA_NAME, "_模型 $x^$"], datasets, 3)
    records += [
        make_record("linkx", status="oom", dataset=dataset, settings={SCRIPT: "\\x"})
        for dataset in datasets
    ]
    records += [make_record("gcn", 0.05, dataset=dataset, label="[GCN]*") for dataset in datasets]
    directory = tmp_path_factory.mktemp("report")
    write_report(records, directory, damaged=[f"{MARKUP_NAME}.json"])
    return directory


@settings(max_examples=300)
@given(st.text("ab1 *_`|\\[]()<>&#!~$-+.=:;", min_size=1, max_size=9).map(str.strip).filter(bool))
@example(MARKUP_NAME)
@example("1. a")
@example("=")
def test_markdown_displays_any_text_literally(text):
    table = Table("t", text, [Column(text, column_type="name")], [[Cell(text)]], [text, text])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render_markdown(table))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} <= {"text", "softbreak"}
    assert ["".join(child.content for child in children) for children in inlines] == [text] * 3 + [
        text * 2
    ]


def test_markdown_replaces_control_characters():
    table = Table("t", "T", [Column("Model", column_type="name")], [[Cell("a\nb\x1b[0m")]])
    assert render_markdown(table).splitlines()[-1] == r"| a b \[0m |"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_escape_spreadsheet_prefixes_formulas(text):
    assert escape_spreadsheet(text) == "'" + text


@pytest.mark.parametrize("text", ["-1", "+2.5e-3", "a=b", "", MARKUP_NAME])
def test_escape_spreadsheet_preserves_numbers_and_plain_text(text):
    assert escape_spreadsheet(text) == text


@pytest.mark.integration
def test_csv_tables_contain_no_formulas(report_directory):
    cells = {
        cell
        for path in report_directory.glob("tables/*.csv")
        for row in csv.reader(io.StringIO(path.read_text("utf-8")))
        for cell in row
    }
    assert {MARKUP_NAME, "'=1+1"} <= cells
    assert not [cell for cell in cells if cell.startswith("=")]


def compile_latex(source):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    process = subprocess.run([*command, source.name], cwd=source.parent, capture_output=True)
    log = process.stdout.decode("latin-1")
    assert process.returncode == 0, log[-2000:]
    return log


def extract_pdf_text(path):
    return subprocess.check_output(["pdftotext", "-raw", path, "-"], encoding="utf-8")


@pytest.mark.integration
@require_programs("pdflatex", "pdftotext")
def test_latex_report_displays_names_literally(report_directory):
    log = compile_latex(report_directory / "report.tex")
    assert "Float too large" not in log
    # The default font draws an underscore as a rule, which pdftotext omits.
    scores_page = extract_pdf_text(report_directory / "report.pdf").split("\f")[1].replace(" ", "")
    for name in ("a|b<i>&%$", "=1+1", "[GCN]*", "(U+6A21)"):
        assert name in scores_page.replace("_", "")


@pytest.mark.integration
@require_programs("pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{lmodern}\usepackage[T1]{fontenc}"])
def test_latex_compiles_with_any_character_and_long_table(tmp_path, preamble):
    characters = "\n\n".join(
        escape_latex(chr(code_point)) for code_point in [*range(0x500), *range(0x2000, 0x2270)]
    )
    rows = [[Cell("*[x]"), Cell("word " * 30)]] * 700
    long_table = render_latex(
        Table("t", "T", [Column("A", column_type="name"), Column("B", column_type="prose")], rows)
    )
    source = tmp_path / "all.tex"
    header = (
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}{preamble}\begin{{document}}"
    )
    source.write_text(f"{header}\n{characters}\n{long_table}\\end{{document}}\n", encoding="utf-8")
    assert "Float too large" not in compile_latex(source)


@pytest.mark.integration
@require_programs("pdftotext")
def test_plots_display_names_literally(report_directory):
    plots = list(report_directory.glob("plots/*.pdf"))
    assert len(plots) == 7
    for plot in plots:
        text = extract_pdf_text(plot)
        assert all(name in text for name in (MARKUP_NAME, FORMULA_NAME, "_(U+6A21)(U+578B) $x^$"))


@pytest.mark.integration
@require_programs("chromium")
def test_html_report_sorts_tables_without_external_requests(report_directory):
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page_events, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: page_events.append(payload))
        page.on("request", lambda request: requests.append(request.url))
        report_url = (report_directory / "report.html").as_uri()
        page.goto(report_url)

        scores = page.locator("table").nth(1)  # after the summary

        def read_column(index):
            return scores.locator(f"tbody td:nth-child({index})").all_inner_texts()

        for descending in (False, True):
            scores.get_by_role("button", name=FORMULA_NAME).click()
            *cells, failure = read_column(2)
            means = [float(cell.split()[0].rstrip("†‡")) for cell in cells]
            assert means == sorted(means, reverse=descending)
            assert failure == "(OOM)"
        scores.get_by_role("button", name="Model").click()
        names = read_column(1)
        assert {MARKUP_NAME, FORMULA_NAME} <= set(names)
        assert names[-4:] == ["LINKX", "Majority class", "MLP", "SGC"]

        costs = page.locator("h3[id^=efficiency] + div table").first  # has two heading rows
        costs.get_by_role("button", name="Learn").last.click()
        learn_texts = costs.locator("tbody td:nth-child(6)").all_inner_texts()[:-1]
        totals = [sum(map(float, cell.split()[0].split("+"))) for cell in learn_texts]
        assert totals == sorted(totals)

        assert SCRIPT in page.inner_text("body")
        assert page.locator("i").count() == 0
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 7
        assert [url for url in requests if not url.startswith("data:")] == [report_url]
        assert page_events == []
