"""The Tune scheduler through which every resize, pause and early stop passes."""

from typing import Any

import ray
from ray.tune.experiment import Trial
from ray.tune.schedulers import ResourceChangingScheduler, TrialScheduler

from tuner.engine.tune.roster import Roster
from tuner.runtime.protocol import Ended, Outcome


class ElasticScheduler(ResourceChangingScheduler):
    """Changes a trial's lease on workers in place, where the stock scheduler would restart the trial.

    A director's result is one of three things: a heartbeat, because its lease has an offer; a rung,
    which is all that the base scheduler sees; or the news that its workers have ended.
    """

    def __init__(self, roster: Roster, base_scheduler: TrialScheduler | None) -> None:
        super().__init__(base_scheduler)
        self._roster = roster
        self._just_added: Trial | None = None

    def on_trial_add(self, tune_controller: Any, trial: Trial, **kwargs: Any) -> None:
        super().on_trial_add(tune_controller, trial, **kwargs)
        self._just_added = trial

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        roster = self._roster
        lease = roster.leases[trial.config["trial"]]
        if ended := result.get("ended"):
            self._finish(trial, ended)
            if ended.outcome not in (Outcome.PAUSED, Outcome.LOST):
                return TrialScheduler.STOP
            roster.paused[trial.config["trial"]] = trial
            return TrialScheduler.PAUSE
        if "rung" in result:
            # A pruned trial continues here too: its workers have yet to take the final checkpoint.
            pruned = (
                self._base_scheduler.on_trial_result(tune_controller, trial, result) == TrialScheduler.STOP
            )
            ray.get(roster.coordinator.judge.remote(lease, result["rung"], result["value"], pruned))
        else:
            ray.get(roster.coordinator.accept_offer.remote(lease, result["training_iteration"]))
        return TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial, **kwargs: Any) -> None:
        super().on_trial_error(tune_controller, trial, **kwargs)
        trial_id = trial.config["trial"]
        # If it failed while pausing, it is admitted again as a new Tune trial.
        self._roster.paused.pop(trial_id, None)
        if trial_id in self._roster.to_resume:
            self._roster.to_resume.remove(trial_id)
        if trial_id in self._roster.leases:
            self._finish(
                trial, Ended(Outcome.LOST, error="the trial's director failed: see the service's log")
            )

    def choose_trial_to_run(self, tune_controller: Any, **kwargs: Any) -> Trial | None:
        """Tune gives the chosen trial the director that has just become free, and new ones to the rest.

        So never choose a trial whose own director is starting: Tune would drop that one, and short
        trials would go on taking turns with a single director while slots stood empty.
        """
        roster = self._roster
        added, self._just_added = self._just_added, None
        for trial_id in roster.to_resume:
            if roster.paused[trial_id].status == Trial.PAUSED:
                roster.to_resume.remove(trial_id)
                return roster.paused.pop(trial_id)
        return added

    def _finish(self, trial: Trial, ended: Ended) -> None:
        lease = self._roster.leases.pop(trial.config["trial"])
        ray.get(self._roster.coordinator.finish.remote(lease, ended))
