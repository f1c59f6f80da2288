"""Measure sections of a performance report, and rewrite it from all stored measurements.

Usage: python -m benchmarks.performance [--device cuda] [SECTION ...]

The report is reports/performance.md for the CPU, and reports/performance-gpu.md for a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import traceback
import warnings
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ld2bench.system.processes import ALLOCATOR_ENVIRONMENT

REPORTS_DIRECTORY = Path(__file__).resolve().parents[2] / "reports"
# The function `measure_<section>` of a module measures that section.
SECTIONS_BY_MODULE = {
    "sparse": ["products", "bandwidth", "channels", "spectral", "ppr", "push"],
    "training": ["steps", "epochs", "deep_and_wide", "end_to_end"],
    "scale": ["overhead", "precision", "growth", "pokec", "snap_patents", "wiki"],
    "fusion": ["fusion", "fusion_attention", "fusion_builtin", "fusion_overhead"],
}
GPU_SECTIONS = ["products", "epochs", "precompute", "end_to_end", "streaming"]


class Report(NamedTuple):
    """The file stem, the heading and the sections of one device's report."""

    stem: str
    title: str
    command: str
    module_by_section: dict[str, str]


REPORTS = {
    "cpu": Report(
        "performance",
        "Performance",
        "python -m benchmarks.performance",
        {section: module for module, names in SECTIONS_BY_MODULE.items() for section in names},
    ),
    "cuda": Report(
        "performance-gpu",
        "Performance on a GPU",
        "python -m benchmarks.performance --device cuda",
        dict.fromkeys(GPU_SECTIONS, "gpu"),
    ),
}


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _render_table(rows: list[dict[str, Any]]) -> str:
    """Render `rows` without escaping, since their cells contain markdown."""
    alignments = ["---" if isinstance(value, str) else "--:" for value in rows[0].values()]
    body = [[_format_cell(value) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [list(rows[0]), alignments, *body])


def render_report(measurements: dict[str, Any], report: Report = REPORTS["cpu"]) -> str:
    """Render the contents of a report's JSON file as markdown."""
    tables = {name: measurements[name] for name in report.module_by_section if name in measurements}
    blocks = [
        f"# {report.title}",
        f"Written by `{report.command}`. Both sides run in turn in one process with "
        "the same threads and allocator, after their outputs have been checked against each "
        "other; times are medians. Graphs named `synth-*` are generated.",
        "## Targets",
        _render_table([target for table in tables.values() for target in table["targets"]]),
    ]
    for section, table in tables.items():
        footer = f"`{section}`, on {table['machine']}."
        blocks += [f"## {table['title']}", table["method"], _render_table(table["rows"]), footer]
    return "\n\n".join(blocks) + "\n"


def prepare_device(device: str, sections: list[str]) -> str:
    """Compile and generate what `sections` need. Return the description of the machine."""
    # Deferred, so that the process that only sets the allocator variables does not load torch.
    import torch  # noqa: PLC0415

    from ld2bench.errors import InputError  # noqa: PLC0415
    from ld2bench.kernels.cpu.jit import compile_kernels  # noqa: PLC0415
    from ld2bench.trial.environment import describe_environment, resolve_device  # noqa: PLC0415
    from ld2bench.trial.pyg_compatibility import patch_pyg_inspector  # noqa: PLC0415

    try:
        resolved_device = resolve_device(device)
    except InputError as error:
        sys.exit(str(error))
    patch_pyg_inspector()
    # Importing a module registers the kernels that it uses.
    modules = [_import_section(device, section) for section in sections]
    if device == "cpu":
        compile_kernels(parallel=False)
        compile_kernels(parallel=True)
    else:
        modules[0].prepare_sections(sections)
    environment = describe_environment(resolved_device, torch.get_num_threads())
    return f"{environment.hardware}, torch {torch.__version__}"


def _import_section(device: str, section: str) -> Any:
    return import_module(f"{__package__}.{REPORTS[device].module_by_section[section]}")


def _store_section(report: Report, section: str, entry: dict[str, Any]) -> None:
    json_path = REPORTS_DIRECTORY / f"{report.stem}.json"
    measurements = json.loads(json_path.read_bytes()) if json_path.exists() else {}
    measurements[section] = entry
    json_path.write_text(json.dumps(measurements, indent=1) + "\n")
    json_path.with_suffix(".md").write_text(render_report(measurements, report), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(REPORTS), default="cpu")
    choices = [f"{name}: {', '.join(item.module_by_section)}" for name, item in REPORTS.items()]
    parser.add_argument("sections", nargs="*", help=f"all by default. {'. '.join(choices)}")
    arguments = parser.parse_args()
    device, report = arguments.device, REPORTS[arguments.device]
    sections = arguments.sections or list(report.module_by_section)
    if unknown_sections := set(sections) - report.module_by_section.keys():
        parser.error(f"unknown sections for {device}: {', '.join(sorted(unknown_sections))}")
    if not ALLOCATOR_ENVIRONMENT.items() <= os.environ.items():
        # Restart with a trial process's allocator settings, which then apply to the peers too.
        environment = dict(os.environ) | ALLOCATOR_ENVIRONMENT
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=environment))
    warnings.filterwarnings("ignore", "Sparse|The given NumPy array is not writable")
    start_time, failed_sections = time.perf_counter(), []
    hardware = prepare_device(device, sections)
    for section in sections:
        print(f"{section}, after {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
        try:
            table = getattr(_import_section(device, section), f"measure_{section}")()
        except Exception:  # the other sections are independent
            traceback.print_exc()
            failed_sections.append(section)
        else:
            _store_section(report, section, asdict(table) | {"machine": hardware})
    if failed_sections:
        sys.exit(f"These sections failed, and were not written: {', '.join(failed_sections)}.")


if __name__ == "__main__":
    main()
