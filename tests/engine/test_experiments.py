"""Starting a Tune experiment, and replacing one that fails or hangs, with fake drivers and a fake clock."""

import asyncio
from itertools import islice
from unittest.mock import Mock

import pytest
from ray.exceptions import RayError, RayTaskError

from tuner.engine.controller import experiments
from tuner.engine.messages import History, Observation
from tuner.engine.search.suggestions import needs_models
from tuner.spec import loading, sampling
from tuner.states import State


class Harness:
    """A sweep with one lease that needs Tune. Each run of its experiment raises the next error, or hangs."""

    def __init__(self, errors, started):
        self.now, self.runs, self.errors, self.tasks = 0, 0, list(errors), []
        self.lease = Mock(ending=None, started=started, question={"prompt": 1})
        self.lease.end = lambda ending: setattr(self.lease, "ending", ending)
        self.sweep = Mock(id="s", leases={1: self.lease}, generation=None, ended=False)
        vars(self.sweep).update(spec=Mock(), suggestions={}, awaiting_params=[], problem=None)
        self.sweep.needs_models = lambda number: needs_models(
            self.sweep.spec, number, bool(self.sweep.spec.warm_start)
        )
        self.sweep.all_leases = [self.lease]
        self.persistence = Mock()
        self.experiments = experiments.Experiments(self, self.persistence, self.spawn, lambda: self.now)

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))

    async def run(self, history, number):
        self.runs += 1
        if self.errors:
            raise self.errors.pop()
        await asyncio.Event().wait()

    async def check(self, workers_are_warm=True):
        self.experiments.check(self.sweep, workers_are_warm)
        for _ in range(500):  # turns of the event loop, more than it needs
            await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("error", "started", "fails"),
    [
        (RayTaskError("run", "ValueError: a bug", ValueError()), False, True),
        (RayTaskError("run", "ValueError: a bug", ValueError()), True, False),
        (RayTaskError("run", "OSError: full", OSError()).as_instanceof_cause(), False, False),
        (RayError("killed"), False, False),
    ],
)
def test_only_an_exception_that_recurs_while_no_trial_runs_fails_the_sweep(
    monkeypatch, error, started, fails
):
    monkeypatch.setattr(experiments, "_LONGEST_PAUSE_SECONDS", 0)
    harness = Harness([error] * 12, started)

    async def main():
        await harness.check()
        assert (harness.persistence.fail.called, bool(harness.lease.ending)) == (fails, fails)
        assert harness.runs == (10 if fails else 13)
        assert fails or "keeps failing" in harness.sweep.problem

    asyncio.run(main())


@pytest.mark.parametrize(("question", "runs"), [({"prompt": 1}, 2), (None, 1)])
def test_an_experiment_is_replaced_if_it_leaves_a_question_unanswered_and_not_for_being_quiet(question, runs):
    harness = Harness([], started=True)
    harness.lease.question = question

    async def main():
        for harness.now, expected in ((0, 1), (119, 1), (121, runs)):
            await harness.check()
            assert harness.runs == expected

    asyncio.run(main())


@pytest.mark.parametrize(
    ("is_warm", "question", "runs"), [(True, None, 1), (False, None, 0), (False, {"prompt": 1}, 1)]
)
def test_an_experiment_starts_once_the_workers_are_warm_or_a_trial_waits_for_it(is_warm, question, runs):
    harness = Harness([], started=True)
    harness.lease.question = question
    asyncio.run(harness.check(is_warm))
    assert harness.runs == runs


def new_sweep(**keys):
    """Its one lease awaits its parameters, and its stored trials are in `stored`."""
    harness = Harness([], started=False)
    keys = {"entrypoint": "a:b", "method": "random", "run_cap": 12, "metric": {"name": "m"}} | keys
    sweep = harness.sweep
    sweep.spec = loading.load_dict(keys | {"parameters": {"x": {"values": list(range(12))}}}).spec
    sweep.created, sweep.suggest_below, harness.stored = 0, 1, []
    harness.persistence.fence.read = lambda _: History("s", sweep.spec, sweep.created, harness.stored[:])
    return harness


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({}, 12),
        ({"method": "grid"}, 12),
        ({"method": "bayes"}, 6),
        ({"method": "bayes", "repeats": 2}, 12),
        ({"method": "bayes", "warm_start": "earlier"}, 0),
    ],
)
def test_trials_that_need_no_model_get_their_parameters_without_tune_and_through_restarts(keys, count):
    harness = new_sweep(**keys)
    sweep = harness.sweep
    for sweep.suggest_below, restarts in ((2, False), (3, False), (6, True), (12, False)):
        if restarts:
            harness.experiments = experiments.Experiments(harness, harness.persistence, None, None)
        harness.experiments.suggest(sweep)
        harness.stored += [
            Observation(n, p, State.RUNNING, None, 0) for n, (p, _) in sweep.suggestions.items()
        ]
        sweep.created, sweep.suggestions = len(harness.stored), {}
    assert [each.params for each in harness.stored] == list(islice(sampling.samples(sweep.spec), count))


def test_a_new_experiment_suggests_again_only_what_came_from_a_model():
    harness = new_sweep(method="bayes")
    harness.sweep.suggestions = {5: {"x": 0}, 6: {"x": 1}}
    asyncio.run(harness.check())
    assert (harness.runs, harness.sweep.suggestions) == (1, {5: {"x": 0}})


def test_an_error_in_drawing_parameters_fails_the_sweep_once_no_trial_runs(monkeypatch):
    harness = new_sweep()
    monkeypatch.setattr(sampling.Sampler, "suggest", Mock(side_effect=OverflowError))
    for harness.lease.started in (True, False):
        harness.experiments.suggest(harness.sweep)
        assert harness.sweep.ended is not harness.lease.started
    harness.persistence.fail.assert_called_once_with(
        "s", "trial 0's parameters cannot be drawn: OverflowError()"
    )
