"""Gives an objective Optuna's own trial, whose sampler, pruner and storage lead to the sweep.

So its arguments are checked, and its errors and warnings worded, by Optuna.
"""

import warnings
from collections.abc import Callable, Container
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import RESULT_REFUSED, TrainingError
from tuner.reporting.objective_reports import ObjectiveReports
from tuner.runtime.launch import Job, StudyFacts
from tuner.suggesting import frozen_trials, plain_data, ranges


def ask(job: Job, reports: ObjectiveReports, note_param: Callable[[str, Any], None]) -> optuna.Trial:
    """`note_param` is given each answer, as the object that the objective gets."""
    facts, sampler = job.study or StudyFacts("", job.number, {}, {}), _Sampler(job)
    storage = _Storage(reports, sampler, note_param)
    _new_study(storage=storage, sampler=sampler, directions=reports.goals, study_name=facts.name)
    study = _Study(facts.name, storage, sampler, _Pruner(reports))
    for name, value in facts.study_attributes.items():
        study.set_user_attr(name, plain_data.with_numbers(value))
    # Optuna itself says when a fixed number is outside its range, and prefers it to a range of one value.
    numbers = {n: v for n, v in job.answers.proposal.fixed.items() if type(v) in (int, float)}
    study.enqueue_trial(numbers, plain_data.with_numbers(facts.attributes))
    trial = study.ask()
    study.reports, study.own_number = reports, facts.number
    return trial


def values_of(returned: Any, goals: list[Any]) -> list[float]:
    """What an objective has returned, if Optuna accepts it."""
    study = _new_study(directions=goals, sampler=optuna.samplers.RandomSampler())
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(study.tell(study.ask(), returned, TrialState.COMPLETE).values)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = "it has returned nothing" if returned is None else error
        raise TrainingError(f"{RESULT_REFUSED}: {cause}") from None


def _new_study(**settings: Any) -> optuna.Study:
    """Optuna would log that it has created one."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(**settings)
    finally:
        optuna.logging.set_verbosity(verbosity)


class _Study(optuna.Study):
    """Its storage has one trial. The others are fetched from the service whenever they are read."""

    reports: ObjectiveReports
    own_number: int

    def stop(self) -> None:
        self.reports.stop_sweep()

    def get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        (own,) = super().get_trials()
        own.number = self.own_number
        trials = [own, *(frozen_trials.of(each, self.reports.names) for each in self.reports.other_trials())]
        return sorted(
            (each for each in trials if states is None or each.state in states), key=lambda t: t.number
        )

    @property
    def best_trial(self) -> FrozenTrial:
        completed = self.get_trials(states=[TrialState.COMPLETE])
        if not (feasible := [each for each in completed if all(v <= 0 for v in each.constraints.values())]):
            return super().best_trial  # which raises
        return (max if self.direction is StudyDirection.MAXIMIZE else min)(
            feasible, key=lambda t: t.values[0]
        )


class _Sampler(optuna.samplers.BaseSampler):
    def __init__(self, job: Job) -> None:
        self.positions: dict[str, int] = {}  # of its choices. Optuna would take True for an earlier 1
        self._answers = job.answers

    def infer_relative_search_space(self, *args: Any, **options: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, *args: Any, **options: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        answer = self._answers.to(param_name, of_range := ranges.of(param_distribution))
        if not isinstance(param_distribution, CategoricalDistribution):
            return answer
        if (position := ranges.position(of_range, answer)) is None:
            return answer  # which Optuna refuses
        self.positions[param_name] = position
        return param_distribution.choices[position]


class _Pruner(optuna.pruners.BasePruner):
    def __init__(self, reports: ObjectiveReports) -> None:
        self._reports = reports

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return self._reports.should_prune()


class _Storage(optuna.storages.InMemoryStorage):
    def __init__(
        self, reports: ObjectiveReports, sampler: _Sampler, note_param: Callable[[str, Any], None]
    ) -> None:
        super().__init__()
        self._reports, self._sampler, self._note_param = reports, sampler, note_param

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: BaseDistribution
    ) -> None:
        if not isinstance(param_name, str):
            raise TypeError(f"a parameter's name must be a text, not {param_name!r}")
        of_range, internal = (
            ranges.of(distribution),
            self._sampler.positions.get(param_name, param_value_internal),
        )
        value = distribution.to_external_repr(internal)
        label = ranges.at(of_range, int(internal)) if "choices" in of_range else value
        self._reports.suggested(param_name, of_range, plain_data.as_json(label))
        self._note_param(param_name, value)
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)

    def set_trial_intermediate_value(self, trial_id: int, step: int, intermediate_value: float) -> None:
        self._reports.report(intermediate_value, step)  # Optuna would copy all earlier values to store one

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._reports.set_attribute(key, value)
        super().set_trial_user_attr(trial_id, key, value)
