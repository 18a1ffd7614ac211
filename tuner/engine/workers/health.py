"""Notices a worker that has stopped without dying, as after SIGSTOP.

The check does not depend on the trial's progress, because a step of users' code may take any time. Both
sides count checks and not seconds, so that an outage or a suspended machine is not taken for a failure.
"""

import asyncio
from collections.abc import Container
from contextlib import suppress

import psutil

from tuner.engine.messages import Actor

HEARTBEAT_SECONDS = 3
SILENT_SECONDS = 20
_STOPPED_HEARTBEATS = 4


async def await_failure(worker: Actor) -> str:
    """In the coordinator: returns why the worker can no longer work. Raises RayError if it dies."""
    while True:
        heartbeat = asyncio.ensure_future(worker.heartbeat.remote())
        for _ in range(SILENT_SECONDS // 2):
            if (await asyncio.wait([heartbeat], timeout=2))[0]:
                break
        else:
            heartbeat.cancel()
            return f"a worker did not answer for {SILENT_SECONDS} s"
        if failure := heartbeat.result():
            return str(failure)


class StoppedProcesses:
    """In a worker: looks for a stopped process among its fork server and that server's descendants."""

    def __init__(self) -> None:
        self.found: str | None = None
        self._times_seen: dict[object, int] = {}

    def check(self, fork_server: int, runs_a_trial: bool, suspended: Container[int] = ()) -> None:
        """Call this once for each heartbeat. If a process stays stopped, this kills them all.

        `suspended` has the runners whose descendants are meant to be stopped.
        """
        stopped = []
        meant: set[int] = set()
        for process in tree(fork_server, recursive=runs_a_trial):  # parents come before their children
            with suppress(psutil.NoSuchProcess):
                if (parent := process.ppid()) in suspended or parent in meant:
                    meant.add(process.pid)
                elif process.status() == psutil.STATUS_STOPPED:
                    stopped.append((process.pid, process.num_ctx_switches()))  # which change if it has run
        self._times_seen = {each: self._times_seen.get(each, 0) + 1 for each in stopped}
        if max(self._times_seen.values(), default=0) >= _STOPPED_HEARTBEATS:
            self.found = "a worker's process was stopped by a signal, and was not continued"
            kill_tree(fork_server)


def kill_tree(pid: int) -> None:
    for process in tree(pid, recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def tree(pid: int, recursive: bool) -> list[psutil.Process]:
    """Empty for the id 0, which a fork server has until it is ready."""
    with suppress(psutil.NoSuchProcess):
        if pid:
            return [root := psutil.Process(pid), *(root.children(recursive=True) if recursive else [])]
    return []
