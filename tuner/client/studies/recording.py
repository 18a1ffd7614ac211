"""Writes a sweep's trials into its study: each is running there from its start, and told its end."""

from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner import metrics
from tuner.client.results import Report
from tuner.client.studies.planning import Plan
from tuner.client.sweep import SweepTrial
from tuner.states import State
from tuner.suggesting import frozen_trials
from tuner.suggesting.frozen_trials import StoredTrial

log = optuna.logging.get_logger("optuna.tuner")  # so that Optuna's verbosity applies


class Recorder:
    def __init__(self, study: optuna.Study, plan: Plan) -> None:
        self._study, self._storage, self._plan = study, study._storage, plan
        self._names = [each["name"] for each in plan.keys["metrics"] or [plan.keys["metric"]]]
        self._running: dict[str, int] = {}  # the study's ids, by the sweep's
        self._started = 0
        self._choices = {  # the objects themselves, which JSON may not give back
            name: distribution.choices
            for trial in study.get_trials(deepcopy=False)
            for name, distribution in trial.distributions.items()
            if isinstance(distribution, CategoricalDistribution)
        }

    def __contains__(self, trial_id: str) -> bool:
        return trial_id in self._running

    def start(self, trial_id: str) -> None:
        """Trials start in the order of their numbers."""
        storage, enqueued, number = self._storage, self._plan.enqueued, self._started
        own = enqueued[number]._trial_id if number < len(enqueued) else None
        is_waiting = own is not None and storage.get_trial(own).state is TrialState.WAITING
        if own is None or not (is_waiting and storage.set_trial_state_values(own, TrialState.RUNNING)):
            own = storage.create_new_trial(self._study._study_id)
        if 0 <= (index := number - len(enqueued)) < len(self._plan.grid_ids):
            sampler: Any = getattr(self._study.sampler, "_base_sampler", self._study.sampler)
            storage.set_trial_system_attr(own, "search_space", sampler._search_space)
            storage.set_trial_system_attr(own, "grid_id", self._plan.grid_ids[index])
        self._running[trial_id], self._started = own, number + 1

    def end(self, trial: SweepTrial, reports: list[Report]) -> FrozenTrial:
        """Raises ValueError, as Optuna does, if the study has another kind or other choices for a name."""
        own, storage = self._running[trial.id], self._storage
        values = trial.metrics | metrics.decode(trial.data["other_values"] or {})
        values |= {} if trial.value is None else {self._names[0]: trial.value}
        stored = StoredTrial(
            0, trial.state, trial.params, trial.data["distributions"], values, trial.attributes
        )
        frozen = frozen_trials.of(stored, self._names, self._choices)
        for name, distribution in frozen.distributions.items():
            storage.set_trial_param(
                own, name, distribution.to_internal_repr(frozen.params[name]), distribution
            )
        for step, value in self._intermediate(reports):
            storage.set_trial_intermediate_value(own, step, value)
        for name, value in frozen.user_attrs.items():
            storage.set_trial_user_attr(own, name, value)
        for name, value in frozen.system_attrs.items():  # its constraints
            storage.set_trial_system_attr(own, name, value)
        state = frozen.state if frozen.state.is_finished() else TrialState.FAIL  # a user has just retried it
        told = self._tell(trial.id, state, frozen.values if state is TrialState.COMPLETE else None)
        self._log(told, trial)
        return told

    def fail_the_rest(self) -> None:
        for trial_id in list(self._running):
            self._tell(trial_id, TrialState.FAIL, None)

    def _tell(self, trial_id: str, state: TrialState, values: list[float] | None) -> FrozenTrial:
        number = self._storage.get_trial_number_from_id(self._running.pop(trial_id))
        return self._study.tell(number, values, state, skip_if_finished=True)

    def _intermediate(self, reports: list[Report]) -> Iterator[tuple[int, float]]:
        for report in reports if len(self._names) == 1 else ():
            if list(report.metrics)[:2] == [self._names[0], metrics.INTERMEDIATE_STEP]:
                yield int(report.metrics[metrics.INTERMEDIATE_STEP]), report.metrics[self._names[0]]

    def _log(self, told: FrozenTrial, trial: SweepTrial) -> None:
        if told.state is TrialState.COMPLETE:
            self._study._log_completed_trial(told.values, told.number, told.params)
        elif told.state is TrialState.PRUNED:
            log.info("Trial %s pruned.", told.number)
        elif trial.state is not State.CANCELLED:
            error = trial.error or "it has no value"
            log.warning("Trial %s failed with parameters %s:\n%s", told.number, told.params, error)
