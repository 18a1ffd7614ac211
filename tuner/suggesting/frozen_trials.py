"""Describes a sweep's trial as Optuna does."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.metrics import CONSTRAINT_PREFIX, Metrics
from tuner.states import State
from tuner.suggesting import plain_data, ranges
from tuner.suggesting.ranges import Range

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial


class StoredTrial(NamedTuple):
    number: int  # in the study
    state: State
    params: dict[str, Any]
    distributions: dict[str, Range]
    metrics: Metrics  # with the values that count
    attributes: dict[str, Any]


def of(
    trial: StoredTrial, names: Sequence[str], choices: Mapping[str, Sequence[Any]] | None = None
) -> "FrozenTrial":
    """`names` are those of the objectives. `choices` has, by parameter, objects that JSON cannot hold."""
    from optuna.trial import TrialState, create_trial

    values = [trial.metrics.get(name, math.nan) for name in names]
    has_values = not any(map(math.isnan, values))
    states = {
        State.COMPLETED: TrialState.COMPLETE if has_values else TrialState.FAIL,
        State.PRUNED: TrialState.PRUNED,
    }
    state = states.get(trial.state, TrialState.FAIL if trial.state.ended else TrialState.RUNNING)
    limited = {name: value for name, value in trial.metrics.items() if name.startswith(CONSTRAINT_PREFIX)}
    frozen = create_trial(
        state=state,
        values=values if has_values and state in (TrialState.COMPLETE, TrialState.PRUNED) else None,
        user_attrs=plain_data.with_numbers(trial.attributes),
        constraints={name.removeprefix(CONSTRAINT_PREFIX): value for name, value in limited.items()},
    )
    frozen.number = trial.number
    for (
        name,
        of_range,
    ) in trial.distributions.items():  # `create_trial` would refuse a value outside its range
        distribution = frozen.distributions[name] = ranges.distribution(
            of_range, (choices or {}).get(name, ())
        )
        internal = (
            ranges.position(of_range, trial.params[name]) if "choices" in of_range else trial.params[name]
        )
        frozen.params[name] = (
            trial.params[name] if internal is None else distribution.to_external_repr(internal)
        )
    return frozen
