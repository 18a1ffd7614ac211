"""`method: pbt`: Tune's PopulationBasedTraining chooses who inherits from whom, and how parameters change.

It is given one generation at a time, as fake Tune trials. It cannot have the real ones, because it refuses
to run beside a searcher, and because their state is in our checkpoints and not in Tune's.
"""

import logging
import math
import random
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray.tune import CheckpointConfig
from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining

from tuner.engine.messages import Inheritance, Observation
from tuner.spec import domains, sampling
from tuner.spec.space import Leaf, Point, identity
from tuner.spec.sweep import SweepSpec

_TRIES_FOR_A_CHANGE = 10


def select(spec: SweepSpec, reports: int, members: list[Observation]) -> list[Inheritance]:
    """For trials that paused after `reports` reports. It depends only on the seed and their scores."""
    logging.getLogger("ray.tune.schedulers.pbt").setLevel(logging.WARNING)
    outside = random.getstate()  # Tune draws from the global generator
    try:
        for attempt in range(_TRIES_FOR_A_CHANGE):
            random.seed(sampling.derive("pbt", spec.seed, reports, attempt))
            chosen = _ask_tune(spec, reports, members)
            # An heir has its donor's seed, so with its parameters too it would compute the same again.
            given = [(donor.number, identity(point)) for _, donor, point in chosen]
            kept = [(member.number, identity(spec.space.point(member.params))) for member in members]
            if len({*given, *kept}) == len(given) + len(kept):
                break
    finally:
        random.setstate(outside)
    return [Inheritance(heir.number, donor.number, spec.space.params(point)) for heir, donor, point in chosen]


def _ask_tune(
    spec: SweepSpec, reports: int, members: list[Observation]
) -> list[tuple[Observation, Observation, Point]]:
    assert spec.pbt is not None
    space, rng = spec.space, random.Random(random.random())
    mutated = {repr(leaf.names): leaf for leaf in spec.pbt.mutated(space)}
    pbt = PopulationBasedTraining(
        time_attr="reports",
        metric="score",
        mode="max",
        perturbation_interval=reports,
        hyperparam_mutations={name: _mutation(leaf, rng) for name, leaf in mutated.items()},
        quantile_fraction=spec.pbt.quantile,
        resample_probability=spec.pbt.resample,
        log_config=False,
        synch=True,
    )
    trials: list[Any] = []
    for member in members:
        point = space.point(member.params)
        present = {
            name: _to_tune(leaf, point[leaf.names]) for name, leaf in mutated.items() if leaf.names in point
        }
        trials.append(_FakeTrial(member, present))
    controller: Any = SimpleNamespace(
        search_alg=None, get_trials=lambda: trials, get_live_trials=lambda: trials
    )
    for trial in trials:
        pbt.on_trial_add(controller, trial)  # this draws the parameters that a condition has left out
    ranks = _ranks(members)
    for trial in trials:
        pbt.on_trial_result(controller, trial, {"reports": reports, "score": ranks[trial.member.number]})

    def value(config: dict[str, Any], inherited: Point, leaf: Leaf) -> Any:
        if repr(leaf.names) in mutated:
            return _from_tune(leaf, config[repr(leaf.names)])
        return inherited[leaf.names] if leaf.names in inherited else sampling.draw(leaf, rng)

    by_number = {member.number: member for member in members}
    chosen = [
        (trial.member, donor, space.build(partial(value, trial.config, space.point(donor.params))))
        for trial in trials
        # Among equals, or among trials that have all diverged, there is nothing to gain.
        if ranks[(donor := by_number[trial.config["origin"]]).number] > ranks[trial.member.number]
    ]
    spared = _last_with_best_report(members, {heir.number for heir, _, _ in chosen})
    return [each for each in chosen if each[0] is not spared]


def _ranks(members: list[Observation]) -> dict[int, int]:
    """Higher is better. The latest states are copied, so the latest results count, after the constraints."""

    def standing(member: Observation) -> tuple[float, float]:
        score = member.score if member.latest_score is None else member.latest_score
        if score is None or math.isnan(score):
            return -math.inf, -math.inf
        return -(member.excess or 0), score

    order = {each: rank for rank, each in enumerate(sorted({*map(standing, members)}))}
    return {member.number: order[standing(member)] for member in members}


def _last_with_best_report(members: list[Observation], heirs: set[int]) -> Observation | None:
    """An heir gives up the weights of its best report. One trial must keep the best of the population."""
    feasible = (member for member in members if member.score is not None and not member.excess)
    return max(feasible, key=lambda member: (member.score, member.number not in heirs), default=None)


def _mutation(leaf: Leaf, rng: random.Random) -> Any:
    """Tune moves a choice to its neighbour in the list, and multiplies a number by 0.8 or 1.2."""
    axis = domains.axis(leaf.parameter, drawable=True)
    if axis and leaf.parameter.choices is not None:
        return list(range(axis.length))
    return lambda: float(sampling.draw(leaf, rng))


def _to_tune(leaf: Leaf, value: Any) -> Any:
    axis = domains.axis(leaf.parameter, drawable=True)
    return axis.position(value) if axis and leaf.parameter.choices is not None else float(value)


def _from_tune(leaf: Leaf, value: Any) -> Any:
    axis = domains.axis(leaf.parameter, drawable=True)
    return (
        axis.at(value)
        if axis and leaf.parameter.choices is not None
        else domains.nearest(leaf.parameter, value)
    )


class _FakeTrial:
    """The parts of a Tune trial that PBT uses. PBT copies a donor's config, so `origin` names the donor."""

    status = Trial.PAUSED
    experiment_tag = ""

    def __init__(self, member: Observation, config: dict[str, Any]) -> None:
        self.member = member
        self.trial_id = self.checkpoint = f"trial {member.number}"
        self.config = config | {"origin": member.number}
        self.evaluated_params: dict[str, Any] = {}
        self.temporary_state = SimpleNamespace(saving_to=None)
        self.run_metadata = SimpleNamespace(
            checkpoint_manager=SimpleNamespace(checkpoint_config=CheckpointConfig())
        )

    def is_finished(self) -> bool:
        return False

    def set_experiment_tag(self, tag: str) -> None:
        self.experiment_tag = tag

    def set_config(self, config: dict[str, Any]) -> None:
        self.config = config
