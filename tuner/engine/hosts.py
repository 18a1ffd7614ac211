"""The processes in which Tune experiments run. Two cannot share one, and a cold one takes seconds."""

import asyncio
from pathlib import Path

import ray

from tuner.engine.messages import Actor, History

_REPLACE_AFTER_SECONDS = 3.0  # the sweep's own start goes first
_MOST_IDLE = 2


class Host:
    def __init__(self, scratch: Path) -> None:
        # Imported here, so that only this process pays for Tune.
        from tuner.engine import experiment

        self._run = experiment.run
        self._scratch = scratch

    def await_warm(self) -> None:
        pass

    def run(self, history: History) -> None:
        self._run(history, self._scratch)


_HostActor = ray.remote(Host)


class Hosts:
    """Keeps a host warm beside those at work, so that the next sweep starts at once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._idle: list[Actor] = []

    def prepare(self) -> Actor:
        self._idle = self._idle or [_HostActor.options(num_cpus=0).remote(self._scratch)]
        return self._idle[-1]

    async def run(self, history: History) -> None:
        self.prepare()
        host = self._idle.pop()
        asyncio.get_running_loop().call_later(_REPLACE_AFTER_SECONDS, self.prepare)
        try:
            await host.run.remote(history)
        except BaseException:
            ray.kill(host)
            raise
        self._idle.append(host)
        if len(self._idle) > _MOST_IDLE:
            ray.kill(self._idle.pop(0))
