"""The allocator does not flap, however noisy the step times are."""

import random

import pytest

from simulated_sweep import Trial, World
from tuner.allocation.reversals import Reversals
from tuner.allocation.speed import Curve, Size, Speeds

SLOWER = {1: 0.1, 2: 0.12}


def random_speeds(rng, least=0.5, most=1.3):
    two = 0.1 * rng.uniform(least, most)
    return {1: 0.1, 2: two, 4: two * rng.uniform(least, most)}


def run_until_one_ends(slots, trials, rng):
    world = World(slots, trials, noise=rng.choice([0.05, 0.2, 0.4]), seed=rng.random())
    world.run(lambda: any(trial.step == trial.steps for trial in trials), review_seconds=1)


@pytest.mark.parametrize("seed", range(16))
def test_a_lone_trial_reverses_at_most_once_though_its_timings_expire(seed):
    rng = random.Random(seed)
    trial = Trial(1500, random_speeds(rng))
    run_until_one_ends(rng.choice([2, 3, 4]), [trial], rng)
    assert len(trial.sizes) > 1
    assert trial.reversals <= 1


@pytest.mark.parametrize("seed", range(8))
def test_trials_that_could_all_use_a_spare_worker_do_not_pass_it_back_and_forth(seed):
    rng = random.Random(seed)
    speeds, count = {1: 0.1, 2: rng.uniform(0.05, 0.06)}, rng.choice([2, 3])
    trials = [Trial(rng.randint(1400, 1600), speeds) for _ in range(count)]
    run_until_one_ends(count + 1, trials, rng)
    assert max(trial.reversals for trial in trials) == 1


def test_a_trial_gets_a_worker_back_that_was_of_no_use_to_another():
    helped, hindered = Trial(1000, {1: 0.1, 2: 0.05}), Trial(800, SLOWER)
    World(3, [helped, hindered]).run(lambda: helped.step == helped.steps, review_seconds=1)
    assert (helped.sizes, hindered.sizes) == ([1, 2, 1, 2], [1, 2, 1])


def test_a_trial_tries_again_once_its_steps_have_changed():
    trial = Trial(1500, SLOWER)
    world = World(2, [trial])
    world.run(lambda: world.now > 100, review_seconds=1)
    trial.step_seconds = {1: 0.2, 2: 0.11}
    world.run(review_seconds=1)
    assert trial.sizes == [1, 2, 1, 2]


def test_a_rejected_size_is_tried_again_only_under_another_load():
    reversals, curve = Reversals(), Curve(4, 1, 1.0, {Size(2): 0.6})
    reversals.note_resize(Size(1), Size(2), curve, load=0.75)
    reversals.note_resize(Size(2), Size(1), curve, load=0.75)
    reversals.note_other_trials(load=0.625)
    assert reversals.max_workers == 1
    reversals.note_other_trials(load=0.25)
    assert (reversals.max_workers > 2, reversals.rejections) == (True, 1)


def test_sizes_are_compared_under_like_load():
    speeds = Speeds(4, 1)
    speeds.observe("a", Size(1), 1.0, now=0, load=0)
    speeds.observe("a", Size(2), 0.6, now=1, load=0)
    speeds.observe("a", Size(2), 1.2, now=2, load=0.5)  # other trials have started, and slow it down
    curve = speeds.curve("a", now=2)
    assert [curve.seconds(Size(1)), curve.seconds(Size(2))] == pytest.approx([2.0, 1.2])


def test_one_disturbed_timing_changes_nothing():
    speeds = Speeds(4, 1)
    for seconds in (1.0, 1.0, 9.0):
        speeds.observe("a", Size(1), seconds, now=0)
    assert speeds.curve("a", now=0).seconds(Size(1)) == 1.0
