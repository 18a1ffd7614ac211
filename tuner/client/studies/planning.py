"""Turns a study into the keys of the sweep that carries it on.

Optuna has no public way to read a sampler's settings, or to write a trial that has run elsewhere under its
own number. So this and `recording.py` use the attributes that its dashboard and its integrations use.
"""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import IntDistribution
from optuna.samplers import BruteForceSampler, GridSampler, PartialFixedSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tuner import metrics
from tuner.errors import InputError
from tuner.spec.sampling import derive
from tuner.spec.sweep import MAX_TRIALS
from tuner.suggesting import plain_data, ranges

# The search learns from no more than a few hundred results, and a sweep file has a size limit.
_BEST_SENT, _MOST_SENT, _MOST_VALUES_SENT = 50, 350, 12_000

_NOT_TAKEN = {
    "entrypoint": "it is the objective",
    "run_cap": "give n_trials",
    "try_first": "use study.enqueue_trial",
    "repeats": "a study has no repeats. Call `rerun` on the sweep that this returns",
    "pbt": "a study's trial cannot change its parameters",
}


@dataclass
class Plan:
    keys: dict[str, Any]
    enqueued: list[FrozenTrial]  # that the first trials run
    grid_ids: list[int] = field(default_factory=list)  # of the trials after those, under a GridSampler
    replaced: list[str] = field(default_factory=list)  # the study's sampler and pruner, if they are not used


def of(study: optuna.Study, n_trials: int | None, given: Mapping[str, Any]) -> Plan:
    """`given` are the user's own keys."""
    for key in _NOT_TAKEN.keys() & {*given, *(["pbt"] if given.get("method") == "pbt" else [])}:
        raise InputError(f"tuner.optimize takes no `{key}`: {_NOT_TAKEN[key]}")
    trials, sampler, count = study.get_trials(deepcopy=False), study.sampler, n_trials or MAX_TRIALS
    plan = Plan({"name": study.study_name[:200], "optuna": True, "method": "bayes"}, [])
    plan.enqueued = [trial for trial in trials if trial.state is TrialState.WAITING][:count]
    points = [trial.system_attrs.get("fixed_params", {}) for trial in plan.enqueued]
    if isinstance(sampler, PartialFixedSampler):
        fixed = plain_data.as_json(sampler._fixed_params)
        plan.keys["parameters"], sampler = {n: {"value": v} for n, v in fixed.items()}, sampler._base_sampler
    if "method" in given:
        plan.keys["method"] = given["method"]
    elif isinstance(sampler, RandomSampler):
        plan.keys["method"] = "random"
    elif isinstance(sampler, GridSampler):
        plan.grid_ids = sorted(sampler._get_unvisited_grid_ids(study))[: count - len(points)]
        points += [dict(zip(sampler._param_names, sampler._all_grids[n], strict=True)) for n in plan.grid_ids]
        plan.keys["method"], count = "grid", len(points)
    elif isinstance(sampler, BruteForceSampler) and not trials:
        plan.keys["method"] = "grid"
    else:
        plan.replaced.append(type(sampler).__name__)
    if isinstance(study.pruner, optuna.pruners.NopPruner):
        plan.keys["early_terminate"] = False
    elif "early_terminate" not in given and len(study.directions) == 1:
        plan.replaced.append(type(study.pruner).__name__)
    objectives = _objectives(study, given)
    plan.keys |= {"seed": _seed(study, sampler, len(trials)), "try_first": plain_data.as_json(points) or None}
    if names := sorted({key for trial in trials for key in trial.constraints}):
        plan.keys["constraints"] = [{"name": metrics.CONSTRAINT_PREFIX + key, "max": 0} for key in names]
    plan.keys |= {**given, "run_cap": count, "metric": None, "metrics": None}
    plan.keys |= {"metric": objectives[0]} if len(objectives) == 1 else {"metrics": objectives}
    plan.keys["study"] = {
        "name": study.study_name,
        "attributes": plain_data.as_json(study.user_attrs),
        "enqueued": [
            {"number": t.number, "attributes": plain_data.as_json(t.user_attrs)} for t in plan.enqueued
        ],
        "next_number": len(trials),
    } | (_results(trials, objectives) if plan.keys["method"] == "bayes" else {})
    return plan


def _objectives(study: optuna.Study, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    goals = [direction.name.lower() for direction in study.directions]
    names = study.metric_names or metrics.default_names(len(goals))
    stated = given.get("metrics") or ([given["metric"]] if "metric" in given else [{}] * len(goals))
    is_list = isinstance(stated, Sequence) and all(isinstance(each, Mapping) for each in stated)
    has_each = is_list and len(stated) == len(goals)
    if not has_each or any(each.get("goal", goal) != goal for each, goal in zip(stated, goals, strict=True)):
        raise InputError(f"`metric` or `metrics` must agree with the study, whose directions are {goals}")
    return [
        {"name": name, **each, "goal": goal} for name, each, goal in zip(names, stated, goals, strict=True)
    ]


def _seed(study: optuna.Study, sampler: optuna.samplers.BaseSampler, trials: int) -> int:
    """A seeded sampler gives the same sweep again. A study that goes on gets other parameters than before."""
    if not isinstance(sampler, RandomSampler | TPESampler):
        return secrets.randbelow(2**31)
    anything = optuna.trial.create_trial(state=TrialState.RUNNING)
    drawn = sampler.sample_independent(study, anything, "the sweep's seed", IntDistribution(0, 2**31))
    return derive(int(drawn), trials) % 2**31


def _results(trials: Sequence[FrozenTrial], objectives: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The best and the latest."""
    ended = [
        each for each in trials if each.state in (TrialState.COMPLETE, TrialState.PRUNED) and each.values
    ]
    sign = -1 if objectives[0]["goal"] == "maximize" else 1
    ranked = sorted(ended, key=lambda trial: (trial.state is TrialState.PRUNED, sign * trial.values[0]))
    most = min(_MOST_SENT, _MOST_VALUES_SENT // max([1, *(len(each.params) for each in ended)]))
    numbers = list(dict.fromkeys(each.number for each in [*ranked[:_BEST_SENT], *reversed(ended)]))[:most]
    results, latest = [], dict[str, Any]()
    for trial in (trials[number] for number in sorted(numbers)):
        values = dict(zip((each["name"] for each in objectives), trial.values, strict=True))
        values |= {metrics.CONSTRAINT_PREFIX + key: value for key, value in trial.constraints.items()}
        state = "pruned" if trial.state is TrialState.PRUNED else "completed"
        params, reports = plain_data.as_json(trial.params), len(trial.intermediate_values)
        known = metrics.encode({name: value for name, value in values.items() if not math.isnan(value)})
        results.append(
            {"number": trial.number, "params": params, "state": state, "reports": reports, "metrics": known}
        )
        latest |= trial.distributions
    return {"trials": results, "ranges": {name: ranges.of(each) for name, each in latest.items()}}
