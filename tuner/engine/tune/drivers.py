"""The actors in which Tune experiments run. Two experiments cannot share a process at the same time."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.engine.cluster import actor_template
from tuner.engine.messages import Actor, EngineConfig, History


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


class Driver:
    def __init__(self, config: EngineConfig) -> None:
        from tuner.engine.tune import experiment  # here, so that only this process imports Tune

        self._run, self._config = experiment.run, config

    def await_warm(self) -> None:
        pass

    def run(self, history: History, number: int) -> None:
        self._run(history, number, self._config)


_DriverActor = ray.remote(Driver)


class Drivers:
    """Keeps one driver between experiments, so that the next sweep starts at once."""

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        self._spare: Actor | None = None

    def spare(self) -> Actor:
        if self._spare is None:
            actor_template.preload_tune(self._config.scratch)
            options = {"num_cpus": 0, "scheduling_strategy": on_this_node()}
            self._spare = _DriverActor.options(**options).remote(self._config)
        return self._spare

    async def run(self, history: History, number: int) -> None:
        driver, self._spare = self.spare(), None
        try:
            await driver.run.remote(history, number)
            self._spare = self._spare or driver
        finally:
            if driver is not self._spare:
                ray.kill(driver)
