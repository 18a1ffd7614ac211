"""The processes in which Tune experiments run. Two cannot share one."""

from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.engine.messages import Actor, History


def on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def here() -> NodeAffinitySchedulingStrategy:
    """On the engine's node, which has its files."""
    return on(ray.get_runtime_context().get_node_id())


class Host:
    def __init__(self, scratch: Path) -> None:
        # Imported here, so that the engine's own process does not pay for Tune.
        from tuner.engine.tune import experiment

        self._run = experiment.run
        self._scratch = scratch

    def await_warm(self) -> None:
        pass

    def run(self, history: History) -> None:
        self._run(history, self._scratch)


_HostActor = ray.remote(Host)


class Hosts:
    """Keeps one host between experiments, so that the next sweep starts at once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._spare: Actor | None = None

    def prepare(self) -> Actor:
        self._spare = self._spare or _HostActor.options(num_cpus=0, scheduling_strategy=here()).remote(
            self._scratch
        )
        return self._spare

    async def run(self, history: History) -> None:
        host, self._spare = self.prepare(), None
        try:
            await host.run.remote(history)
        except BaseException:
            ray.kill(host)
            raise
        if self._spare:
            ray.kill(host)
        else:
            self._spare = host
