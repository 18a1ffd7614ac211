"""Linux's means of making sure that no process outlives the one that is answerable for it."""

import ctypes
import os
import signal
from collections.abc import Container
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2**21


def die_with_parent(parent: int, sent: signal.Signals) -> None:
    """Receive this signal when the parent dies, or now if it has died already."""
    if sent is not signal.SIGKILL:
        signal.signal(sent, signal.SIG_DFL)  # nohup leaves SIGHUP ignored
    _prctl(_PR_SET_PDEATHSIG, sent)
    if os.getppid() != parent:
        signal.raise_signal(sent)


def set_name(name: str) -> None:
    """As `top` shows it. A fork otherwise looks just like its parent."""
    _prctl(_PR_SET_NAME, name.encode())


def use_huge_pages() -> None:
    """For this process's memory as it is now. A fork then has far fewer page tables to copy and to free.

    Linux before 6.1 refuses, which costs only time.
    """
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(address, 16) for address in span.split("-"))
        if permissions == "rw-p" and inode == "0" and end - start >= _HUGE_PAGE:
            _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies, even one that left its session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(own: Container[int]) -> None:
    """Collect adopted processes that have ended, but leave `own` children to whoever started them."""
    with suppress(ChildProcessError):
        while (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and ended.si_pid not in own:
            os.waitpid(ended.si_pid, 0)


def kill_descendants() -> None:
    """Kill and reap all of this process's descendants. Needs `adopt_orphans` to miss none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.waitpid(-1, 0)


def kill_orphans(own: Container[int]) -> None:
    """Kill and reap all descendants but `own` children and theirs."""
    while orphans := [child for child in psutil.Process().children() if child.pid not in own]:
        for orphan in orphans:
            orphan.kill()
            os.waitpid(orphan.pid, 0)  # its own children are ours from here on


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int | bytes) -> None:
    if _libc().prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
