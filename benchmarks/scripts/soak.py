"""Kill trials, fork servers, the command and Dask workers at random, then check the results.

Usage: python benchmarks/scripts/soak.py [--trials 200] [--kills 30] [--seed 0]

The exit status is 1 unless every trial has exactly one record, with the scores of a run without
faults, and no process or partially written file remains.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from ld2bench.data.generators import block_model
from ld2bench.records import Record
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import open_runner
from ld2bench.runner.options import RunOptions

MODELS = ["mlp", "linkx", "gcnjk", "ld2"]
TARGET_TYPES = ["trial", "command", "worker", "fork server"]
# Without --dashboard-address, Dask's HTTP port listens on every interface, despite --host.
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class TrialOutcome(NamedTuple):
    """The fields of a record that must not depend on faults."""

    status: str
    score: float | None
    val_score: float | None
    losses: list[float | None]


def get_outcomes(records: Iterable[Record]) -> dict[str, TrialOutcome]:
    return {
        record.trial.id: TrialOutcome(
            record.status, record.measures.score, record.measures.val_score, record.history.loss
        )
        for record in records
    }


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 300) -> Any:
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {seconds} s waiting for {what}.")
        time.sleep(0.02)
    return result


def filter_running_processes(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return the `processes` that are running and are not zombies."""
    running_processes = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running_processes.append(process)
    return running_processes


def list_child_processes(
    processes: Iterable[psutil.Process], recursive: bool = False
) -> list[psutil.Process]:
    """Return the running children of `processes`, or all descendants if `recursive`."""
    child_processes = []
    for process in processes:
        with suppress(psutil.Error):
            child_processes += process.children(recursive)
    return filter_running_processes(child_processes)


