"""From the allocator's plan, through the allocation function's answer, to a trial's workers, without Ray."""

import asyncio
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import ray

from tuner.allocation.model import Place
from tuner.engine.controller.coordinator import Coordinator
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Start
from tuner.engine.controller.sweep_state import Intent, SweepState
from tuner.engine.messages import EngineConfig
from tuner.engine.tune.scheduler import ElasticScheduler, allocate_workers
from tuner.engine.workers.node import PooledWorker
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import AtRung, Exited, Ready, Verdict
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
            warm_results=None,
            id="s",
            name="s",
            spec=spec,
            request=Request.RUN,
            reason=None,
            state=State.RUNNING,
            seconds=0,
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


@pytest.mark.parametrize(("pinned", "seconds", "has_one"), [(1, 29, False), (1, 31, True), (2, 0, True)])
def test_a_lease_gets_a_tune_trial_to_be_resized_or_once_leases_are_long(trial, pinned, seconds, has_one):
    trial.sweep.pass_time(seconds)
    trial.pin(pinned)
    assert trial.sweep.work.leases == (trial.lease.number,) * has_one


@pytest.mark.parametrize(("pruned", "decision"), [(False, "CONTINUE"), (True, "STOP")])
def test_a_verdict_goes_to_the_leader_at_once_and_is_the_schedulers_decision(
    trial, monkeypatch, pruned, decision
):
    sent, lease = [], trial.lease
    trial.send = lambda process, command: sent.append(command)
    lease.handle(lease.leader.id, AtRung(0, 1, 0.5, is_feasible=True))
    lease.answer(pruned)
    assert sent == [Verdict(pruned)]

    coordinator = SimpleNamespace(_sweeps={"s": trial.sweep}, _until=AsyncMock())
    result = asyncio.run(Coordinator.next_result(coordinator, "s", lease.number))
    monkeypatch.setattr(ray, "get_actor", Mock())
    assert ElasticScheduler(allocate_workers).on_trial_result(None, None, result) == decision
    assert lease.verdict_for_tune is None
