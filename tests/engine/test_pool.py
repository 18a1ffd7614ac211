"""The workers that wait for a node of an external cluster, or warm up. Actors are fakes."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from ray.exceptions import ActorDiedError, RayTaskError

from tuner.allocation.model import Place
from tuner.engine.messages import EngineConfig
from tuner.engine.workers import pool as pool_module
from tuner.engine.workers.node import WorkerKind
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources
from tuner.settings import Settings

ONE = WorkerKind(Resources(1))


@pytest.fixture
def pool(monkeypatch, tmp_path):
    monkeypatch.setattr(pool_module, "_WorkerActor", Mock())
    monkeypatch.setattr(pool_module, "_on", Mock())
    monkeypatch.setattr(pool_module.ray, "kill", Mock())
    config = EngineConfig({}, Settings(tmp_path, ray_address="auto"), "", None, None)
    return Pool(config, None, lambda work: work.close())


def test_as_many_workers_wait_as_are_lacking_less_those_that_have_arrived(pool):
    pool.request({ONE: 3})
    assert pool_module._WorkerActor.options.call_args.kwargs["scheduling_strategy"] == "DEFAULT"
    (arrived := pool._unplaced[0]).has_started = True
    pool._place(arrived, "new node")
    pool.request({ONE: 3})
    assert (len(pool._unplaced), pool.held) == (2, {"new node": Resources(1)})
    pool.request({})
    assert (pool._unplaced, pool_module.ray.kill.call_count) == ([], 2)


def test_waiting_workers_give_way_to_one_that_a_trial_needs_now(pool):
    pool.request({ONE: 3})
    pool.set_nodes({"n": Resources(1)})
    (reserved,) = pool.reserve([Place("n")], ONE)
    assert pool._place(pool._unplaced[0], "n") is None  # it has taken the CPU first, and is ended
    pool.request({ONE: 2})
    assert pool._unplaced == []
    reserved.worker.has_started = True
    pool.request({ONE: 2})
    assert len(pool._unplaced) == 2


def test_installing_requirements_may_take_longer_than_rays_ten_minutes(pool):
    pool.request({WorkerKind(Resources(1), ("timm",)): 1})
    environment = pool_module._WorkerActor.options.call_args.kwargs["runtime_env"]
    assert pool_module.ray.runtime_env.RuntimeEnv(**environment)["config"]["setup_timeout_seconds"] > 600


def test_an_actor_may_be_ended_as_it_warms_up_but_one_that_cannot_start_is_an_error():
    def warm_up(error):
        actor = Mock(await_warm=Mock(remote=AsyncMock(side_effect=error)))
        asyncio.run(pool_module.await_warm(actor))

    warm_up(ActorDiedError())
    failure = RayTaskError("await_warm", "a traceback", ImportError("torch"), "worker", pid=1, ip="127.0.0.1")
    for error in (failure, ActorDiedError(failure)):
        with pytest.raises(type(error)):
            warm_up(error)


def test_a_worker_with_a_suspended_trial_is_neither_released_nor_replaced_and_lends_its_cpu(pool):
    pool.set_nodes({"n": Resources(2)})
    held, other = pool.reserve([Place("n")] * 2, ONE)
    pool.suspend([held])
    pool.release([other])
    (large,) = pool.reserve([Place("n")], WorkerKind(Resources(2)))
    assert pool_module._WorkerActor.options.call_args.kwargs["num_cpus"] == 1
    pool.release([large])
    pool.remove_idle(-1)
    assert pool._nodes["n"].workers == [held.worker]
    pool.forget(held)
    pool.remove_idle(-1)
    assert pool.held == {"n": Resources(0)}


def test_a_suspended_trial_goes_on_in_the_slot_of_another_worker_which_then_stays(pool):
    pool.set_nodes({"n": Resources(2)})
    first, other = pool.reserve([Place("n")] * 2, ONE)
    pool.suspend([first])
    (later,) = pool.reserve([Place("n")], ONE)
    pool.release([other])
    pool.resume(first)
    pool.remove_idle(-1)
    assert later.worker is first.worker
    assert (pool.has_room([Place("n")], ONE.size), pool.held) == (False, {"n": Resources(2)})
    pool.release([later])
    assert pool.reserve([Place("n")], ONE)[0].worker is other.worker
