"""Reading a machine's memory from made-up /proc and cgroup files, and measuring real process trees."""

import subprocess
import sys

import pytest

from tuner import sizes
from tuner.runtime import cgroups
from tuner.runtime.machine_memory import MachineMemory, Memory
from tuner.runtime.trial_memory import TrialMemory
from tuner.sizes import GIB, MIB

V1_MOUNTS = (
    "30 25 0:26 / {0}/unified rw - cgroup2 cgroup2 rw\n"
    "31 25 0:27 / {0}/cpu rw shared:9 - cgroup cgroup rw,cpu\n"
    "32 25 0:28 {1} {0}/cgroup rw shared:10 - cgroup cgroup rw,memory\n"
)
V2_MOUNTS = (
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 25 0:26 {1} {0}/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
)


@pytest.fixture
def machine(tmp_path):
    """Its host has 64 GiB, of which 40 are available."""

    def machine(memberships, mounts, files, root="/"):
        files = {f"cgroup/{name}": text for name, text in files.items()} | {
            "proc/meminfo": f"MemTotal:  {64 * MIB} kB\nMemFree: 1 kB\nMemAvailable: {40 * MIB} kB\n",
            "proc/vmstat": "nr_free_pages 5\noom_kill 70\n",
            "proc/self/cgroup": memberships,
            "proc/self/mountinfo": mounts.format(tmp_path, root),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        return MachineMemory(tmp_path / "proc")

    return machine


@pytest.mark.parametrize(
    ("memberships", "mounts", "files", "cpus"),
    [
        ("0::/a/b\n", V2_MOUNTS, {"a/b/cpu.max": "max 100000", "a/cpu.max": "450000 100000"}, 4),
        ("0::/a\n", V2_MOUNTS, {"a/cpu.max": "50000 100000"}, 1),
        ("0::/a\n", V2_MOUNTS, {"a/cpu.max": "9900000 100000"}, 16),
        ("1:cpu:/\n", V1_MOUNTS, {"../cpu/cpu.cfs_quota_us": 300, "../cpu/cpu.cfs_period_us": 100}, 3),
        ("1:cpu:/\n", V1_MOUNTS, {"../cpu/cpu.cfs_quota_us": -1, "../cpu/cpu.cfs_period_us": 100}, 16),
    ],
)
def test_the_cpus_are_those_of_the_tightest_quota(
    machine, tmp_path, monkeypatch, memberships, mounts, files, cpus
):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)))
    machine(memberships, mounts, files)
    assert cgroups.usable_cpus(tmp_path / "proc") == cpus


def test_without_a_limit_the_hosts_figures_count(machine):
    for found in (machine("", "", {}), machine("0::/a\n", V2_MOUNTS, {"a/memory.max": "max\n"})):
        assert (found.read(), found.oom_kills()) == (Memory(64 * GIB, 40 * GIB), 70)
        assert not found.kills_whole_cgroup


def test_the_tightest_ancestor_counts_and_page_cache_is_free(machine):
    files = {
        "job/step/task/memory.max": "max",
        "job/step/task/memory.events": "oom 9\noom_kill 2\n",
        "job/step/memory.max": 8 * GIB,
        "job/step/memory.current": 7 * GIB,
        "job/step/memory.stat": f"anon {GIB}\nshmem {GIB}\nactive_file {2 * GIB}\ninactive_file {3 * GIB}\n",
        "job/memory.max": 16 * GIB,
        "job/memory.current": 9 * GIB,
    }
    found = machine("0::/job/step/task\n", V2_MOUNTS, files)
    assert (found.read(), found.oom_kills()) == (Memory(8 * GIB, 6 * GIB), 2)
    changes = {"job/memory.current": 15 * GIB, "job/step/memory.high": 7 * GIB, "job/memory.oom.group": 1}
    machine("0::/job/step/task\n", V2_MOUNTS, changes)
    assert (found.read(), found.kills_whole_cgroup) == (Memory(7 * GIB, GIB), True)


def test_version_1_in_a_container_that_sees_only_its_own_cgroup(machine):
    stat = f"total_rss {GIB}\ntotal_shmem {GIB}\ntotal_cache {3 * GIB}\nhierarchical_memory_limit {6 * GIB}\n"
    files = {"memory.limit_in_bytes": 2**63 - 4096, "memory.stat": stat, "memory.oom_control": "oom_kill 3\n"}
    found = machine("4:memory:/docker/abc\n1:cpu:/\n0::/\n", V1_MOUNTS, files, root="/docker/abc")
    assert (found.read(), found.oom_kills()) == (Memory(6 * GIB, 4 * GIB), 3)


def test_this_machine_can_be_read():
    found = MachineMemory().read()
    assert 0 < found.free < found.total


TREE = """
import mmap, os, sys
def hold(size): return b"x" * (size << 20)
template = hold(150)
if os.fork(): os.wait(); os._exit(0)
dataset = hold(100)
with open(sys.argv[1], "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped[::4096]
for _ in range(2):
    ready, written = os.pipe()
    if not os.fork():
        batch = hold(20)
        os.write(written, b".")
        os.read(os.pipe()[0], 1)
    os.read(ready, 1)
print(flush=True)
sys.stdin.readline()
more = hold(60)
print(flush=True)
sys.stdin.readline()
os.killpg(0, 9)
"""


def test_a_tree_counts_shared_pages_once_and_neither_its_templates_pages_nor_files(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.truncate(80 * MIB)
    command, meter = [sys.executable, "-c", TREE, file.name], TrialMemory()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as tree:
        tree.stdout.readline()
        assert meter.read({7: tree.pid})[7] == pytest.approx(140 * MIB, abs=15 * MIB)
        tree.stdin.write(b"\n")
        tree.stdin.flush()
        tree.stdout.readline()
        assert meter.read({7: tree.pid})[7] == pytest.approx(200 * MIB, abs=15 * MIB)
    assert meter.read({7: tree.pid}) == {7: 0}


def test_sizes_are_read_as_people_write_them():
    for written in ("4GiB", "4 gib", "4Gi", "4G", " 4096M ", "0.00390625TiB", 4 * GIB, str(4 * GIB)):
        assert sizes.parse(written) == 4 * GIB
    assert (sizes.parse("500MB"), sizes.parse("1.5 GB"), sizes.parse(2e9)) == (5e8, 1.5e9, 2e9)
    for written in ("4", "4b", "-4G", "4,5G", "G", "", "4GiB each", "9" * 20 + "T", None, [4], float("nan")):
        with pytest.raises(ValueError, match="such as 4GiB"):
            sizes.parse(written)
