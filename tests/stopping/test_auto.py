"""`early_terminate: {type: auto}` on made-up curves, with the trials one at a time."""

import math
import random

import pytest

from tuner.reporting.summaries import Summaries
from tuner.spec import loading
from tuner.stopping import replay
from tuner.stopping.auto import AutoRungs
from tuner.stopping.rungs import Result

TRIALS = 36


def spec_with(summary="last", **keys):
    metric = {"name": "m", "goal": "maximize", "summary": summary}
    sweep = {"entrypoint": "a:b", "method": "random", "run_cap": TRIALS, "metric": metric}
    return loading.load_dict(sweep | {"early_terminate": {"type": "auto"}} | keys).spec


def stops(curves, summary="last"):
    spec = spec_with(summary)
    return replay.stops(
        spec, [replay.Curve.of(spec.metric, c, is_complete=True, is_feasible=True) for c in curves]
    )


def rising(quality, share):
    return quality * (1 - math.exp(-8 * share))


SHAPES = {  # each gives a report's value from the trial's quality, the share of its training, and noise
    "plain": lambda quality, share, noise: rising(quality, share),
    "noisy": lambda quality, share, noise: rising(quality, share) + 0.02 * noise,
    "a warm-up": lambda quality, share, noise: rising(quality, max(share - 0.2, 0)) + 0.002 * noise,
    "the best start slowest": lambda quality, share, noise: (
        quality / (1 + math.exp(-25 * (share - 0.3))) + 0.02 * (1 - quality)
    ),
    "a late decay": lambda quality, share, noise: rising(quality, min(share, 0.2)) + quality * (share > 0.8),
}


@pytest.mark.parametrize("summary", ["last", "best"])
@pytest.mark.parametrize(
    ("shape", "reports"), [*((name, 60) for name in SHAPES), ("plain", 3), ("noisy", 10_000)]
)
def test_it_saves_training_and_completes_one_of_the_best_trials(shape, reports, summary):
    for seed in range(1 if reports > 100 else 5):
        rng = random.Random(seed)
        qualities = [(place + 1) / TRIALS for place in rng.sample(range(TRIALS), TRIALS)]
        curves = [
            [SHAPES[shape](quality, count / reports, rng.gauss()) for count in range(1, reports + 1)]
            for quality in qualities
        ]
        pruned = stops(curves, summary)
        assert max(q for number, q in enumerate(qualities) if number not in pruned) >= 1 - 2 / TRIALS
        assert sum(reports - at for at in pruned.values()) > 0.25 * reports * TRIALS


def test_the_first_rung_is_in_proportion_to_a_long_curve():
    pruned = stops([[number + count / 1e6 for count in range(10_000)] for number in range(12, 0, -1)])
    assert min(pruned.values()) == 81


def test_trials_that_report_once_all_complete():
    rungs = AutoRungs(spec_with())
    assert arrive(rungs, 1, range(6)) == [None] * 5 + [False]
    rungs.note_completed(5)
    rungs.review(range(5), 9)
    assert [rungs.verdict(number, 1) for number in range(5)] == [False] * 5


def test_trials_that_never_differ_are_judged_only_at_the_last_rung():
    assert stops([[0.5] * 20] * 12) == dict.fromkeys(range(4, 12), 9)


def arrive(rungs, check, values, first=0, uncreated=9, **columns):
    """Returns these trials' verdicts, once all have arrived."""
    numbers = range(first, first + len(values))
    for number, value in zip(numbers, values, strict=True):
        rungs.arrive(Result("", number, check, value, **columns), is_repeated=False)
        rungs.review(range(number + 1), uncreated)
    return [rungs.verdict(number, check) for number in numbers]


def after_six_trials(spec):
    """Trial 0 has completed, with a little over 100. The others were pruned with 0."""
    results = [
        Result("", 0, check, 100 + check / 100, pruned=False) for check in (1, 2, 3, 4, 5, 7, 9, 12, 16)
    ]
    rungs = AutoRungs(spec, results + [Result("", n, 1, 90 * (n == 1), pruned=True) for n in range(1, 6)])
    rungs.note_completed(0)
    return rungs


