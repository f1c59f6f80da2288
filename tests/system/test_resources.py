"""Resource limits of containers and batch jobs."""

import pytest

from ld2bench.system import resources
from ld2bench.system.resources import get_available_ram, get_cpu_count, get_oom_kill_count

CGROUP_V2 = {
    "proc/self/cgroup": "0::/slurm/job/step",
    "cgroup/slurm/job/step/memory.max": "max",
    "cgroup/slurm/job/step/cpu.max": "max 100000",
    "cgroup/slurm/job/step/memory.events": "oom 4\noom_kill 3",
    "cgroup/slurm/job/memory.max": "5000",
    "cgroup/slurm/job/memory.stat": "anon 1000\nfile 3000",
    "cgroup/slurm/job/cpu.max": "250000 100000",
}
CGROUP_V1 = {
    "proc/self/cgroup": "4:memory:/docker/hidden\n2:cpu,cpuacct:/docker/hidden\n1:pids:/",
    "cgroup/memory/memory.limit_in_bytes": "5000",
    "cgroup/memory/memory.stat": "cache 3000\ntotal_rss 1000",
    "cgroup/memory/memory.oom_control": "under_oom 0\noom_kill 3",
    "cgroup/cpu/cpu.cfs_quota_us": "250000",
    "cgroup/cpu/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [CGROUP_V1, CGROUP_V2])
def test_resources_follow_cgroup_limits(tmp_path, monkeypatch, files):
    for name, text in (files | {"proc/vmstat": "oom_kill 9"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(resources, "CGROUP_DIRECTORY", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "get_cpu_affinity", lambda: list(range(64)))
    assert (get_available_ram(), get_cpu_count()) == (4000, 2)
    assert get_oom_kill_count() == 3


@pytest.mark.skipif(not resources.LINUX, reason="reads /proc")
def test_cpu_name_distinguishes_generations_with_equal_model_name(tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text("cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n")
    monkeypatch.setattr(resources, "PROC_DIRECTORY", tmp_path)
    assert resources.get_cpu_name() == "AMD EPYC (family 25, model 1)"