class LoopbackCluster:
    """A Dask scheduler and its workers on 127.0.0.1, with a separate cache in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.workers: list[psutil.Popen] = []
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self._start_dask(
            "scheduler", "--port", "0", "--scheduler-file", str(scheduler_file)
        )
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"),
            "the scheduler",
        )
        self.address = json.loads(scheduler_file.read_text())["address"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in filter_running_processes([*self.workers, self.scheduler]):
            process.kill()
            process.wait()

    def _start_dask(self, *arguments: str) -> psutil.Popen:
        environment = os.environ | {
            "LD2BENCH_CACHE": str(self.directory / "cache"),
            "DASK_TEMPORARY_DIRECTORY": str(self.directory),
        }
        with (self.directory / "dask.log").open("ab") as log:
            return psutil.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK_FLAGS],
                env=environment,
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )

    def add_worker(self) -> None:
        worker = self._start_dask("worker", self.address, "--no-nanny", "--nthreads", "3")
        self.workers.append(worker)


class FaultInjector:
    """Runs one experiment through the command line while it kills that experiment's processes."""

    def __init__(
        self, directory: Path, trial_count: int, seed: int, cluster: LoopbackCluster
    ) -> None:
        self.directory = directory
        self.cluster = cluster
        self.rng = random.Random(seed)
        self.store = RecordStore(directory / "with_faults")
        self.run_count = trial_count // len(MODELS)
        self.dataset_directory = block_model(nodes=300, edges=1500, features=8, classes=3).directory
        self.command: psutil.Popen | None = None
        self.command_count = 0
        self.on_cluster = False

    def run_without_faults(self) -> dict[str, TrialOutcome]:
        """Run the experiment in this process, and return the outcomes by trial id."""
        options = RunOptions(
            datasets=[self.dataset_directory],
            models=MODELS,
            runs=self.run_count,
            set={"epochs": 3},
            device="cpu",
            threads=1,
            out=self.directory / "without_faults",
        )
        with open_runner(options.build_experiment()) as runner:
            return get_outcomes(runner.run(runner.plan()).records)

    def ensure_command(self, on_cluster: bool) -> psutil.Popen:
        """Return the running command. If it has exited, restart it with the same trials."""
        if self.command is not None and self.command.poll() is None:
            return self.command
        flags = [f"--model={model}" for model in MODELS]
        flags += [f"--dataset={self.dataset_directory}", f"--runs={self.run_count}"]
        flags += ["--set=epochs=3", "--device=cpu", "--threads=1", f"--out={self.store.directory}"]
        if on_cluster:
            flags.append(f"--scheduler={self.cluster.address}")
        with (self.directory / "commands.log").open("ab") as log:
            self.command = psutil.Popen(
                [sys.executable, "-m", "ld2bench", "run", *flags],
                stdout=log,
                stderr=log,
                # A background job of a shell inherits an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.on_cluster = on_cluster
        self.command_count += 1
        return self.command

    def count_records(self) -> int:
        return len(list(self.store.directory.glob("trials/*.json")))

    def kill_process(self, target_type: str) -> None:
        """Kill a `target_type` process during a trial, and wait for its descendants to exit."""
        command = self.command
        assert command
        supervisors = (
            filter_running_processes(self.cluster.workers) if self.on_cluster else [command]
        )
        trial = self.rng.choice(
            wait_until(lambda: list_child_processes(list_child_processes(supervisors)), "a trial")
        )
        with suppress(psutil.NoSuchProcess):
            fork_server = trial.parent()
            target = {
                "trial": trial,
                "fork server": fork_server,
                "worker": fork_server.parent(),
                "command": command,
            }[target_type]
            process_tree = [target, *list_child_processes([target], recursive=True)]
            signals = [signal.SIGKILL]
            if target_type == "command":
                signals += [signal.SIGTERM, signal.SIGINT]
            target.send_signal(self.rng.choice(signals))
            wait_until(
                lambda: not filter_running_processes(process_tree),
                f"the {target_type} and its descendants to exit",
                30,
            )
            if target_type == "command":
                command.wait(30)  # its status is "zombie" before its last thread has exited
            if target_type == "worker":
                self.cluster.add_worker()
            return
        self.kill_process(target_type)  # the selected trial had already exited

    def inject_faults(self, kill_count: int) -> Counter:
        """Kill `kill_count` processes, and return the counts by target type and executor."""
        target_types = list(islice(cycle(TARGET_TYPES), kill_count))
        self.rng.shuffle(target_types)
        kill_counts: Counter = Counter()
        for index, target_type in enumerate(target_types):
            # A command uses the cluster if a worker is to be killed before the command is.
            upcoming_types = takewhile(lambda name: name != "command", target_types[index:])
            self.ensure_command(on_cluster="worker" in upcoming_types)
            # Spread the kills over the first three quarters of the trials, leaving a margin.
            min_record_count = 3 * self.run_count * (index + 1) // kill_count
            wait_until(lambda count=min_record_count: self.count_records() >= count, "records")
            time.sleep(self.rng.uniform(0, 0.3))
            self.kill_process(target_type)
            kill_counts[f"{target_type} ({'cluster' if self.on_cluster else 'local'})"] += 1
        return kill_counts

    def finish_experiment(self) -> int:
        """Run the remaining trials, and return the exit status of the last command."""
        exit_status = self.ensure_command(self.on_cluster).wait()
        if exit_status != 0:  # a trial was killed; the next command retries it
            exit_status = self.ensure_command(self.on_cluster).wait()
        return exit_status


def run_soak_test(directory: Path, trials: int, kills: int, seed: int) -> list[str]:
    """Run `trials` trials with `kills` kills, and return a message for every failed check."""
    with LoopbackCluster(directory) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        injector = FaultInjector(directory, trials, seed, cluster)
        try:
            expected = injector.run_without_faults()
            kill_counts = injector.inject_faults(kills)
            exit_status = injector.finish_experiment()
        finally:
            if injector.command and injector.command.poll() is None:
                injector.command.kill()
        descendants = list_child_processes(cluster.workers, recursive=True)
    wait_until(
        lambda: not filter_running_processes(descendants), "the workers' descendants to exit", 30
    )

    records, corrupt_paths = injector.store.load_records()
    actual = get_outcomes(records)
    match_count = sum(
        actual.get(trial_id) == outcome and outcome.status == "ok"
        for trial_id, outcome in expected.items()
    )
    invalid_paths = [*corrupt_paths, *injector.store.directory.rglob("*.part")]
    print(f"Kills: {', '.join(f'{count} {name}' for name, count in sorted(kill_counts.items()))}")
    print(
        f"{len(expected)} trials, {injector.command_count} commands, "
        f"{len(records)} records, {match_count} matching"
    )
    failures = []
    if exit_status != 0:
        failures.append(f"The last command exited with status {exit_status}.")
    if not len(records) == len(actual) == len(expected):
        failures.append(
            f"Expected {len(expected)} records; got {len(records)}, for {len(actual)} trials."
        )
    if match_count != len(expected):
        failures.append(f"{len(expected) - match_count} trials differ from the run without faults.")
    if invalid_paths:
        failures.append(f"Corrupt or partially written files remain: {invalid_paths}")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        failures = ["The soak test did not finish."]
        try:
            failures = run_soak_test(
                Path(directory), arguments.trials, arguments.kills, arguments.seed
            )
        finally:
            if failures and (log_path := Path(directory, "commands.log")).exists():
                print(log_path.read_text()[-4000:], file=sys.stderr)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
