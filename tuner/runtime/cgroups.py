"""Finds this process's cgroups, and the CPUs that they and a SLURM job allow it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tuner import slurm


def own_and_ancestors(controller: str, proc: Path) -> Iterator[Path]:
    """The folders, nearest first. A container's mount may show only a part of the hierarchy."""
    with suppress(OSError):
        memberships = [line.split(":", 2) for line in (proc / "self/cgroup").read_text().splitlines()]
        paths = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
        own = paths.get(controller) or paths.get("")
        for line in (proc / "self/mountinfo").read_text(errors="replace").splitlines():
            _, _, _, root, mount, *_, kind, _, options = line.split(" ")
            is_ours = controller in options.split(",") if kind == "cgroup" else controller not in paths
            if own and kind in ("cgroup", "cgroup2") and is_ours and own.is_relative_to(root):
                inside = own.relative_to(root)
                yield from (Path(mount, each) for each in (inside, *inside.parents))
                return


def usable_cpus(proc: Path = Path("/proc")) -> int:
    """A part of a CPU does not count, unless it is all that there is."""
    job = slurm.Job.current()
    limits = [len(os.sched_getaffinity(0)), job.cpus if job else math.inf]
    return max(1, int(min(*limits, *map(_quota, own_and_ancestors("cpu", proc)))))


def _quota(cgroup: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # version 2 writes no limit as "max", and version 1 as -1
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            return quota / period if quota > 0 else math.inf
    return math.inf
