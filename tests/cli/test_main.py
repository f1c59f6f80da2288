import errno
import os
import sys

import pytest

from ld2bench.cli import main


def test_main_exits_1_with_resume_hint_on_full_disk(monkeypatch, capsys):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("ld2bench.api.run_experiment", raise_disk_full)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["ld2bench", "run"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "repeat the command to resume" in capsys.readouterr().err
