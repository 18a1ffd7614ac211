"""From the allocator's plan, through the allocation function's answer, to a trial's workers, without Ray."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tuner.allocation.model import Place
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Start
from tuner.engine.controller.sweep_state import Intent, SweepState
from tuner.engine.messages import EngineConfig
from tuner.engine.tune.scheduler import allocate_workers
from tuner.engine.workers.node import PooledWorker
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources
from tuner.runtime.protocol import Exited, Job, Launch, Ready
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import Request, State


class Running:
    """One trial in its loop on one of four slots."""

    def __init__(self, monkeypatch, **keys):
        monkeypatch.setattr(Pool, "_create", lambda pool, kind, node, device: PooledWorker(None, kind))
        self.now = 0.0
        self.pool = Pool(
            EngineConfig({"n": Resources(4)}, Settings.from_environment(), "", None, {}, None), None, None
        )
        self.dispatcher = Dispatcher(self.pool, lambda: self.now)
        spec = loading.load_dict({"entrypoint": "a:b", "method": "grid"} | keys).spec
        row = SimpleNamespace(
            id="s", name="s", spec=spec, request=Request.RUN, reason=None, state=State.RUNNING, seconds=0
        )
        self.sweep = SweepState(row)
        self.pin(None)
        (self.lease,) = self.sweep.leases.values()
        self.lease.start(Start("t", Launch(Job(0, 0, {}, 4), "a:b", None, None, Path())), self, 1)
        self.lease.handle(self.lease.workers[0].id, Ready(("host", 1)))

    def start(self, process, job):
        pass

    def stop(self, process):
        self.pool.release(self.lease.process_stopped(process))

    def pin(self, workers):
        """Returns the question for Tune that follows."""
        self.sweep.intents["t"] = Intent(Request.RUN, "", workers)
        self.sweep.pass_time(0)
        self.dispatcher.reallocate([self.sweep])
        return next(iter(self.sweep.leases.values())).question

    def answer(self, question, size):
        self.dispatcher.resize(self.sweep, self.lease, question["prompt"], size, 1)
        return len(self.lease.workers)

    def built_in(self, question):
        return len(
            allocate_workers(
                None, SimpleNamespace(config={"lease": self.lease.number}), question, None
            ).bundles
        )


@pytest.fixture
def trial(monkeypatch):
    return Running(monkeypatch)


def test_a_size_changes_only_with_the_answer_of_the_allocation_function(trial):
    question = trial.pin(3)
    assert (trial.lease.slots, trial.pin(3)["prompt"]) == (1, question["prompt"])
    assert trial.answer(question, trial.built_in(question)) == 3
    assert trial.pin(3) is None


def test_the_answer_to_an_outdated_prompt_is_ignored(trial):
    old, new = trial.pin(3), trial.pin(2)
    assert (trial.answer(old, 3), trial.answer(new, 2), trial.answer(new, 4)) == (1, 2, 2)


@pytest.mark.parametrize(("answer", "workers"), [(2, 2), (99, 3), (None, 1)])
def test_another_answer_is_followed_within_the_sweeps_bounds_and_is_not_asked_again_at_once(
    monkeypatch, answer, workers
):
    trial = Running(monkeypatch, workers={"max": 3})
    assert trial.answer(trial.pin(3), answer) == workers
    assert trial.pin(2 if workers == 3 else 3) is None
    trial.now += 2
    assert trial.pin(2 if workers == 3 else 3)


def test_a_failed_joiner_caps_the_trial_until_it_is_pinned_anew(trial):
    trial.answer(trial.pin(3), 3)
    trial.lease.handle(trial.lease.workers[2].id, Exited(-9))
    assert (trial.pin(3), trial.lease.slots, trial.pool.has_room([Place("n")] * 3, Resources(1))) == (
        None,
        1,
        True,
    )
    assert trial.built_in(trial.pin(2)) == 2
