"""Run a trial in this process or through the command line."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from ld2bench.models.adapters import adapt_module
from ld2bench.models.base import Model
from ld2bench.registry.source import ModelSource
from ld2bench.trial.execute import run_trial

_REQUESTS_PATH = Path(__file__).parents[2] / "benchmarks" / "trial_requests.py"
make_trial_request = runpy.run_path(str(_REQUESTS_PATH))["make_trial_request"]


def run_trial_in_process(dataset, model, **options):
    """Return the TrialResponse of one trial, without the cost of starting a process."""
    return run_trial(make_trial_request(dataset, model, **options))


def run_cli(*arguments, cwd=None, env=None):
    """Run `python -m ld2bench` with an empty stdin, and capture its output."""
    return subprocess.run(
        [sys.executable, "-m", "ld2bench", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=600,
    )


def run_local_class(dataset, model_class, **options):
    """Run the class itself instead of a pickled copy, so that the test shares its closures."""
    loaded = model_class if issubclass(model_class, Model) else adapt_module(model_class)
    source = ModelSource(name=model_class.__name__)
    with (
        patch.dict(
            make_trial_request.__globals__, find_model=lambda _: source, load_model=lambda _: loaded
        ),
        patch("ld2bench.trial.setup.load_model", return_value=loaded),
    ):
        return run_trial_in_process(dataset, model_class, **options)
