"""The command line: the Typer app, logging setup and exit statuses.

Commands import their implementation when they are called, so that `--help` starts quickly.
"""

import errno
import logging
import signal
import sys

import typer

from ld2bench.cli import data, listing, predict, report, run, study, tune
from ld2bench.errors import DatasetUnavailable, InputError
from ld2bench.runner.console import log_to_stderr

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Benchmark LD² and its baselines on heterophilous graphs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("run")(run.run_benchmark)
app.command("tune")(tune.tune_models)
app.command("study")(study.run_parameter_study)
app.command("predict")(predict.predict_nodes)
app.command("report")(report.generate_report)
app.command("export")(report.export_records)
app.add_typer(data.app, name="data")
app.add_typer(listing.app, name="list")


@app.callback()
def configure_logging(context: typer.Context) -> None:
    context.with_resource(log_to_stderr())


def main() -> None:
    # SIGTERM from a batch system unwinds the stack like Ctrl-C, which releases locks and removes
    # temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app(prog_name="ld2bench")
    except (InputError, DatasetUnavailable, OSError) as error:
        with log_to_stderr():
            logger.error("Error: %s", error)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                logger.error("Free disk space, then repeat the command to resume.")
        sys.exit(2 if isinstance(error, InputError) else 1)
