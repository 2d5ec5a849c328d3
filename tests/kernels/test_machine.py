import pytest

from tokenglass.kernels import machine


def system(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


V2 = {"proc/self/cgroup": "0::/pod/app\n"}
V1 = {"proc/self/cgroup": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000"}, 8),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "250000 100000"}, 2),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000", "sys/fs/cgroup/pod/cpu.max": "50000 100000"}, 1),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300"}, 3),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1"}, 8),
    ],
)
def test_threads_follow_cores_and_quotas(tmp_path, monkeypatch, files, threads):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(machine.os, "cpu_count", lambda: 16)
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 8)
    assert machine.default_threads(system(tmp_path, files)) == threads


def test_memory_follows_the_containers_limit(tmp_path):
    files = V2 | {"sys/fs/cgroup/pod/memory.max": "5000", "sys/fs/cgroup/pod/memory.stat": "anon 1000\nfile 3000\n"}
    assert machine.available_memory(system(tmp_path, files)) == 4000
