"""Starting a Tune experiment, and replacing one that fails or hangs, with fake drivers and a fake clock."""

import asyncio
from itertools import islice
from unittest.mock import Mock

import pytest
from ray.exceptions import RayError, RayTaskError

from tuner.engine.controller import experiments
from tuner.engine.messages import History, Observation
from tuner.spec import loading, sampling
from tuner.states import State


class Harness:
    """A sweep with one lease that needs Tune. Each run of its experiment raises the next error, or hangs."""

    def __init__(self, errors, started):
        self.now, self.runs, self.errors, self.tasks = 0, 0, list(errors), []
        self.lease = Mock(ending=None, started=started, question={"rung": 1})
        self.lease.end = lambda ending: setattr(self.lease, "ending", ending)
        self.sweep = Mock(id="s", leases={1: self.lease}, generation=None, ended=False)
        vars(self.sweep).update(spec=Mock(), suggestions={}, awaiting_params=[], problem=None)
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

    async def check(self):
        self.experiments.check(self.sweep)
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


@pytest.mark.parametrize(("question", "runs"), [({"rung": 1}, 2), (None, 1)])
def test_an_experiment_is_replaced_if_it_leaves_a_question_unanswered_and_not_for_being_quiet(question, runs):
    harness = Harness([], started=True)
    harness.lease.question = question

    async def main():
        for harness.now, expected in ((0, 1), (119, 1), (121, runs)):
            await harness.check()
            assert harness.runs == expected

    asyncio.run(main())


def short_sweep(**keys):
    """Its one trial has just started, and its stored trials are in `stored`."""
    harness = Harness([], started=True)
    keys = {"entrypoint": "a:b", "method": "random", "run_cap": 9, "metric": {"name": "m"}} | keys
    sweep = harness.sweep
    sweep.spec = loading.load_dict(keys | {"parameters": {"x": {"values": list(range(9))}}}).spec
    sweep.created, harness.stored = 0, []
    harness.lease.configure_mock(question=None, length=None, seconds=0)
    harness.persistence.fence.read = lambda _: History("s", sweep.spec, sweep.created, harness.stored[:], [])
    return harness


@pytest.mark.parametrize(
    ("keys", "lease", "runs"),
    [
        ({}, {}, 0),
        ({"method": "grid"}, {}, 0),
        ({}, {"seconds": 6}, 1),
        ({}, {"seconds": 1, "length": Mock(left=9)}, 1),
        ({}, {"seconds": 1, "length": Mock(left=1)}, 0),
        ({}, {"question": {"prompt": 1}}, 1),
        ({"method": "bayes"}, {}, 1),
        ({"early_terminate": {"type": "hyperband", "min_iter": 1}}, {}, 1),
    ],
)
def test_an_experiment_starts_once_tune_may_have_something_to_decide(keys, lease, runs):
    harness = short_sweep(**keys)
    harness.lease.configure_mock(**lease)
    asyncio.run(harness.check())
    assert harness.runs == runs


def test_trials_get_the_same_parameters_before_and_after_an_experiment_has_suggested_some():
    harness = short_sweep()
    sweep, expected = harness.sweep, list(islice(sampling.samples(harness.sweep.spec), 9))
    for count, is_from_tune in ((2, False), (1, False), (3, True), (3, False)):
        sweep.awaiting_params = [Mock()] * count
        if is_from_tune:
            sweep.suggestions = dict(enumerate(expected))
        else:
            sweep.suggestions = {}
            harness.experiments.suggest(sweep)
        for number in range(sweep.created, sweep.created + count):
            harness.stored.append(Observation(number, sweep.suggestions[number], State.RUNNING, None, 0))
        sweep.created += count
    assert [each.params for each in harness.stored] == expected


def test_an_error_in_drawing_parameters_is_left_to_the_experiment(monkeypatch):
    harness = short_sweep()
    monkeypatch.setattr(sampling.Sampler, "suggest", Mock(side_effect=OverflowError))
    harness.sweep.awaiting_params = [harness.lease]
    harness.experiments.suggest(harness.sweep)
    asyncio.run(harness.check())
    assert (harness.sweep.suggestions, harness.runs) == ({}, 1)
