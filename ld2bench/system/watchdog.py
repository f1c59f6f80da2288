"""Kill a process tree when standard input closes, which it does when the parent exits.

Usage: python -m ld2bench.system.watchdog PID
"""

import sys
from contextlib import suppress

import psutil

from ld2bench.system.processes import kill_process_tree

if __name__ == "__main__":
    with suppress(psutil.Error):
        process = psutil.Process(int(sys.argv[1]))
        sys.stdin.read()
        if process.is_running():
            kill_process_tree(process.pid)
