"""Time-slicing of a sweep's last trials, from the trials' events to the pauses, without processes."""

import random
from dataclasses import replace

import pytest

from simulated_sweep import Trial, World
from tuner.allocation.allocator import allocate
from tuner.allocation.lengths import Length, Lengths
from tuner.allocation.model import Demand, Running, Tail
from tuner.allocation.slicing import REASON, REASON_TO_LEARN
from tuner.allocation.speed import Curve, Size
from tuner.resources import Resources

STEP = 0.12
METRIC = {"name": "m", "goal": "maximize"}
SEARCH = {"metric": METRIC, "run_cap": 3, "parameters": {"lr": {"min": 0.1, "max": 1.0}}}


def run(slots, lengths, trial=None, **keys):
    """The sweep's time in steps, and each trial's reasons for pausing. More workers are no faster."""
    trials = [Trial(steps, params={"steps": steps}, **(trial or {})) for steps in lengths]
    seconds = World(slots, trials, **keys).run()
    assert [each.step for each in trials] == lengths
    return seconds / STEP, [each.pauses for each in trials]


def test_three_equal_trials_on_two_slots_take_one_and_a_half_lengths_with_one_pause():
    steps, pauses = run(2, [60] * 3)
    assert (90 < steps < 97, pauses) == (True, [[REASON], [], []])


@pytest.mark.parametrize(("slots", "trials"), [(2, 5), (4, 5), (4, 6), (4, 7)])
def test_equal_trials_end_together_with_fewer_pauses_than_slots(slots, trials):
    steps, pauses = run(slots, [150] * trials)
    assert steps < 1.06 * 150 * trials / slots
    assert sum(map(len, pauses)) < slots


def test_a_last_trial_that_may_be_longer_starts_early():
    steps, pauses = run(2, [60, 60, 120])
    assert (steps < 132, pauses) == (True, [[REASON_TO_LEARN], [], []])


@pytest.mark.parametrize("lengths", [[60] * 4, [15] * 4, [60, 60], [4] * 3])
def test_no_trial_pauses_where_that_would_gain_nothing(lengths):
    assert not any(run(2, lengths)[1])


@pytest.mark.parametrize("trial", [{"loop": "none"}, {"loop": "endless"}, {"loop": "inexact"}])
def test_a_trial_pauses_only_if_its_length_is_known_and_that_is_exact(trial):
    assert not any(run(2, [60] * 3, trial)[1])


def test_a_trial_that_has_not_repaid_its_set_up_is_sliced_in_place():
    trials = [Trial(600, set_up=20) for _ in range(3)]
    seconds = World(2, trials, workers={"max": 1}).run()
    assert [(each.step, each.set_ups) for each in trials] == [(600, 1)] * 3
    assert (seconds < 1.55 * (20 + 600 * STEP), sum(len(each.pauses) for each in trials)) == (True, 1)


@pytest.mark.parametrize(("slots", "count"), [(2, 5), (4, 10)])
def test_scripts_are_sliced_by_the_lengths_of_those_that_have_ended(slots, count):
    trials = [Trial(150, loop="none") for _ in range(count)]
    assert World(slots, trials).run() < 1.06 * 150 * STEP * count / slots
    assert {each.set_ups for each in trials} == {1}


def test_a_script_tells_its_length_by_its_reports_or_else_by_being_like_the_others():
    lengths = Lengths()
    assert lengths.estimate(5, 0, 0, {}) is None
    lengths.note_completion(Length(0, 10, 0, {}), reports=8)
    assert (lengths.estimate(4, 0, 0, {}).left, lengths.estimate(21, 2, 20, {}).left) == (6, 59)
    lengths.note_completion(Length(0, 80, 0, {}), reports=8)
    assert lengths.estimate(4, 0, 0, {}) is None


@pytest.mark.parametrize(
    "keys",
    [
        {"metric": METRIC, "early_terminate": {"type": "hyperband", "min_iter": 1}},
        {"metric": METRIC | {"target": 1}},
        SEARCH | {"method": "bayes"},
        {"metric": METRIC, "time_budget": "1h"},
        {"max_concurrent": 2},
        {"trial_timeout": "9s"},
    ],
)
def test_a_sweep_is_not_sliced_where_that_could_harm_it(keys):
    assert not any(run(2, [60] * 3, **keys)[1])


def test_a_random_search_is_sliced():
    assert any(run(2, [60] * 3, method="random", **SEARCH)[1])


@pytest.mark.parametrize("seed", range(10))
def test_slicing_noisy_trials_of_any_lengths_needs_few_pauses_and_loses_next_to_nothing(seed):
    rng = random.Random(seed)
    slots, trial = rng.choice([2, 3, 4]), {"set_up": rng.choice([0.2, 1, 3])}
    lengths = [rng.randint(30, 150) for _ in range(rng.randint(slots + 1, 2 * slots))]
    keys = {"noise": 0.1, "seed": seed, "workers": {"max": 1}}
    steps, pauses = run(slots, lengths, trial, **keys)
    assert steps < 1.05 * run(slots, lengths, trial, max_concurrent=slots, **keys)[0]
    assert sum(map(len, pauses)) <= 2 * (slots - 1)


HALF_WAY = Demand(
    "x",
    "x",
    Resources(1),
    min_workers=1,
    max_workers=2,
    running=[Running("a", ("n",)), Running("b", ("n",))],
    new=1,
    tail=Tail({"a": 49, "b": 50}, {"a": 1, "b": 1}, pause_seconds=1, new_seconds=100),
)


def paused(*sweeps, slots=2):
    return [change.trial for change in allocate({"n": Resources(slots)}, sweeps).changes if change.is_swap]


def test_the_trial_with_the_least_time_left_pauses_unless_it_is_pinned():
    a, b = HALF_WAY.running
    assert paused(HALF_WAY) == ["a"]
    assert paused(replace(HALF_WAY, running=[replace(a, pinned=1), b])) == ["b"]


def test_no_trial_pauses_if_another_sweep_would_fill_the_idle_slots():
    other = Demand("y", "y", Resources(1), 1, 1, [Running("c", ("n",)), Running("d", ("n",))])
    assert paused(HALF_WAY, other, slots=4) == ["a"]
    assert paused(HALF_WAY, replace(other, new=9), slots=4) == []


def test_no_trial_pauses_if_growing_the_last_one_is_known_to_be_as_good():
    assert paused(replace(HALF_WAY, typical=Curve(4, 1, 1.0, {Size(2): 0.0}))) == []
    assert paused(replace(HALF_WAY, typical=Curve(4, 1, 1.0, {Size(2): 0.2}))) == ["a"]


def test_a_length_is_predicted_only_from_trials_that_differ_in_the_same_parameters():
    def is_typical(params, second_length=10):
        known = [
            Length(1, seconds, 5, {"lr": lr, "model": {"depth": [2], "dropout": lr}})
            for lr, seconds in [(0.1, 10), (0.2, second_length)]
        ]
        return Lengths().is_typical(params, known)

    alike = {"lr": 0.3, "model": {"depth": [2], "dropout": 0.5}}
    assert is_typical(alike)
    assert not is_typical(alike, second_length=20)
    assert not is_typical({"lr": 0.1, "model": {"depth": [8], "dropout": 0.1}})
