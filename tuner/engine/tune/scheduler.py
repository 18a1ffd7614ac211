"""The Tune scheduler that chooses trials' sizes, and stops those that are pruned."""

from collections.abc import Callable
from typing import Any

import ray
from ray.tune import PlacementGroupFactory
from ray.tune.experiment import Trial
from ray.tune.schedulers import ResourceChangingScheduler, TrialScheduler

from tuner.allocation.allocator import sizes_within
from tuner.allocation.model import Budget
from tuner.engine.messages import COORDINATOR
from tuner.resources import plain_gpus


def allocate_workers(
    tune_controller: Any, trial: Trial, result: dict[str, Any], scheduler: ResourceChangingScheduler
) -> PlacementGroupFactory | None:
    """The built-in `resources_allocation_function`. It returns one bundle for each of the trial's workers."""
    budget: Budget = result["budget"]
    workers, each = sizes_within(budget)[str(trial.config["lease"])], budget.sweep.each
    return PlacementGroupFactory([{"CPU": each.cpus, "GPU": plain_gpus(each.gpus)} for _ in range(workers)])


class ElasticScheduler(ResourceChangingScheduler):
    """Resizes a trial while it runs, where the stock scheduler would pause and restart it.

    It sees two kinds of result: a verdict of `Rungs`, and a prompt to resize, for the allocation function.
    """

    def __init__(self, allocate: Callable[..., PlacementGroupFactory | None]) -> None:
        super().__init__(resources_allocation_function=allocate)
        self._coordinator = ray.get_actor(COORDINATOR)
        self._prompt = (0, 0)  # the number of the one that is being answered, and its Tune iteration

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if "rung" in result:
            return TrialScheduler.STOP if result["pruned"] else TrialScheduler.CONTINUE
        self._prompt = result["prompt"], result["training_iteration"]
        resources = self.reallocate_trial_resources_if_needed(tune_controller, trial, result)
        self.set_trial_resources(trial, resources)
        return TrialScheduler.CONTINUE

    def set_trial_resources(self, trial: Trial, new_resources: Any) -> bool:
        """Send the size to the coordinator. Tune must not reserve the bundles: workers hold those CPUs."""
        sweep, lease = trial.config["sweep"], trial.config["lease"]
        size, (prompt, iteration) = new_resources and len(new_resources.bundles), self._prompt
        ray.get(self._coordinator.resize.remote(sweep, lease, prompt, size, iteration))
        return bool(size)

    def choose_trial_to_run(self, tune_controller: Any, **kwargs: Any) -> Trial | None:
        """None, since Tune starts all pending trials anyway.

        A chosen trial would take any free actor and drop its own that is still starting. Short trials would
        then take turns with one actor.
        """
        return None
