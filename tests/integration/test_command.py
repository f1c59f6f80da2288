"""The command as a process: signals, exit statuses and progress."""

import os
import pty
import re
import signal
from contextlib import suppress

import psutil
import pytest
from helpers.processes import (
    MIB,
    build_arguments,
    filter_running_processes,
    list_child_processes,
    read_fault_pids,
    start_cli,
    wait_until,
)

from ld2bench.records.store import RecordStore
from ld2bench.runner import progress
from ld2bench.runner.console import log_to_stderr

SHOW_CURSOR = b"\x1b[?25h"
HIDE_CURSOR = b"\x1b[?25l"


def wait_until_trial_hangs(process, pid_path):
    """Return all descendants of `process`, once its trial has started a child and hangs."""
    trial_process = psutil.Process(wait_until(lambda: read_fault_pids(pid_path), "the trial")[0])
    wait_until(lambda: list_child_processes([trial_process]), "the trial's child")
    return list_child_processes([process], recursive=True)


def wait_until_exited(processes):
    wait_until(lambda: not filter_running_processes(processes), "the descendants to exit", 10)


@pytest.fixture
def start_hanging_command(run, tiny_dataset, tmp_path):
    """Start a command whose first trial is stored and whose second trial hangs.

    The teardown asserts that the stored record is intact and that the run can resume.
    """
    flag_path, pid_path, processes = tmp_path / "flag_file", tmp_path / "pids", []
    settings = {
        "fault": "hang_with_child",
        "fault_phase": "train",
        "flag_file": flag_path,
        "pid_file": pid_path,
    }
    [first_record] = run(set=settings)
    flag_path.touch()

    def start_command(**popen_options):
        command_line = build_arguments(tiny_dataset, tmp_path / "results", "--runs", 2, **settings)
        process = start_cli(command_line, **popen_options)
        processes.append(process)
        return process, wait_until_trial_hangs(process, pid_path)

    yield start_command
    for process in filter_running_processes(processes):
        process.kill()
    assert RecordStore(tmp_path / "results").load_records() == ([first_record], [])
    assert not list(tmp_path.rglob("*.part"))
    flag_path.unlink()
    assert [record.status for record in run(set=settings, runs=2)] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_signal_loses_only_running_trial(start_hanging_command, signal_number, exit_status):
    process, descendants = start_hanging_command()
    process.send_signal(signal_number)
    _, stderr = process.communicate(timeout=30)
    assert process.returncode == exit_status
    assert "Traceback" not in stderr
    assert ("The same command runs the 1" in stderr) == (signal_number == signal.SIGTERM)
    assert len(descendants) == 3
    wait_until_exited(descendants)


def test_ctrl_c_exits_130_and_restores_terminal(start_hanging_command):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process, descendants = start_hanging_command(stderr=slave_fd, env=environment)
    os.close(slave_fd)
    output = b""
    while b"epoch 1 of" not in output:
        output += os.read(master_fd, 4096)
    os.killpg(process.pid, signal.SIGINT)
    with suppress(OSError):  # a pseudoterminal reports end of file as EIO
        while chunk := os.read(master_fd, 4096):
            output += chunk
    os.close(master_fd)
    process.communicate(timeout=30)
    assert process.returncode == 130
    assert b"0/1" in output
    assert b"Traceback" not in output
    assert output.rfind(SHOW_CURSOR) > output.rfind(HIDE_CURSOR) >= 0
    wait_until_exited(descendants)


def test_progress_is_plain_text_without_terminal(run, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_HEARTBEAT_INTERVAL_S", 0.3)
    with log_to_stderr():
        run(runs=2, set={"fault": "sleep", "amount": 0.4, "fault_phase": "train"})
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert not {"\x1b", "\r"} & set(stderr)
    first, second = [line for line in stderr.splitlines() if line.startswith("[")]
    assert re.fullmatch(r"\[1/2\] .* run 0: accuracy [\d.]+ in [\d.]+s; about [\d.]+s left", first)
    assert re.fullmatch(r"\[2/2\] .* run 1: accuracy [\d.]+ in [\d.]+s", second)
    assert re.search(r"run 0: epoch \d, after [\d.]+s", stderr)


def test_missing_device_exits_2_before_any_trial(tiny_dataset, tmp_path):
    process = start_cli(build_arguments(tiny_dataset, tmp_path, "--device", "cuda:63"))
    _, stderr = process.communicate()
    assert process.returncode == 2
    assert re.match(r"Error: .*cuda:63", stderr)
    assert not list(tmp_path.glob("trials/*"))


def test_portable_mode_matches_native_mode_and_leaves_no_orphan(
    run, build_runner, tiny_dataset, tmp_path
):
    """In portable mode, every trial is a new process that psutil monitors."""
    pid_path, output_directory = tmp_path / "pids", tmp_path / "portable"
    settings = {
        "fault_injection_model.fault": "hang_with_child",
        "fault_injection_model.pid_file": pid_path,
    }
    [native_record] = run(models=["mlp"])
    build_runner(set=settings).plan()  # caches the inspection, which spares the command a process
    subcommand, *flags = build_arguments(tiny_dataset, output_directory, **settings)
    environment = os.environ | {"LD2BENCH_PORTABLE": "1"}
    process = start_cli([subcommand, "--model", "mlp", *flags], env=environment)
    descendants = wait_until_trial_hangs(process, pid_path)
    process.kill()
    process.communicate()
    assert len(descendants) == 3  # the trial, its child and the watchdog
    wait_until_exited(descendants)
    [portable_record], _ = RecordStore(output_directory).load_records()
    assert portable_record.history.loss == native_record.history.loss
    # A forked process has fewer library pages resident, so only the trial's own share is equal.
    portable_bytes, native_bytes = (
        record.measures.peak_ram_bytes - record.measures.baseline_ram_bytes
        for record in (portable_record, native_record)
    )
    assert portable_bytes == pytest.approx(native_bytes, abs=100 * MIB)
