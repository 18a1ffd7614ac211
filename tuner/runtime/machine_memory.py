"""Reads how much memory this machine has and has free, within the limits of this process's cgroup."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.runtime import cgroups


@dataclass(frozen=True)
class Memory:
    """Both are in bytes. Page cache counts as free, since the kernel reclaims it before it kills."""

    total: int
    free: int


class MachineMemory:
    """Limits may change while the service runs, so each call reads them anew."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._cgroups = list(cgroups.own_and_ancestors("memory", proc))

    def read(self) -> Memory:
        """An ancestor with a higher limit may have less free, since other cgroups share it."""
        system = read_counts(self._proc / "meminfo")
        host = Memory(system["MemTotal"], system["MemAvailable"])
        limits = [host, *filter(None, (_limit_of(cgroup, host.total) for cgroup in self._cgroups))]
        return Memory(min(each.total for each in limits), max(0, min(each.free for each in limits)))

    def oom_kills(self) -> int:
        """Count the processes that the kernel has killed for memory: in this cgroup, if it keeps a count."""
        own = [each / name for each in self._cgroups[:1] for name in ("memory.events", "memory.oom_control")]
        counts = map(read_counts, [*own, self._proc / "vmstat"])
        return next((each["oom_kill"] for each in counts if "oom_kill" in each), 0)

    @property
    def kills_whole_cgroup(self) -> bool:
        """Whether the kernel would kill the service together with a trial, as it does under Kubernetes."""
        return any(_read_number(cgroup / "memory.oom.group") for cgroup in self._cgroups)


def read_counts(file: Path) -> dict[str, int]:
    """Read lines such as `anon 4096` or `Pss:  4 kB`, in bytes. A file that cannot be read has none."""
    try:
        lines = [line.split() for line in file.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {
        words[0].rstrip(":"): int(words[1]) * (1024 if words[2:] == ["kB"] else 1)
        for words in lines
        if len(words) > 1 and words[1].isdecimal()
    }


def _read_number(file: Path) -> int | None:
    with suppress(OSError, ValueError):  # no limit is written as "max"
        return int(file.read_text())
    return None


def _limit_of(cgroup: Path, host_total: int) -> Memory | None:
    if (cgroup / "memory.limit_in_bytes").exists():  # version 1, which also tells of hidden ancestors
        stat = read_counts(cgroup / "memory.stat")
        limit = stat.get("hierarchical_memory_limit") or _read_number(cgroup / "memory.limit_in_bytes")
        used = stat.get("total_rss", 0) + stat.get("total_shmem", 0)
        return Memory(limit, limit - used) if limit and limit < host_total else None
    # Above `memory.high` the kernel kills nothing, but slows the processes down almost to a halt.
    limits = (_read_number(cgroup / name) for name in ("memory.max", "memory.high"))
    if not (limit := min(filter(None, limits), default=None)):
        return None
    stat = read_counts(cgroup / "memory.stat")
    reclaimable = sum(stat.get(name, 0) for name in ("active_file", "inactive_file", "slab_reclaimable"))
    return Memory(limit, limit - (_read_number(cgroup / "memory.current") or 0) + reclaimable)
