"""Verdicts at rungs, and whole searches under made-up timing."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

from tuner.engine.controller import loading as stored
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import History, Observation
from tuner.engine.search.evidence import Evidence
from tuner.engine.search.suggestions import Suggestions
from tuner.spec import loading, sampling
from tuner.states import Request, State
from tuner.stopping.auto import rungs_of
from tuner.stopping.rungs import Result, Rungs

HALVING = {"type": "hyperband", "min_iter": 1, "eta": 2}
PROMOTING = HALVING | {"promote": True}
AUTO = {"type": "auto"}
MEDIAN = {"type": "median"}
REPORTS = 9


def spec_with(early_terminate, **keys):
    keys = {
        "entrypoint": "a:b",
        "method": "bayes",
        "run_cap": 48,
        "parameters": {"x": {"min": 0.0, "max": 1.0}},
        "metric": {"name": "m", "goal": "maximize"},
    } | keys
    return loading.load_dict(keys | {"early_terminate": early_terminate}).spec


def verdicts(rungs, values, uncreated, first=0, **columns):
    for number, value in enumerate(values, first):
        rungs.arrive(Result("", number, 1, value, **columns), is_repeated=False)
        rungs.review(range(number + 1), uncreated + first + len(values) - number - 1)
    return [rungs.verdict(number, 1) for number in range(first + len(values))]


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
@pytest.mark.parametrize("keys", [HALVING, HALVING | {"eta": 3}, MEDIAN, MEDIAN | {"min_trials": 2}])
def test_the_stopping_rule_gives_the_verdicts_of_tunes_own_schedulers(keys, goal):
    spec, rng, given = spec_with(keys, metric={"name": "m", "goal": goal}), random.Random(0), []
    common = {"time_attr": "rung", "metric": "m", "mode": goal[:3]}
    for _ in range(5):
        rungs, tunes = (
            Rungs(spec),
            (
                ASHAScheduler(**common, reduction_factor=keys["eta"])
                if "eta" in keys
                else MedianStoppingRule(
                    **common,
                    grace_period=0,
                    min_samples_required=keys.get("min_trials", 3),
                    min_time_slice=math.inf,
                )
            ),
        )
        for number in range(12):
            tunes.on_trial_add(None, trial := Mock(trial_id=number))
            for rung in spec.rungs[:3]:
                rungs.arrive(Result("", number, rung, value := rng.random()), is_repeated=False)
                rungs.review([number], 9)
                given.append(rungs.verdict(number, rung))
                assert given[-1] == (tunes.on_trial_result(None, trial, {"rung": rung, "m": value}) == "STOP")
                if given[-1]:
                    break
    assert min(given.count(True), given.count(False)) > 10


def test_nan_is_pruned_a_tie_is_not_and_infinities_do_not_blunt_the_rung():
    values = [math.nan, -math.inf, math.inf, math.inf, math.inf, 3]
    assert verdicts(Rungs(spec_with(HALVING)), values, 9) == [True, False, False, False, False, True]


def test_stored_results_set_the_cut_but_for_those_of_a_trials_earlier_run():
    stored = [Result("", number, 1, value, pruned=False) for number, value in enumerate([5, 9])]
    assert verdicts(Rungs(spec_with(HALVING), stored), [6], 9, first=2)[2:] == [True]
    assert verdicts(Rungs(spec_with(HALVING), stored), [6], 9, first=1)[1:] == [False]


def test_under_the_median_rule_a_trial_waits_once_there_are_enough_others():
    rungs = Rungs(spec_with(MEDIAN | {"promote": True}))
    assert verdicts(rungs, [9, 8, 1, 5], 9) == [False, False, False, None]
    assert verdicts(rungs, [2, 3], 7, first=4)[3:] == [False, None, None]


def test_a_trial_waits_until_it_is_within_the_cut_and_is_pruned_once_it_cannot_get_there():
    rungs = Rungs(spec_with(PROMOTING))
    assert verdicts(rungs, [5, 9, 1], 3) == [None, False, None]
    assert verdicts(rungs, [2], 2, first=3) == [False, False, True, None]
    assert verdicts(rungs, [7, math.nan], 0, first=4) == [False, False, True, True, False, True]


def test_the_best_of_too_few_trials_goes_on_in_the_end():
    assert verdicts(Rungs(spec_with(PROMOTING | {"eta": 4})), [1, 2], 0) == [True, False]


def test_above_the_first_rung_the_best_goes_on_without_waiting_for_a_cut():
    passed = [Result("", number, 1, 0, pruned=False) for number in range(3)]
    rungs = Rungs(spec_with(PROMOTING | {"eta": 4}), passed)
    for number, value in enumerate([5, 4, 6]):
        rungs.arrive(Result("", number, 4, value), is_repeated=False)
        rungs.review(range(3), uncreated=45)
    assert [rungs.verdict(number, 4) for number in range(3)] == [False, None, False]


def test_a_trial_that_cannot_wait_gets_the_stopping_rule():
    assert verdicts(Rungs(spec_with(PROMOTING)), [5, 1, 9], 9, can_wait=False) == [False, True, False]


def test_trials_that_break_a_constraint_do_not_set_the_cut_for_those_that_keep_it():
    rungs = Rungs(spec_with(HALVING, constraints=[{"name": "size", "max": 1}]))
    assert verdicts(rungs, [9, 8], 9, is_feasible=False) == [False, True]
    assert verdicts(rungs, [2, 1], 9, first=2)[2:] == [False, True]


def test_repeats_follow_their_configurations_first_trial():
    assert verdicts(Rungs(spec_with(HALVING, repeats=2)), [5, 0, 1, 99], 0) == [False, False, True, True]


def test_a_trial_that_reports_otherwise_when_it_runs_again_is_judged_again():
    rungs = Rungs(spec_with(HALVING, repeatable=True))
    assert verdicts(rungs, [5, 9], 0) == [False, False]
    assert verdicts(rungs, [1], 0, first=1) == [False, True]


def test_only_the_best_at_a_later_rung_leads():
    rungs = Rungs(
        spec_with(PROMOTING), [Result("", n, r, n, pruned=False) for n in range(3) for r in (1, 2)[: 3 - n]]
    )
    assert [rungs.leads(number) for number in range(3)] == [False, True, False]


def run(spec, slots, seed, can_wait, suggestions=None):
    """Returns each trial's end, and all that the searcher saw before it. The engine sometimes restarts."""
    rng, evidence, idle_turns = random.Random(seed), Evidence(spec), 0
    row = SimpleNamespace(
        warm_results=None,
        id="s",
        name="s",
        spec=spec,
        request=Request.RUN,
        reason=None,
        state=None,
        seconds=0,
    )
    sweep, trials, seen, running = SweepState(row), [], [], set()
    sweep._planned, sweep.rungs = spec.trial_count, spec.early_terminate and rungs_of(spec)

    def verdict(trial):
        return sweep.rungs.verdict(trial.number, trial.reports) if sweep.rungs else False

    def end(trial, state):
        trials[trial.number] = replace(trial, state=state)
        sweep.note_ended(trial.number, state)
        running.discard(trial.number)

    while sweep.unfinished or len(trials) < spec.trial_count:
        if sweep.rungs and rng.random() < 0.02:
            results = [replace(r) for t in trials for r in sweep.rungs.of(t.number).values()]
            sweep.rungs = rungs_of(spec, results)
            for trial in (trial for trial in trials if trial.state.ended):
                sweep.note_ended(trial.number, trial.state)
        sweep._reviewed_for = None
        sweep.judge()
        for trial in [trials[number] for number in sorted(sweep.unfinished)]:
            if verdict(trial):
                end(trial, State.PRUNED)
            elif verdict(trial) is None and can_wait:
                running.discard(trial.number)
        running.update(
            [n for n in sorted(sweep.unfinished - running) if verdict(trials[n]) is False][
                : slots - len(running)
            ]
        )
        if len(running) < slots and sweep.to_create:
            known = [replace(trial, rungs=stored._rungs(sweep, trial.number)) for trial in trials]
            seen.append(
                None
                if len(trials) % spec.repeats
                else evidence.for_trial(len(trials), known, sweep.first_rung)
            )
            if suggestions:
                suggestions.observe(known)
            params = suggestions.take(sweep.first_rung).params if suggestions else {}
            sweep.unfinished.add(len(trials))
            running.add(len(trials))
            trials.append(Observation(len(trials), params, State.RUNNING, None, 0))
            sweep.created += 1
        elif going := [number for number in sorted(running) if verdict(trials[number]) is False]:
            number = rng.choices(going, [1 + 20 * random.Random(f"{seed} {n}").random() ** 4 for n in going])[
                0
            ]
            reports = trials[number].reports + 1
            luck = random.Random(f"{number} {reports}").random()
            value = math.nan if luck < 0.02 else round(random.Random(number).random() + luck / 2, 1)
            trial = trials[number] = replace(
                trials[number],
                reports=reports,
                score=None if math.isnan(value) else value,
                other_scores=(luck,) * (len(spec.objectives) - 1),
                excess=float(bool(spec.constraints) and not number % 7),
            )
            if luck > 0.98 or reports == REPORTS:
                end(trial, State.COMPLETED if reports == REPORTS else State.FAILED)
            elif reports in spec.rungs:
                sweep.rungs.arrive(
                    Result("", number, reports, value, number % 7 > 0, can_wait), is_repeated=False
                )
        else:
            idle_turns += 1
            assert idle_turns < 1000, "all trials wait for each other"
    return [(trial.state, trial.reports, trial.params) for trial in trials], seen


