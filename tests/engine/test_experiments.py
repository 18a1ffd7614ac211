"""Replacing a Tune experiment that fails or hangs, with fake drivers and a fake clock."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ray.exceptions import RayError, RayTaskError

from tuner.engine.controller import experiments


class Harness:
    """A sweep with one lease that needs Tune. Each run of its experiment raises the next error, or hangs."""

    def __init__(self, errors, started):
        self.now, self.runs, self.errors, self.tasks = 0, 0, list(errors), []
        self.lease = Mock(ending=None, started=started, question={"rung": 1})
        self.lease.end = lambda ending: setattr(self.lease, "ending", ending)
        self.sweep = SimpleNamespace(id="s", spec=None, leases={1: self.lease}, generation=None, ended=False)
        vars(self.sweep).update(suggestions={}, awaiting_params=[], problem=None)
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