def test_one_in_six_goes_on_and_one_in_three_once_all_trials_have_started():
    rungs = after_six_trials(spec_with())
    assert arrive(rungs, 1, [95, 80, 70, 0, 0, 0], first=6) == [False] + [None] * 5
    rungs.review(range(6, 12), 0, is_cut_short=True)
    assert [rungs.verdict(number, 1) for number in (7, 8)] == [None, None]
    rungs.review(range(6, 12), 0)
    assert [rungs.verdict(number, 1) for number in (7, 8)] == [False, None]


@pytest.mark.parametrize(("summary", "verdict"), [("best", False), ("last", None)])
def test_one_in_three_goes_on_at_a_later_rung_if_the_best_report_counts(summary, verdict):
    rungs = after_six_trials(spec_with(summary))
    arrive(rungs, 1, [95] * 5 + [0] * 25, first=6)
    arrive(rungs, 3, [96, 97, 98, 99, 99.5], first=6)
    assert [rungs.verdict(number, 3) for number in range(6, 11)] == [None] * 4 + [verdict]


def test_of_equal_results_the_earlier_goes_on():
    assert arrive(after_six_trials(spec_with()), 1, [0, 0, 0, 0, 95, 95], first=6)[4:] == [False, None]


def test_a_trial_that_is_twenty_places_behind_the_cut_is_pruned_at_once():
    verdicts = arrive(after_six_trials(spec_with()), 1, range(88, 0, -2), first=6)
    assert verdicts == [False] * 6 + [None] * 16 + [True] * 22


def test_nothing_is_pruned_before_a_trial_has_completed():
    assert True not in arrive(AutoRungs(spec_with()), 1, range(40, 0, -1))
    assert arrive(AutoRungs(spec_with()), 1, [3, 2, 1], can_wait=False) == [False] * 3


def test_a_trial_that_cannot_wait_must_be_in_the_best_third():
    assert arrive(after_six_trials(spec_with()), 1, [0, 95, 80, 70], first=6, can_wait=False) == [
        True,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("summary", "value", "verdict"), [("best", 99, None), ("best", 102, False), ("last", 99, False)]
)
def test_a_stalled_trial_waits_unless_it_leads_or_its_last_value_counts(summary, value, verdict):
    rungs = after_six_trials(spec_with(summary))
    for check, best in [(1, 95), (2, 96), (3, value), (4, value), (5, value)]:
        rungs.arrive(Result("", 6, check, best, pruned=False), is_repeated=False)
    assert arrive(rungs, 7, [value], first=6) == [verdict]
    rungs.review([6], 0)
    assert rungs.verdict(6, 7) is False


@pytest.mark.parametrize(
    ("summary", "judged"),
    [("last", [4, 3, math.nan, 1]), ("best", [4, 5, math.nan, 5]), ("mean", [4, 10 / 3, math.nan, math.nan])],
)
def test_a_check_judges_all_reports_since_the_last_and_passes_over_a_single_nan(summary, judged):
    objectives, found = [spec_with(summary).metric.objective], []
    summaries = Summaries(objectives)
    for stretch in [4], [5, 1], [math.nan], [1, math.nan]:
        for value in stretch:
            summaries.add({"m": value}, 0)
            state, summaries = summaries.state_dict(), Summaries(objectives)
            summaries.load_state_dict(state)
        found.append(summaries.take_rung_value(is_auto=True))
    assert found == pytest.approx(judged, nan_ok=True)


def test_in_a_repeatable_sweep_no_trial_is_judged_until_the_first_ones_have_ended():
    rungs = AutoRungs(spec_with(repeatable=True, run_cap=10))
    assert (rungs.pilots, arrive(rungs, 1, [5, 1, 9, 0])) == (2, [False, False, None, None])
    rungs.review([2, 3], 6)
    assert [rungs.verdict(number, 1) for number in (2, 3)] == [False, True]  # 4th of at most 10
