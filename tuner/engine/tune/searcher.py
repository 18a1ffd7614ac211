"""Suggests a trial to Tune whenever the allocator has made room for one."""

from typing import TYPE_CHECKING, Any

import ray
from ray.tune.search import Searcher

from tuner.engine.messages import History
from tuner.engine.tune.roster import Roster
from tuner.spec.sampling import Sampler

if TYPE_CHECKING:
    from tuner.engine.tune.tpe import Tpe


class SweepSearcher(Searcher):
    """Tune's config holds only the trial's id. Parameters go through SQL, where Tune cannot reshape them."""

    def __init__(self, roster: Roster, history: History) -> None:
        super().__init__()
        self._roster = roster
        self._sweep_id = history.sweep_id
        self._next_number = history.created
        self._sampler = Sampler(history.spec)
        for trial in history.trials:
            self._sampler.note(trial.params)
        self._tpe: Tpe | None = None
        if history.spec.method == "bayes":
            from tuner.engine.tune import tpe

            self._tpe = tpe.Tpe(history.spec, self._sampler, history.created)
            self._tpe.observe(history.trials)

    def suggest(self, trial_id: str) -> Any:
        roster = self._roster
        if not roster.to_suggest:
            return Searcher.FINISHED if roster.closed else None
        admission = roster.to_suggest.popleft()
        ours = admission.trial_id
        if ours is None:
            params = self._next_params()
            ours = ray.get(roster.coordinator.create_trial.remote(admission.lease, self._next_number, params))
            self._sampler.note(params)
            self._next_number += 1
        roster.leases[ours] = admission.lease
        return {"trial": ours}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Results are read from SQL, which also has those of trials that ended outside Tune."""

    def _next_params(self) -> dict[str, Any]:
        if self._tpe is None:
            return self._sampler.suggest(self._next_number)
        self._tpe.observe(ray.get(self._roster.coordinator.observe.remote(self._sweep_id, self._tpe.awaited)))
        return self._tpe.suggest(self._next_number)
