"""Regenerate the committed reports, check that they are up to date, or collect their results.

python reports/build.py                 write every report, and the README's tables
python reports/build.py --check         fail if a committed table differs from its results
python reports/build.py --collect NAME  run the suite NAME on the datasets that its bundle lacks

Git tracks a report's markdown and PNG files. Its HTML, LaTeX, CSV and PDF files are local.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from bundles import Collector, read_bundle
from readme import README_PATH, render_readme

from ld2bench.records import History, Record
from ld2bench.reporting.report import write_report

REPORTS_DIRECTORY = Path(__file__).resolve().parent
# By report name: the name of a built-in suite, or a file.
SUITES: dict[str, str | Path] = {"leaderboard": "leaderboard"} | {
    path.stem: path for path in sorted(REPORTS_DIRECTORY.glob("suites/*.toml"))
}
# The trials of these reports stop after three epochs, so their training curves are omitted.
NAMES_WITHOUT_CURVES = {"large-hetero-synthetic"}


def get_bundle_path(name: str) -> Path:
    return REPORTS_DIRECTORY / "results" / f"{name}.jsonl.xz"


def remove_curves(record: Record) -> Record:
    return record.model_copy(update={"history": History(train_s=record.history.train_s)})


def build_report(name: str, directory: Path, *, plots: bool) -> None:
    """Replace `directory` with the report of the bundle `name`."""
    records = read_bundle(get_bundle_path(name))
    if name in NAMES_WITHOUT_CURVES:
        records = list(map(remove_curves, records))
    shutil.rmtree(directory, ignore_errors=True)
    write_report(records, directory, plots=plots)


def read_tables(report_directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in report_directory.glob("tables/*.md")}


def find_stale_tables(name: str) -> list[str]:
    """Return the committed table files that differ from those generated from the bundle.

    Plots are not compared, because their bytes depend on the versions of several libraries.
    """
    with tempfile.TemporaryDirectory() as directory:
        build_report(name, Path(directory, name), plots=False)
        generated = read_tables(Path(directory, name))
    committed = read_tables(REPORTS_DIRECTORY / name)
    return [
        f"{name}/tables/{file_name}"
        for file_name in sorted(generated | committed)
        if generated.get(file_name) != committed.get(file_name)
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--collect", choices=SUITES)
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="output directory of --collect"
    )
    parser.add_argument(
        "--dataset", action="append", help="collect this dataset, even if the bundle has it"
    )
    parser.add_argument("--search-only", action="store_true", help="run no timed trial")
    parser.add_argument(
        "--scores-only", action="store_true", help="discard times and memory, for a host under load"
    )
    return parser.parse_args()


def collect_results(arguments: argparse.Namespace) -> None:
    name = arguments.collect
    settings_path = REPORTS_DIRECTORY / "settings" / f"{name}.toml"
    collector = Collector(SUITES[name], get_bundle_path(name), settings_path, arguments.out / name)
    for dataset_name in arguments.dataset or collector.find_missing_datasets():
        if arguments.search_only:
            collector.search_settings(dataset_name)
        else:
            collector.collect_records(dataset_name, scores_only=arguments.scores_only)


def main() -> None:
    arguments = parse_arguments()
    names = [name for name in SUITES if get_bundle_path(name).exists()]
    if arguments.collect:
        collect_results(arguments)
    elif arguments.check:
        stale_paths = [path for name in names for path in find_stale_tables(name)]
        if README_PATH.read_text(encoding="utf-8") != render_readme():
            stale_paths.append(README_PATH.name)
        if stale_paths:
            sys.exit("Out of date; run `python reports/build.py`:\n" + "\n".join(stale_paths))
        print(f"{len(names)} reports and the README match their results.")
    else:
        for name in names:
            build_report(name, REPORTS_DIRECTORY / name, plots=True)
        README_PATH.write_text(render_readme(), encoding="utf-8")


if __name__ == "__main__":
    main()
