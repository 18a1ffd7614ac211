"""Early stopping: Tune's ASHA or its median rule, which see a trial's metric only at the sweep's rungs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, MedianStoppingRule, TrialScheduler

from tuner.engine.messages import RungValue
from tuner.spec.sweep import SweepSpec

# ASHA interpolates between values, and between infinities that gives NaN, which prunes nothing.
_LARGEST = 1e300

_NO_CONTROLLER: Any = None


class _TrialId(NamedTuple):
    """Tune's schedulers are given our id of a trial, because Tune's own id changes with every lease."""

    trial_id: str


class Pruner(FIFOScheduler, ABC):
    def __init__(self, spec: SweepSpec) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        assert spec.early_terminate is not None
        assert spec.metric is not None
        self._rungs, self._settings = spec.rungs, spec.early_terminate
        self._goal = "max" if spec.metric.goal == "maximize" else "min"

    @staticmethod
    def of(spec: SweepSpec, values: Iterable[RungValue] = ()) -> "Pruner | None":
        if spec.early_terminate is None or not spec.uses_tunes_pruner:
            return None
        pruner = _Halving(spec) if spec.early_terminate.type == "hyperband" else _Median(spec)
        pruner.load(values)
        return pruner

    def load(self, values: Iterable[RungValue]) -> None:
        """Forget all results, and start again from these."""
        self._reset()
        for each in values:
            self._remember(_TrialId(each.trial_id), each.rung, _finite(each.value))

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        pruned = self.prunes(result["trial"], result["rung"], result["value"])
        return TrialScheduler.STOP if pruned else TrialScheduler.CONTINUE

    def prunes(self, trial_id: str, rung: int, value: float) -> bool:
        trial = _TrialId(trial_id)
        return math.isnan(value) or self._decide(trial, rung, _finite(value)) == TrialScheduler.STOP

    @abstractmethod
    def _reset(self) -> None: ...

    @abstractmethod
    def _decide(self, trial: Any, rung: int, value: float) -> str: ...

    def _remember(self, trial: Any, rung: int, value: float) -> None:
        self._decide(trial, rung, value)


class _Halving(Pruner):
    def _reset(self) -> None:
        eta = self._settings.eta
        assert eta
        # ASHA's milestones are 1, eta, eta^2, ... Our rungs are whole counts of reports, mapped onto those.
        self._milestones = {rung: eta**level for level, rung in enumerate(self._rungs)}
        self._asha = ASHAScheduler(
            time_attr="milestone",
            metric="value",
            mode=self._goal,
            max_t=math.ceil(eta ** len(self._milestones)),
            reduction_factor=eta,
            stop_last_trials=False,
        )

    def _decide(self, trial: Any, rung: int, value: float) -> str:
        self._asha.on_trial_add(_NO_CONTROLLER, trial)
        result = {"milestone": self._milestones[rung], "value": value}
        decision = self._asha.on_trial_result(_NO_CONTROLLER, trial, result)
        self._asha.on_trial_remove(_NO_CONTROLLER, trial)
        return decision


class _Median(Pruner):
    def _reset(self) -> None:
        min_trials = self._settings.min_trials
        assert min_trials
        self._rule = MedianStoppingRule(
            time_attr="rung",  # and not its default, the wall clock
            metric="value",
            mode=self._goal,
            grace_period=0,
            min_samples_required=min_trials,
            min_time_slice=math.inf,  # type: ignore[arg-type]  # it never pauses a trial to let others catch up
        )

    def _decide(self, trial: Any, rung: int, value: float) -> str:
        return self._rule.on_trial_result(_NO_CONTROLLER, trial, {"rung": rung, "value": value})

    def _remember(self, trial: Any, rung: int, value: float) -> None:
        # This only stores the result. Judging each one again would take quadratic time.
        self._rule.on_trial_complete(_NO_CONTROLLER, trial, {"rung": rung, "value": value})


def _finite(value: float) -> float:
    return max(-_LARGEST, min(value, _LARGEST))
