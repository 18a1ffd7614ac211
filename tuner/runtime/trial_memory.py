"""Measures the memory of trials' process trees.

A tree's memory is the proportional set size (PSS) of its anonymous and shared-memory pages, less its share of
the pages that it inherited from the process that forked it. Mapped files are page cache, and do not count.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tuner.runtime import processes
from tuner.runtime.machine_memory import read_counts

_PROC = Path("/proc")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MAX_SHARE_OF_TIME = 0.005


class _Measured(NamedTuple):
    own: int
    resident: int  # at that moment, with all shared pages


class TrialMemory:
    """To give a PSS the kernel walks every page, which takes milliseconds for each GiB.

    So it is read for a new tree, and then for one tree after another in a small share of the time. In
    between, changes of the resident size are added to it.
    """

    def __init__(self) -> None:
        self._parents: dict[tuple[int, int], int] = {}  # by pid and inode, which differs if a pid is reused
        self._measured: dict[int, _Measured] = {}
        self._measured_at: dict[int, float] = {}  # by ancestor
        self._measure_at = 0.0

    def read(self, ancestors: Mapping[int, int]) -> dict[int, int]:
        """Return the bytes that the descendants of each of these pids take, under the same keys."""
        trees = _descendants(self._read_parents() if ancestors else {}, ancestors.values())
        self._measured_at = {ancestor: self._measured_at.get(ancestor, 0.0) for ancestor in trees}
        due = [
            ancestor for ancestor, tree in trees.items() if tree and self._measured.keys().isdisjoint(tree)
        ]
        if trees and not due and time.monotonic() >= self._measure_at:
            due = [min(trees, key=self._measured_at.__getitem__)]
        for ancestor in due:
            self._measure(trees[ancestor], ancestor)
        # The pages that a new fork starts with have been counted for its parent.
        pids = (pid for tree in trees.values() for pid in tree)
        self._measured = {pid: self._measured.get(pid) or _Measured(0, _resident(pid)) for pid in pids}
        return {key: sum(map(self._own, trees[pid])) for key, pid in ancestors.items()}

    def _own(self, pid: int) -> int:
        before = self._measured[pid]
        return max(0, before.own + _resident(pid) - before.resident)

    def _measure(self, pids: Iterable[int], forker: int) -> None:
        began, (_, inherited) = time.thread_time(), _pss(forker)
        for pid in pids:
            pss, shared = _pss(pid)
            self._measured[pid] = _Measured(pss - min(shared, inherited), _resident(pid))
        self._measured_at[forker] = now = time.monotonic()
        self._measure_at = now + (time.thread_time() - began) / _MAX_SHARE_OF_TIME

    def _read_parents(self) -> dict[int, int]:
        """Only processes that are new, or whose parent has ended, are looked at."""
        known, self._parents = self._parents, {}
        with os.scandir(_PROC) as entries:
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
        for key in inodes.items():
            with suppress(OSError, IndexError):  # it has just ended
                self._parents[key] = known[key] if known.get(key) in inodes else _parent(key[0])
        return {pid: parent for (pid, _), parent in self._parents.items()}


def _descendants(parents: Mapping[int, int], ancestors: Iterable[int]) -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    trees = {ancestor: children.pop(ancestor, []) for ancestor in set(ancestors)}
    for tree in trees.values():
        for pid in tree:
            tree.extend(children.pop(pid, []))
    return trees


def _parent(pid: int) -> int:
    return int(processes.status(pid)[1])


def _resident(pid: int) -> int:
    """The anonymous pages alone: `statm` counts shared memory with files."""
    with suppress(OSError, ValueError):
        _, resident, of_files = map(int, (_PROC / f"{pid}/statm").read_bytes().split()[:3])
        return (resident - of_files) * _PAGE
    return 0


def _pss(pid: int) -> tuple[int, int]:
    """The PSS without files, and the part of it that is from pages shared with other processes."""
    counts = read_counts(_PROC / f"{pid}/smaps_rollup")
    if "Pss_Anon" not in counts:  # before Linux 5.3, or for a process that may not be traced
        return _resident(pid), _resident(pid)
    pss = counts["Pss_Anon"] + counts["Pss_Shmem"]
    return pss, max(0, pss - counts["Private_Dirty"])
