"""Early stopping: Tune's ASHA, shown exactly the sweep's rungs and nothing else."""

import math
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

from tuner.engine.messages import History

# ASHA interpolates between values, and between infinities that gives NaN, which prunes nothing.
_LARGEST = 1e300


class Rungs(FIFOScheduler):
    def __init__(self, history: History) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        spec = history.spec
        assert spec.metric is not None
        assert spec.early_terminate is not None
        eta = spec.early_terminate.eta
        # ASHA's milestones are 1, eta, eta^2, ... Ours are whole counts of reports, mapped onto those.
        self._milestones = {rung: eta**level for level, rung in enumerate(spec.rungs)}
        self._asha = ASHAScheduler(
            time_attr="milestone",
            metric="value",
            mode="max" if spec.metric.goal == "maximize" else "min",
            max_t=math.ceil(eta ** len(self._milestones)),
            reduction_factor=eta,
            stop_last_trials=False,
        )
        for judged in history.judged:
            self.prunes(judged.trial_id, judged.rung, judged.value)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        pruned = self.prunes(trial.config["trial"], result["rung"], result["value"])
        return TrialScheduler.STOP if pruned else TrialScheduler.CONTINUE

    def prunes(self, trial_id: str, rung: int, value: float) -> bool:
        if math.isnan(value):
            return True
        # ASHA knows a trial by our id: Tune's own changes whenever an experiment is rebuilt.
        trial: Any = SimpleNamespace(trial_id=trial_id)
        controller: Any = None
        result = {"milestone": self._milestones[rung], "value": max(-_LARGEST, min(value, _LARGEST))}
        self._asha.on_trial_add(controller, trial)
        decision = self._asha.on_trial_result(controller, trial, result)
        self._asha.on_trial_remove(controller, trial)
        return decision == TrialScheduler.STOP
