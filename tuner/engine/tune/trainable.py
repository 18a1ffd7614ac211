"""The Trainable that stands for one lease in Tune. It has no state: the coordinator runs the trial."""

import os
from typing import Any

import ray
from ray import tune

from tuner.engine.messages import COORDINATOR


class LeaseTrainable(tune.Trainable):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # that folder is removed when the Tune trial ends
        super().__init__(*arguments, **options)
        self._coordinator = ray.get_actor(COORDINATOR)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        # No CPU, since the workers hold those. It stays on the driver's node, which has Tune's files.
        node = f"node:{ray.util.get_node_ip_address()}"
        return tune.PlacementGroupFactory([{"memory": 2**20, node: 0.0001}])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def cleanup(self) -> None:
        del self._coordinator  # a handle that outlives Ray's own state prints a traceback

    def step(self) -> dict[str, Any]:
        """Wait for the lease's next result: a verdict, a prompt to resize, or `done`. Safe to repeat."""
        result: ray.ObjectRef[dict[str, Any]] = self._coordinator.next_result.remote(**self.config)
        return ray.get(result)
