"""A sweep's limits, with the time fed in."""

import pytest

from tuner.db import queries, requests, writes
from tuner.db.database import Database
from tuner.engine.cluster import autoscaling
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.sweep_state import ActiveSweep
from tuner.engine.messages import EngineConfig, Terms
from tuner.engine.workers.pool import Pool
from tuner.errors import TunerError
from tuner.resources import Resources
from tuner.runtime.protocol import Ended, Outcome, Reported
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
    sweep = ActiveSweep(requests.submit(session, loading.load_dict(spec)))
    for number, state in enumerate(states):
        trial = writes.add_trial(session, sweep.id, number, 0, {}, 1)
        trial.state = state
        if state is State.RUNNING:
            sweep.leases[number] = Lease(number, sweep.id, trial.id, Terms((), ""))
    sweep.settle(session)
    return sweep


def test_tune_may_rest_only_while_no_director_has_a_result_for_it(session):
    sweep = active(session, State.RUNNING, State.RUNNING)
    first, second = sweep.leases.values()
    first.director_listens = True
    assert sweep.needs_tune
    second.director_listens = True
    sweep.hear(first, [Reported(0, 1, {"score": 1.0})])
    assert not sweep.needs_tune
    second.offer_request(Request.PAUSE, "on request")
    assert sweep.needs_tune
    second.accept(1)
    assert not sweep.needs_tune
    sweep.hear(first, [Reported(1, 2, {"score": 1.0}, rung=2)])
    assert sweep.needs_tune


def test_a_spent_budget_lets_trials_in_their_loop_save_but_not_for_long(session):
    sweep = active(session, State.RUNNING, State.RUNNING, State.QUEUED, time_budget=60)
    looping, _ = sweep.leases.values()
    looping.in_loop = True

    def after(seconds):
        sweep.pass_time(seconds)
        return [sweep.wish(lease).request for lease in sweep.leases.values()], sweep.to_create

    assert after(59) == ([Request.RUN] * 2, 6)
    assert after(2) == ([Request.PAUSE, Request.CANCEL], 0)
    assert sweep.final(looping, Ended(Outcome.PAUSED, 5, "step-5.pt"))[0] == Ended(
        Outcome.CANCELLED, 5, "step-5.pt"
    )
    assert after(10) == ([Request.CANCEL] * 2, 0)
    sweep.settle(session)
    assert queries.trial_counts(session, sweep.id) == {State.RUNNING: 2, State.CANCELLED: 1}
    assert ActiveSweep(queries.sweep(session, sweep.id)).seconds == 71


def test_time_without_workers_costs_no_budget(session):
    sweep = active(session, State.QUEUED, time_budget=60)
    sweep.pass_time(999)
    assert (sweep.seconds, sweep.to_create) == (0, 8)


def test_failures_hold_back_new_trials_only_until_one_succeeds(session):
    sweep = active(session, State.FAILED, State.FAILED, State.RUNNING, max_failures=2)
    assert (sweep.to_create, sweep.ended) == (0, False)
    writes.move(session, queries.trial(session, sweep.leases.pop(2).trial_id), State.COMPLETED)
    sweep.settle(session)
    assert sweep.to_create == 6


def test_a_sweep_that_no_longer_fits_the_cluster_waits_and_says_why(session):
    config = EngineConfig(
        {"a": Resources(3), "b": Resources(3)}, Settings.from_environment(), "", None, {}, None
    )
    dispatcher = Dispatcher(Pool(config, None, None))
    sweep = active(session, workers={"cpus": 4})
    assert dispatcher.reallocate([sweep]) == []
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
    assert autoscaling.wanted([small, capped]) == [{"CPU": 1}] * 16 + [{"CPU": 4, "GPU": 1}] * 2
