"""Linux process control, mainly to ensure that no process outlives the process that started it."""

import os
import signal
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from tuner.workspace import linux

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2**21


def die_with_parent(parent: int, sent: signal.Signals) -> None:
    """Have the kernel send this process the signal `sent` when its parent dies.

    If the process `parent` has died already, the signal is raised now.
    """
    if sent is not signal.SIGKILL:
        signal.signal(sent, signal.SIG_DFL)  # nohup leaves SIGHUP ignored
    linux.call("prctl", _PR_SET_PDEATHSIG, sent)
    if os.getppid() != parent:
        signal.raise_signal(sent)


def outlive_parent() -> None:
    """Undo `die_with_parent`."""
    linux.call("prctl", _PR_SET_PDEATHSIG, 0)


def be_killed_first() -> None:
    """When memory runs out, have the kernel kill this process or its descendants rather than the service."""
    with suppress(OSError):  # some sandboxes refuse
        Path("/proc/self/oom_score_adj").write_text("1000")


def set_name(name: str) -> None:
    """Set the process name that `top` shows. A forked process would otherwise have its parent's name."""
    linux.call("prctl", _PR_SET_NAME, name.encode())


def use_huge_pages() -> None:
    """Collapse this process's current anonymous memory into huge pages.

    Forked children then have far fewer page tables to copy and free. Linux before 6.1 rejects the request,
    which only makes forking slower.
    """
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(address, 16) for address in span.split("-"))
        if permissions == "rw-p" and inode == "0" and end - start >= _HUGE_PAGE:
            with suppress(OSError):
                linux.call("madvise", start, end - start, _MADV_COLLAPSE)


def adopt_orphans() -> None:
    """Become a subreaper: the new parent of each descendant whose parent dies, in any session."""
    linux.call("prctl", _PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(own: Container[int]) -> None:
    """Reap adopted processes that have exited. Leave the pids in `own` for their `Popen` to reap."""
    with suppress(ChildProcessError):
        while (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and ended.si_pid not in own:
            os.waitpid(ended.si_pid, 0)


def kill_descendants() -> None:
    """Kill and reap all descendants of this process. Call `adopt_orphans` earlier, or some may escape."""
    with suppress(ChildProcessError):  # none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_orphans(own=())


def kill_orphans(own: Container[int]) -> None:
    """Kill and reap all descendants, except the children in `own` and their descendants."""
    while orphans := [child for child in children() if child not in own]:
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
        for orphan in orphans:
            os.waitpid(orphan, 0)  # this process now adopts the orphan's children


def children() -> list[int]:
    """Those of this process that it can wait for. Each exists until then.

    If a parent ignores SIGCHLD, the kernel reaps its children. One that is adopted in the middle of that is
    still listed in /proc for a moment.
    """
    if not _can_wait_for(os.P_ALL, 0):  # much quicker than reading a file for each process of the machine
        return []
    return [child for child in children_of([os.getpid()]) if _can_wait_for(os.P_PID, child)]


def _can_wait_for(kind: int, pid: int) -> bool:
    try:
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def children_of(parents: Container[int]) -> list[int]:
    # Not through psutil, because `tuner.gpu_check` must run with only the `train` extra.
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with suppress(OSError):  # it has just ended, or belongs to another user
            if int(status(pid)[1]) in parents:
                found.append(pid)
    return found


def status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the name. The first two are the state and the parent."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