@pytest.mark.parametrize("can_wait", [True, False])
@pytest.mark.parametrize(
    ("early_terminate", "keys"),
    [
        (HALVING, {}),
        (HALVING, {"repeats": 3}),
        (PROMOTING, {}),
        (PROMOTING, {"repeats": 2}),
        ({"type": "hyperband", "max_iter": 9, "s": 1}, {"max_concurrent": 2}),
        (AUTO, {}),
        (AUTO, {"repeats": 2}),
        (MEDIAN, {}),
        (MEDIAN | {"promote": True}, {}),
        (None, {}),
    ],
)
def test_a_repeatable_sweep_does_not_depend_on_slots_or_timing(early_terminate, keys, can_wait):
    spec = spec_with(early_terminate, repeatable=True, **keys)
    expected = run(spec, 1, 0, can_wait)
    assert any(state is State.PRUNED for state, *_ in expected[0]) == bool(early_terminate)
    assert any(outcome.scores for outcome in expected[1][-spec.repeats])
    for seed, slots in enumerate((2, 8, 8, 48)):
        assert run(spec, slots, seed, can_wait) == expected


@pytest.mark.parametrize("rule", [AUTO, HALVING, PROMOTING, MEDIAN, MEDIAN | {"promote": True}])
def test_every_setting_of_a_search_combines_with_the_others(rule):
    rate = {"min": 0.0, "max": 1.0, "when": {"kind": "sgd"}}
    spec = spec_with(
        rule,
        parameters={"kind": {"values": ["adam", "sgd"]}, "lr": rate, "decay": {"min": 0.0, "max": 1.0}},
        metric=None,
        metrics=[{"name": "m", "goal": "maximize", "summary": "best"}, {"name": "n", "summary": "mean"}],
        constraints=[{"name": "size", "max": 1}],
        repeats=2,
        repeatable=True,
        max_concurrent=2,
    )
    trials, again = (
        run(spec, slots, slots, True, Suggestions(History("s", spec, 0, [])))[0] for slots in (1, 2)
    )
    states, _, chosen = zip(*trials, strict=True)
    assert (trials, chosen[::2]) == (again, chosen[1::2])
    assert {State.PRUNED, State.COMPLETED} <= set(states)
    assert all(("lr" in params) == (params["kind"] == "sgd") for params in chosen)
    is_learnt = [params != drawn for params, drawn in zip(chosen, sampling.samples(spec), strict=False)]
    assert (is_learnt[:20], is_learnt[-4:]) == ([False] * 20, [True] * 4)


def test_other_sweeps_do_depend_on_timing_and_always_end():
    spec = spec_with(PROMOTING)
    assert len({str(run(spec, 8, seed, True)[0]) for seed in range(3)}) > 1


@pytest.mark.parametrize("can_wait", [True, False])
@pytest.mark.parametrize("keys", [{}, {"repeats": 3}, {"run_cap": 2}, {"run_cap": 150}])
@pytest.mark.parametrize("summary", ["last", "best"])
def test_under_auto_every_sweep_ends_with_a_completed_trial(summary, keys, can_wait):
    spec = spec_with(AUTO, metric={"name": "m", "goal": "maximize", "summary": summary}, **keys)
    for seed, slots in enumerate((1, 3, 48)):
        assert State.COMPLETED in [state for state, *_ in run(spec, slots, seed, can_wait)[0]]
