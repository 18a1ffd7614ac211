import pytest

from tuner.allocation.speed import Size, Speeds
from tuner.training.worker.step_timer import StepTimer


def speeds_after(*timings, min_workers=1):
    speeds = Speeds(shards=8, min_workers=min_workers)
    for trial, workers, seconds in timings:
        speeds.observe(trial, Size(workers), seconds, now=0)
    return speeds


def predicted(speeds, trial, *sizes, now=0):
    return pytest.approx([speeds.curve(trial, now).seconds(Size(workers)) for workers in sizes])


def test_untried_sizes_follow_the_busiest_workers_shards_and_the_overhead_seen_so_far():
    assert predicted(speeds_after(("a", 1, 8)), "a", 2, 3, 4, 7, 8) == [4, 3, 2, 2, 1]
    assert predicted(speeds_after(("a", 1, 8), ("a", 2, 5)), "a", 4, 8) == [3, 2]
    assert predicted(speeds_after(("a", 1, 8), ("a", 4, 5)), "a", 2, 3) == [5, 5]


def test_a_grown_batch_makes_more_workers_faster():
    speeds = speeds_after(("a", 1, 2), ("a", 2, 3))
    speeds.scale_compute("a", 4)
    assert predicted(speeds, "a", 1, 2, 4) == [8, 6, 4]


def test_overhead_is_predicted_from_the_sweeps_most_similar_trial():
    observed = [("tiny", 1, 0.001), ("tiny", 2, 0.002), ("large", 1, 1.0), ("large", 2, 0.6)]
    speeds = speeds_after(*observed, ("small", 1, 0.0009), ("larger", 1, 1.1))
    speeds.forget("tiny")
    assert predicted(speeds, "small", 2) == [0.0018]
    assert predicted(speeds, "larger", 2) == [0.65]


def test_a_tiny_trials_slowdown_does_not_predict_one_for_a_large_trial():
    assert predicted(speeds_after(("tiny", 1, 0.001), ("tiny", 2, 0.002), ("big", 1, 1)), "big", 2) == [
        0.5015
    ]


def test_a_trial_that_starts_above_the_minimum_size_is_predicted_from_its_sweep():
    assert speeds_after(("b", 2, 3)).curve("b", 0) is None
    assert predicted(speeds_after(("a", 1, 1), ("a", 2, 0.75), ("b", 2, 3)), "b", 1, 2) == [4, 3]


def test_a_timing_expires_and_a_later_one_lasts_longer():
    speeds = speeds_after(("a", 1, 0.01), ("a", 2, 0.02))
    assert (predicted(speeds, "a", 2, now=59), predicted(speeds, "a", 2, now=61)) == ([0.02], [0.005])
    speeds.observe("a", Size(2), 0.03, now=62)
    assert predicted(speeds, "a", 2, now=300) == [0.03]


def test_the_step_timer_ignores_first_steps_and_evaluations_but_not_a_slow_loader():
    laps = [0, 9, *[0.002, 0.018] * 10, 0.3, *[0.01] * 200]
    times = iter([sum(laps[: n + 1]) for n in range(len(laps))])
    timer = StepTimer(2, lambda: next(times))
    timings = [timed for _ in laps if (timed := timer.record_step())]
    assert [(timed.workers, round(timed.step_seconds, 2)) for timed in timings] == [(2, 0.01)] * 2
