"""The generated tables of the README, each between `<!-- NAME -->` and `<!-- /NAME -->`."""

import json
import re
from pathlib import Path
from typing import Any

REPORTS_DIRECTORY = Path(__file__).resolve().parent
README_PATH = REPORTS_DIRECTORY.parent / "README.md"


def render_leaderboard() -> str:
    """Return the leaderboard's table of scores with its notes, which state the search budget."""
    path = REPORTS_DIRECTORY / "leaderboard/tables/scores-standard-full-fp32.md"
    text = path.read_text(encoding="utf-8")
    _, table, notes = text.strip().split("\n\n")
    return "\n".join([table, "", *(f"- {note}" for note in notes.splitlines())])


def _format_range(rows: list[dict[str, Any]], column: str) -> str:
    values = [row[column] for row in rows]
    return f"{min(values):.1f} to {max(values):.1f}×"


def render_speedups() -> str:
    sections = json.loads((REPORTS_DIRECTORY / "performance.json").read_bytes())
    rows = {name: section["rows"] for name, section in sections.items()}
    end_to_end = [row for row in rows["end_to_end"] if row["Ours in"] == "fp32"]
    table = [
        ("Work", "Strongest peer", "Speedup"),
        ("---", "---", "--:"),
        (
            "A full-batch step of five GNNs",
            "Plain torch with a stored transpose",
            _format_range(rows["steps"], "torch ÷ ours"),
        ),
        (
            "Your unchanged PyG module, [fused](docs/fusion.md)",
            "The same module in a plain loop",
            _format_range(rows["fusion"] + rows["fusion_attention"], "Plain ÷ fused"),
        ),
        (
            "LD² from graph to test score",
            "Plain torch and scikit-learn",
            _format_range(end_to_end, "Peer ÷ ours"),
        ),
        (
            "Sparse × dense",
            "The faster of `torch.sparse` and DGL",
            _format_range(rows["products"], "Best peer ÷ ours"),
        ),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def render_readme() -> str:
    """Return the README with its tables generated from the committed reports."""
    text = README_PATH.read_text(encoding="utf-8")
    for name, table in {"leaderboard": render_leaderboard(), "speed": render_speedups()}.items():
        before, _, after = re.split(f"<!-- /?{name} -->", text)
        text = f"{before}<!-- {name} -->\n\n{table}\n\n<!-- /{name} -->{after}"
    return text
