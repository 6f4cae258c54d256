import os

import pytest

from starflow import machine

VERSION_1 = {
    "self": "4:memory:/jobs/mine\n2:cpu,cpuacct:/jobs\n0::/\n",
    "memory/jobs/memory.limit_in_bytes": "3000",
    "memory/jobs/mine/memory.limit_in_bytes": str(2**63 - 4096),
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100",
    "cpu,cpuacct/jobs/cpu.cfs_quota_us": "250",
    "cpu,cpuacct/jobs/cpu.cfs_period_us": "100",
}
VERSION_2 = {
    "self": "0::/jobs/mine\n",
    "jobs/memory.max": "max",
    "jobs/mine/memory.max": "3000",
    "jobs/mine/cpu.max": "max 100",
    "cpu.max": "250 100",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_tightest_limit_of_a_control_group_binds(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert (machine.memory(), machine.cores()) == (3000, 3)
