"""`predict`."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ld2bench.cli import options
from ld2bench.runner.options import RunOptions

logger = logging.getLogger(__name__)


def predict_nodes(
    model_directory: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL_DIRECTORY",
            help="From `run --save-models`, such as OUT/models/best-NAME.",
        ),
    ],
    dataset: Annotated[
        str, typer.Option("--dataset", metavar="NAME|PATH", help="The graph. It needs no labels.")
    ],
    output_path: Annotated[
        Path | None, typer.Option("--output", metavar="FILE.csv", help="[default: stdout]")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="FILE.py[:Class]", help="The code of a model that is not built in."
        ),
    ] = None,
    allow_changed_source: Annotated[
        bool,
        typer.Option(
            "--allow-changed-source", help="Accept a --model that has changed since training."
        ),
    ] = False,
    protocol: Annotated[
        str | None,
        typer.Option("--protocol", metavar="standard|paper", help="[default: that of training]"),
    ] = None,
    scale: options.Scale = None,
    device: options.Device = RunOptions.device,
    threads: Annotated[
        int | None, typer.Option("--threads", metavar="N", help="[default: all cores]")
    ] = None,
    offline: options.Offline = False,
) -> None:
    """Classify every node of a graph with a saved model, and write the predictions as CSV.

    The graph may have new nodes, new edges and unseen categories. Nothing is trained.
    """
    from ld2bench.runner.prediction import (  # noqa: PLC0415  # too slow for --help
        PredictOptions,
        run_prediction,
    )

    options.apply_offline_flag(offline)
    load_options = {"protocol": protocol, "scale": scale}
    predict_options = PredictOptions(
        model_directory=model_directory,
        dataset=dataset,
        output=output_path,
        model=model,
        allow_changed_source=allow_changed_source,
        device=device,
        threads=threads,
        load_options={name: value for name, value in load_options.items() if value is not None},
    )
    with redirect_stdout(sys.stderr):  # what a user's model prints is not part of the CSV
        predictions = run_prediction(predict_options)
    if output_path:
        logger.info("The predictions are in %s", output_path)
    else:
        predictions.write_csv(sys.stdout.buffer)
