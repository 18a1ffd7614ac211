"""Early stopping: Tune's ASHA or its median rule, shown exactly the sweep's rungs and nothing else."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, MedianStoppingRule, TrialScheduler

from tuner.engine.messages import Judged
from tuner.spec.sweep import SweepSpec

# ASHA interpolates between values, and between infinities that gives NaN, which prunes nothing.
_LARGEST = 1e300

_NO_CONTROLLER: Any = None


class _Known(NamedTuple):
    """Tune's schedulers know a trial by our id: Tune's own changes whenever an experiment is rebuilt."""

    trial_id: str


class Rungs(FIFOScheduler, ABC):
    @staticmethod
    def of(spec: SweepSpec, judged: Iterable[Judged] = ()) -> "Rungs | None":
        if spec.early_terminate is None:
            return None
        rungs = _Halving(spec) if spec.early_terminate.type == "hyperband" else _Median(spec)
        for earlier in judged:
            rungs._remember(_Known(earlier.trial_id), earlier.rung, _finite(earlier.value))
        return rungs

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        pruned = self.prunes(trial.config["trial"], result["rung"], result["value"])
        return TrialScheduler.STOP if pruned else TrialScheduler.CONTINUE

    def prunes(self, trial_id: str, rung: int, value: float) -> bool:
        return (
            math.isnan(value) or self._decide(_Known(trial_id), rung, _finite(value)) == TrialScheduler.STOP
        )

    @abstractmethod
    def _decide(self, trial: Any, rung: int, value: float) -> str: ...

    def _remember(self, trial: Any, rung: int, value: float) -> None:
        self._decide(trial, rung, value)


class _Halving(Rungs):
    def __init__(self, spec: SweepSpec) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        eta = spec.early_terminate and spec.early_terminate.eta
        assert eta
        # ASHA's milestones are 1, eta, eta^2, ... Ours are whole counts of reports, mapped onto those.
        self._milestones = {rung: eta**level for level, rung in enumerate(spec.rungs)}
        self._asha = ASHAScheduler(
            time_attr="milestone",
            metric="value",
            mode=_mode(spec),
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


class _Median(Rungs):
    def __init__(self, spec: SweepSpec) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        min_trials = spec.early_terminate and spec.early_terminate.min_trials
        assert min_trials
        self._rule = MedianStoppingRule(
            time_attr="rung",  # and not its default, the wall clock
            metric="value",
            mode=_mode(spec),
            grace_period=0,
            min_samples_required=min_trials,
            min_time_slice=math.inf,  # type: ignore[arg-type]  # it never pauses a trial to let others catch up
        )

    def _decide(self, trial: Any, rung: int, value: float) -> str:
        return self._rule.on_trial_result(_NO_CONTROLLER, trial, {"rung": rung, "value": value})

    def _remember(self, trial: Any, rung: int, value: float) -> None:
        # This only files the result. Judging each again would take time in the square of their number.
        self._rule.on_trial_complete(_NO_CONTROLLER, trial, {"rung": rung, "value": value})


def _mode(spec: SweepSpec) -> str:
    assert spec.metric is not None
    return "max" if spec.metric.goal == "maximize" else "min"


def _finite(value: float) -> float:
    return max(-_LARGEST, min(value, _LARGEST))
