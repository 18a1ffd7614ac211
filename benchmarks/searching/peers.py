"""The real Optuna, through its ask-and-tell interface, with successive halving."""

import math
from collections.abc import Callable

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from searching.clock import Plan, Rows
from searching.tables import Table

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "tpe": TPESampler,
    "gp": GPSampler,
    "random": RandomSampler,
}


def pruner() -> optuna.pruners.BasePruner:
    """Its default, `min_resource="auto"`, prunes nothing until a trial has completed, and is slower."""
    return optuna.pruners.SuccessiveHalvingPruner(min_resource=1)


class Optuna:
    def __init__(self, sampler: str, table: Table, plan: Plan, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.rows, self._plan, self._most = Rows(table), plan, plan.trials or len(table.points)
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(
            storage=self._storage, direction="maximize", sampler=SAMPLERS[sampler](seed=seed), pruner=pruner()
        )
        self._space: dict[str, BaseDistribution] = {
            f"x{column}": FloatDistribution(0, 1) for column in range(table.points.shape[1])
        }
        self._trials: list[optuna.Trial] = []
        self._values: dict[int, float] = {}
        self._worst = math.inf
        # GPSampler learns only from completed trials, so it is told that a stopped one has completed.
        self._completes_all = sampler == "gp"

    def next_trial(self) -> int | None:
        if (number := len(self._trials)) == self._most:
            return None
        self._trials.append(trial := self._study.ask(self._space))
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(0, number)
        point = self.rows.take([trial.params[name] for name in self._space])
        for (name, distribution), value in zip(self._space.items(), point, strict=True):
            self._storage.set_trial_param(trial_id, name, float(value), distribution)
        return number

    def report(self, number: int, reports: int, score: float, is_last: bool) -> bool:
        trial, before = self._trials[number], self._values.get(number, math.nan)
        keeps_best = self._plan.summary == "best" and (before > score or math.isnan(score))
        self._values[number], self._worst = before if keeps_best else score, min(self._worst, score)
        trial.report(score, reports)
        if not (is_last or trial.should_prune()):
            return True
        value = self._values[number] if is_last else score
        if self._completes_all and math.isfinite(self._worst):
            self._study.tell(trial, self._worst if math.isnan(value) else value)
        elif is_last and not math.isnan(value):
            self._study.tell(trial, value)
        else:
            self._study.tell(trial, state=TrialState.PRUNED)
        return False
