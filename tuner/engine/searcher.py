"""Suggests a trial to Tune whenever the allocator has made room for one."""

from typing import Any

import ray
from ray.tune.search import Searcher

from tuner.engine.messages import History
from tuner.engine.roster import Roster
from tuner.spec import space


class SweepSearcher(Searcher):
    """Tune's config holds only the trial's id. Parameters go through SQL, where Tune cannot reshape them."""

    def __init__(self, roster: Roster, history: History) -> None:
        super().__init__()
        self._roster = roster
        self._spec = history.spec
        self._next_number = history.trials

    def suggest(self, trial_id: str) -> Any:
        roster = self._roster
        if not roster.to_suggest:
            return Searcher.FINISHED if roster.closed else None
        admission = roster.to_suggest.popleft()
        ours = admission.trial_id
        if ours is None:
            params = space.trial_params(self._spec, self._next_number)
            ours = ray.get(roster.coordinator.create_trial.remote(admission.lease, self._next_number, params))
            self._next_number += 1
        roster.leases[ours] = admission.lease
        return {"trial": ours}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """A grid and a random search learn nothing from results."""
