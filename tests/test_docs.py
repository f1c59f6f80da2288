"""The manual's examples run, its links resolve, and its API reference is current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt

import ld2bench
from ld2bench.cli import app
from ld2bench.runner.suite import load_suite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "reports/README.md"]
PAGES.append(ROOT / "reports/claims.md")
# Commands on other pages need real datasets, a cluster or hours, and are only parsed.
RUNNABLE = {
    "running": ("sh", "python"),
    "tuning": ("sh",),
    "failures": ("sh",),
    "own-data": ("sh", "python"),
    "own-model": ("sh", "python"),
    "reports": ("sh", "python"),
    "datasets": ("python",),
    "ld2": ("python",),
    "predict": ("sh", "python"),
}
# Variables that own-data.md assumes.
USER_GRAPH = """
import numpy as np, torch
from torch_geometric.data import Data
x, y = np.eye(30, dtype=np.float32), np.arange(30) % 2
adjacency = np.eye(30, k=1)
train, val, test = np.arange(30).reshape(3, 10)
data = Data(torch.tensor(x), torch.tensor(np.array(adjacency.nonzero())), y=torch.tensor(y))
"""


def parse_markdown(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text(encoding="utf-8"))


def get_code_blocks(page, language):
    return [
        token.content
        for token in parse_markdown(page)
        if token.type == "fence" and token.info == language
    ]


def write_shop_dataset(directory):
    random = np.random.default_rng(0)
    directory.mkdir()
    nodes = [f"u{i},{['fraud', 'honest'][i % 2]},{20 + i % 7},Oslo,2024-01-31" for i in range(60)]
    edges = [f"u{a},u{b}" for a, b in random.integers(60, size=(200, 2))]
    (directory / "nodes.csv").write_text("\n".join(["id,label,age,city,joined", *nodes]))
    (directory / "edges.csv").write_text("\n".join(["source,target", *edges]))


@pytest.mark.integration
@pytest.mark.parametrize("name", RUNNABLE)
def test_page_examples_run(name, tmp_path):
    if name == "own-data":
        write_shop_dataset(tmp_path / "shop")
    if name == "own-model":
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if name == "reports":
        ld2bench.run("synth-hetero", "mlp", runs=1, set={"epochs": 2}, out=tmp_path / "results")
        shutil.copytree(tmp_path / "results", tmp_path / "laptop")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language in RUNNABLE[name]:
        script = "\n".join(get_code_blocks(ROOT / "docs" / f"{name}.md", language))
        assert "ld2bench" in script
        if language == "python":
            (tmp_path / "page.py").write_text(USER_GRAPH + script if name == "own-data" else script)
            script = "python page.py"
        process = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        assert not re.search(r"run \d+: (error|killed)", process.stderr), process.stderr


def test_documented_commands_parse():
    text = "\n".join(block for page in PAGES for block in get_code_blocks(page, "sh")).replace(
        "\\\n", " "
    )
    lines = re.findall(r"(?:^|&& )ld2bench ([^|>#\n]+)", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert not command.make_context("ld2bench", words).args, line


@pytest.mark.integration
def test_toml_examples_are_valid(tmp_path):
    settings, suite = get_code_blocks(ROOT / "docs/running.md", "toml")
    (tmp_path / "suite.toml").write_text(suite)
    assert load_suite(tmp_path / "suite.toml").runs == 3
    frame = ld2bench.run(
        "synth-hetero",
        "ld2",
        runs=1,
        set={"epochs": 1},
        settings=tomllib.loads(settings),
        out=tmp_path,
    )
    assert list(frame.status) == ["ok"]


def get_anchors(page):
    parsed = parse_markdown(page)
    titles = [
        parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    inline = [child for token in parse_markdown(page) for child in token.children or []]
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    for link in (link for link in links if link and "://" not in link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in get_anchors(target), link


API = runpy.run_path(str(ROOT / "docs" / "build_api.py"))


def test_api_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == API["render_page"]()


@pytest.mark.parametrize("name", " ".join(API["PUBLIC_NAMES"].values()).split())
def test_public_callable_documents_every_parameter(name):
    [(_, value)] = API["iter_public_objects"](name)
    assert value.__doc__
    names = [parameter.name for parameter in API["get_parameters"](value)]
    assert [name for name in names if not re.search(rf"\b{name}\b[\w, ]*:", value.__doc__)] == []
