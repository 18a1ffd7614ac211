"""A sweep's limits, with the time fed in."""

import pytest

from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.db.writing import requests, writes
from tuner.engine.controller import autoscaling, recording
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import EngineConfig
from tuner.engine.workers.pool import Pool, Reservation
from tuner.errors import TunerError
from tuner.resources import Resources
from tuner.runtime.protocol import Ended, Outcome
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import Request, State


@pytest.fixture
def session(tmp_path):
    database = Database(tmp_path / "tuner.db")
    database.migrate()
    with database.writing() as session:
        yield session
    database.close()


def active(session, *states, **keys):
    spec = {"entrypoint": "a:b", "method": "random", "run_cap": 9} | keys
    sweep = SweepState(requests.submit(session, loading.load_dict(spec)))
    for number, state in enumerate(states):
        trial = writes.add_trial(session, sweep.id, number, 0, {}, 1)
        trial.state = state
        if state is State.RUNNING:
            worker = Reservation(number, None, Resources(1), "node")
            sweep.leases[number] = Lease(number, trial.id, [worker], "", sweep.speeds, lambda: 0)
    sweep.refresh(session)
    return sweep


def test_a_spent_budget_lets_trials_in_their_loop_save_but_not_for_long(session):
    sweep = active(session, State.RUNNING, State.RUNNING, State.QUEUED, time_budget=60)
    looping, _ = sweep.leases.values()
    looping.in_loop = True

    def after(seconds):
        sweep.pass_time(seconds)
        return [sweep.intent(lease).request for lease in sweep.leases.values()], sweep.to_create

    assert after(59) == ([Request.RUN] * 2, 6)
    assert after(2) == ([Request.PAUSE, Request.CANCEL], 0)
    looping.end(Ended(Outcome.PAUSED, 5, "step-5.pt"))
    assert sweep.ending_to_record(looping)[0] == Ended(Outcome.CANCELLED, 5, "step-5.pt")
    assert after(10) == ([Request.CANCEL] * 2, 0)
    sweep.refresh(session)
    assert queries.trial_counts(session, sweep.id) == {State.RUNNING: 2, State.CANCELLED: 1}
    assert SweepState(queries.sweep(session, sweep.id)).seconds == 71


def test_time_without_workers_costs_no_budget(session):
    sweep = active(session, State.QUEUED, time_budget=60)
    sweep.pass_time(999)
    assert (sweep.seconds, sweep.to_create) == (0, 8)


def test_time_spent_waiting_for_the_storage_costs_no_budget_and_no_timeout(session):
    sweep = active(session, State.RUNNING, time_budget=60, trial_timeout=30)
    (lease,) = sweep.leases.values()
    lease.forked, lease.blocked = True, {1: "the storage is full"}
    sweep.pass_time(999)
    assert (sweep.seconds, lease.seconds, sweep.intent(lease).request) == (0, 0, Request.RUN)


def test_failures_hold_back_new_trials_only_until_one_succeeds(session):
    sweep = active(session, State.FAILED, State.FAILED, State.RUNNING, max_failures=2)
    assert (sweep.to_create, sweep.ended) == (0, False)
    writes.move(session, queries.trial(session, sweep.leases.pop(2).trial_id), State.COMPLETED)
    sweep.refresh(session)
    assert sweep.to_create == 6


def test_a_sweep_that_no_longer_fits_the_cluster_waits_and_says_why(session):
    config = EngineConfig(
        {"a": Resources(3), "b": Resources(3)}, Settings.from_environment(), "", None, {}, None
    )
    dispatcher = Dispatcher(Pool(config, None, None), lambda: 0)
    sweep = active(session, workers={"cpus": 4})
    dispatcher.reallocate([sweep])
    assert sweep.leases == {}
    assert dispatcher.reason_for_waiting(sweep) == (
        "it cannot run until the cluster grows: a trial would need 1 x 4 slots and 0 GPUs, "
        "each on one node, and the nodes have room for 0"
    )


@pytest.mark.parametrize(
    ("keys", "more", "message"),
    [
        ({}, (0, 0), "how many trials"),
        ({}, (1, 60), "no `time_budget`"),
        ({}, (10**9, 0), "at most 1,000,000,000"),
        ({"time_budget": 60}, (0, 60), "has run all its trials"),
    ],
)
def test_an_extension_that_adds_nothing_is_refused_and_changes_nothing(session, keys, more, message):
    sweep = active(session, State.COMPLETED, run_cap=1, **keys)
    with pytest.raises(TunerError, match=message):
        requests.extend(session, sweep.id, *more)
    assert queries.sweep(session, sweep.id).state is State.COMPLETED


def test_the_autoscaler_is_asked_for_every_trial_that_could_run_at_its_least_size(session):
    small = active(session, State.RUNNING, State.QUEUED, State.COMPLETED, workers={"min": 2})
    capped = active(session, max_concurrent=2, workers={"cpus": 4, "gpus": 1})
    small.leases[0].reservations = dict.fromkeys([1, 2])
    assert autoscaling.lacking([small, capped]) == {small.kind: 14, capped.kind: 2}


def test_a_grown_trial_that_keeps_being_killed_stays_at_its_least_size(session):
    sweep = active(session, State.RUNNING)
    lease = sweep.leases[0]
    lease.reservations, trial = dict.fromkeys([1, 2]), queries.trial(session, lease.trial_id)
    limits = []
    for excused in (False, True, False, False):
        recording.record_end(
            session, trial, sweep.spec, lease, Ended(Outcome.LOST, error="", excused=excused), True
        )
        sweep.pass_time(0)
        limits.append(sweep.size_limit(trial.id))
    assert (limits, trial.losses) == ([4, 4, 4, 1], 3)
