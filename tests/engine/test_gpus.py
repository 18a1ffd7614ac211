"""GPUs in the pool and the dispatcher, and errors about their memory. Ray's actors are fakes."""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray._common.utils import RESOURCE_CONSTRAINT_PREFIX
from ray.exceptions import RayError

from tuner.allocation.model import Place
from tuner.engine.cluster import startup
from tuner.engine.controller import autoscaling, errors
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Start
from tuner.engine.controller.sweep_state import Intent, SweepState
from tuner.engine.messages import EngineConfig
from tuner.engine.tune.scheduler import allocate_workers
from tuner.engine.workers import pool as pool_module
from tuner.engine.workers.node import Hardware, WorkerKind
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources, exact_gpus
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Ended, Outcome, Ready
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import Request, State


def kind(gpus, cpus=1):
    return WorkerKind(Resources(cpus, exact_gpus(gpus)))


class Call:
    """A call that is never answered, unless its actor is killed."""

    def __init__(self, actor):
        self.actor = actor

    def __await__(self):
        yield from self.actor.killed.wait().__await__()
        raise RayError


class Actor:
    def __init__(self, options, arguments):
        self.options, self.arguments, self.killed = options, arguments, asyncio.Event()

    def __getattr__(self, method):
        return SimpleNamespace(remote=lambda *arguments: Call(self))


class Cluster:
    """A pool, a dispatcher, and the actors that they have asked Ray for."""

    def __init__(self, monkeypatch, nodes, address=None, spawn=lambda work: work.close()):
        self.actors, self.sweeps, self.now = [], [], 0.0
        for name in ("_WorkerActor", "_GpuHolderActor"):
            monkeypatch.setattr(pool_module, name, self)
        monkeypatch.setattr(pool_module, "_on", lambda node: node.name)
        monkeypatch.setattr(pool_module, "_close", lambda actor: self._kill(actor) or asyncio.sleep(0))
        monkeypatch.setattr(pool_module.ray, "kill", self._kill)
        config = EngineConfig(nodes, Settings(Path(), ray_address=address), "", None, {})
        self.pool = Pool(config, None, spawn)
        self.dispatcher = Dispatcher(self.pool, lambda: self.now)

    def options(self, **options):
        def remote(*arguments):
            self.actors.append(Actor(options, arguments))
            return self.actors[-1]

        return SimpleNamespace(remote=remote)

    def asked(self, node):
        asks = [actor.options for actor in self.actors if actor.options["scheduling_strategy"] == node]
        return sorted((each["num_cpus"], each["num_gpus"]) for each in asks)

    def submit(self, trials, gpu_model=None, **workers):
        spec = loading.load_dict({"entrypoint": "a:b", "method": "grid", "workers": workers}).spec
        name, rest = str(len(self.sweeps)), {"reason": None, "state": State.RUNNING, "seconds": 0}
        sweep = SweepState(
            SimpleNamespace(warm_results=None, id=name, name=name, spec=spec, request=Request.RUN, **rest)
        )
        sweep.intents = {f"{name}-{n}": Intent(Request.RUN, "", gpu_model=gpu_model) for n in range(trials)}
        self.sweeps.append(sweep)
        self.dispatcher.reallocate(self.sweeps)
        return sweep

    def leases(self):
        return [lease for sweep in self.sweeps for lease in sweep.leases.values()]

    def enter_loop(self, lease):
        processes = SimpleNamespace(start=lambda *_: None, send=lambda *_: None, stop=lambda _: None)
        lease.start(Start(lease.trial_id, Launch(Job(0, 0, {}, 4), "a:b", None, None, Path())), processes, 1)
        lease.handle(lease.workers[0].id, Ready(("host", 1)))

    def end(self, sweep, lease, for_good=True):
        self.pool.release(lease.reservations.values())
        del sweep.leases[lease.number]
        if for_good:
            del sweep.intents[lease.trial_id]

    def _kill(self, actor):
        actor.killed.set()
        if actor in self.actors:
            self.actors.remove(actor)


def holder_of(reservation):
    """The actor from which the worker gets its CUDA_VISIBLE_DEVICES."""
    return reservation.worker.actor.arguments[-1]


def test_fractions_replace_a_warm_whole_worker_and_share_one_gpu_that_ray_gives_whole(monkeypatch):
    cluster = Cluster(monkeypatch, {"n": Resources(4, 1)})
    cluster.pool.fill()
    assert cluster.asked("n") == [(1, 0)] * 3 + [(1, 1)]
    sweep = cluster.submit(9, gpus=0.33)
    assert cluster.asked("n") == [(0, 1)] + [(1, 0)] * 4
    assert (len(sweep.leases), len({holder_of(lease.workers[0]) for lease in cluster.leases()})) == (3, 1)


def test_an_idle_fraction_is_used_again_and_gives_its_gpu_up_to_a_whole_worker(monkeypatch):
    pool = (cluster := Cluster(monkeypatch, {"n": Resources(4, 1)})).pool
    first, second = pool.reserve([Place("n", 0)] * 2, kind(0.5))
    pool.release([first])
    assert not pool.has_room([Place("n")], kind(1).size)
    (again,) = pool.reserve([Place("n", 0)], kind(0.5))
    assert again.worker is first.worker
    pool.release([again, second])
    pool.reserve([Place("n")], kind(1))
    assert cluster.asked("n") == [(1, 1)]


def test_a_shared_gpu_stays_the_pools_when_another_program_takes_the_free_one(monkeypatch):
    pool = Cluster(monkeypatch, {"n": Resources(4, 2)}, "auto").pool
    pool.reserve([Place("n", 1)], kind(0.5))
    pool.set_nodes({"n": Resources(4, 1)})
    assert pool.free_places(kind(0.5).size, near="n") == (Place("n", 1),)
    assert not pool.has_room([Place("n", 0)], kind(0.5).size)


@pytest.mark.parametrize("seed", range(30))
def test_ray_is_only_ever_asked_for_whole_gpus_that_it_has_and_every_trial_gets_to_run(monkeypatch, seed):
    rng = random.Random(seed)
    nodes = {name: Resources(rng.randint(2, 6), rng.randint(1, 3)) for name in "ab"[: rng.randint(1, 2)]}
    cluster = Cluster(monkeypatch, nodes)
    cluster.pool.fill()
    for tick in range(600):
        cluster.now += 3
        if tick in (0, 5, 10, 15):
            size = {"gpus": rng.choice([0, 0.25, 0.33, 0.5, 0.6, 1]), "cpus": rng.choice([1, 1, 2])}
            cluster.submit(8, **size, max=1)
        cluster.dispatcher.reallocate(cluster.sweeps)
        for name, node in nodes.items():
            cpus, gpus = zip(*cluster.asked(name), strict=True)
            assert {type(each) for each in gpus} == {int}
            assert (sum(cpus) <= node.cpus, sum(gpus) <= node.gpus) == (True, True)
        workers, shared = [worker for lease in cluster.leases() for worker in lease.workers], Counter()
        assert len({each.worker.actor for each in workers} & set(cluster.actors)) == len(workers)
        for each in (each for each in workers if 0 < each.size.gpus < 1):
            assert holder_of(each) in cluster.actors
            shared[holder_of(each)] += each.size.gpus
        assert max(shared.values(), default=0) <= 1
        for sweep in cluster.sweeps:
            for lease in list(sweep.leases.values()):
                if not lease.started:
                    cluster.enter_loop(lease)
                elif rng.random() < (0.5 if lease.preempted else 0.2):
                    cluster.end(sweep, lease, for_good=not lease.preempted)
        if tick > 15 and not any(sweep.intents for sweep in cluster.sweeps):
            break
    assert [sweep.intents for sweep in cluster.sweeps] == [{}] * 4


def test_a_pinned_trial_grows_by_fractions_through_tunes_bundles(monkeypatch):
    cluster = Cluster(monkeypatch, {"n": Resources(8, 2)})
    sweep = cluster.submit(1, gpus=0.4)
    cluster.enter_loop(lease := cluster.leases()[0])
    sweep.intents["0-0"] = Intent(Request.RUN, "", pinned=3)
    cluster.dispatcher.reallocate([sweep])
    trial, question = SimpleNamespace(config={"lease": lease.number}), lease.question
    bundles = allocate_workers(None, trial, question, None).bundles
    assert json.dumps(bundles) == json.dumps([{"CPU": 1.0, "GPU": 0.4}] * 3)
    cluster.dispatcher.resize(sweep, lease, question["prompt"], len(bundles), 1)
    assert [place.device for place in lease.places] == [0, 0, 1]


@pytest.mark.parametrize("gpus", [0.5, 1])
def test_a_worker_does_not_wait_for_ever_for_a_gpu_of_which_others_hold_a_part(monkeypatch, gpus):
    async def scenario():
        monkeypatch.setattr(pool_module, "_GPU_WAIT_SECONDS", 0)
        monkeypatch.setattr(pool_module, "_ping", SimpleNamespace(options=lambda **_: ping))
        tasks, ping = [], SimpleNamespace(remote=lambda: asyncio.sleep(0))
        cluster = Cluster(
            monkeypatch, {"n": Resources(2, 1)}, "auto", lambda w: tasks.append(asyncio.create_task(w))
        )
        (reservation,) = cluster.pool.reserve([Place("n", 0 if gpus < 1 else None)], kind(gpus))
        async with asyncio.timeout(60):
            await reservation.worker.actor.killed.wait()
            cluster.pool.release([reservation])
            while not cluster.pool.nodes["n"].cpus:
                await asyncio.sleep(0)
        assert "other programs may hold a part" in reservation.worker.lost_because
        assert (cluster.actors, cluster.pool.nodes) == ([], {"n": Resources(2, 0)})

    asyncio.run(scenario())


def test_the_workers_on_a_gpu_end_when_its_holder_dies(monkeypatch):
    async def scenario():
        tasks = []
        cluster = Cluster(
            monkeypatch, {"n": Resources(3, 2)}, None, lambda w: tasks.append(asyncio.create_task(w))
        )
        *lost, kept = cluster.pool.reserve([Place("n", 0), Place("n", 0), Place("n", 1)], kind(0.5))
        holder_of(lost[0]).killed.set()
        await asyncio.wait_for(lost[1].worker.actor.killed.wait(), 60)
        assert {each.worker.lost_because for each in lost} == {"the actor that held a worker's GPU died"}
        assert set(cluster.actors) == {kept.worker.actor, holder_of(kept)}

    asyncio.run(scenario())


@pytest.mark.parametrize(("gpus", "lacking", "asked"), [(0.25, 9, 2), (0.6, 4, 3), (0.25, 4, 0)])
def test_the_autoscaler_is_asked_for_the_whole_gpus_that_lacking_fractions_need(
    monkeypatch, gpus, lacking, asked
):
    cluster = Cluster(monkeypatch, {"n": Resources(8, 1)}, "auto")
    cluster.pool.request({kind(gpus): lacking})
    assert cluster.asked("DEFAULT") == [(1, 1)] * asked


def mixed(monkeypatch, **usable):
    cluster = Cluster(monkeypatch, {}, "auto")
    hardware = {"a": Hardware(Resources(4, 1), "A100"), "t": Hardware(Resources(8, 2), "T4")}
    cluster.pool.set_nodes({name: each.total for name, each in hardware.items()} | usable, hardware)
    return cluster


@pytest.mark.parametrize(
    ("began_on", "workers", "model"),
    [("A100", 1, "A100"), ("V100", 1, "T4"), ("A100", 2, "T4"), (None, 1, "T4")],
)
def test_a_trial_resumes_on_its_model_if_the_cluster_has_enough_of_it(monkeypatch, began_on, workers, model):
    (lease,) = mixed(monkeypatch).submit(1, began_on, gpus=1, min=workers).leases.values()
    assert lease.gpu_model == model


def test_a_sweep_says_that_it_waits_for_its_model_or_for_enough_of_one(monkeypatch):
    cluster = mixed(monkeypatch, a=Resources(4, 0))
    reason = cluster.dispatcher.reason_for_waiting(cluster.submit(1, "A100", gpus=0.5))
    assert reason == "its trials wait for the model of GPU that they began on: A100"
    cluster = mixed(monkeypatch)
    reason = cluster.dispatcher.reason_for_waiting(cluster.submit(1, gpus=1, min=3))
    assert reason.endswith("a trial needs 3 workers on GPUs of one model, and there is room for 2")


def test_a_custom_allocation_function_is_offered_no_other_model(monkeypatch):
    assert mixed(monkeypatch).pool.free_places(kind(0.5).size, near="a") == (Place("a", 0),) * 2


def test_a_nodes_model_is_rays_accelerator_type():
    resources = {"CPU": 8.0, "GPU": 2.0, f"{RESOURCE_CONSTRAINT_PREFIX}T4": 1.0, "memory": 1e9}
    assert autoscaling.hardware_of(resources) == Hardware(Resources(8, 2), "T4")
    assert autoscaling.hardware_of({"CPU": 1.0}) == Hardware(Resources(1), "")


def test_fork_templates_are_for_the_gpus_that_the_service_may_see(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6")
    assert startup.gpu_ids(2) == ["3", "5"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert startup.gpu_ids(2) == ["0", "1"]


TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in train\n    model(x)\n'
TORCH_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. " + "More advice. " * 60


def failure_on(cluster, worker, error):
    return errors.with_gpu_sharing(Ended(Outcome.FAILED, error=error), worker, cluster.leases).error


@pytest.mark.parametrize(
    "error",
    [
        TRACEBACK + TORCH_OOM,
        TRACEBACK + "RuntimeError: CUDA error: out of memory\nCUDA kernel errors might be reported later",
        TRACEBACK
        + "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "the script exited with code 1\n" + TRACEBACK + TORCH_OOM,
    ],
)
def test_running_out_of_gpu_memory_says_who_shared_that_gpu(monkeypatch, error):
    cluster = Cluster(monkeypatch, {"n": Resources(9, 2)})
    (lease,) = cluster.submit(1, gpus=0.25, min=2).leases.values()
    cluster.submit(2, gpus=0.5)  # one of these is on the other GPU
    cluster.submit(1)
    note = (
        "The GPU ran out of memory while 2 trials shared it, with 3 workers: raise `workers.gpus` (now 0.25) "
        "so that fewer share it, or use more `shards` or a smaller batch"
    )
    explained = failure_on(cluster, lease.workers[1], error)
    assert explained == f"{error}\n{note}"
    raised, _, rest = errors.summary(explained).partition(". ")
    assert ("Error: CUDA" in raised, rest) == (True, note)


def test_a_trial_with_a_gpu_to_itself_is_not_told_to_ask_for_more_and_other_errors_are_left_alone(
    monkeypatch,
):
    cluster = Cluster(monkeypatch, {"n": Resources(3, 2)})
    cluster.submit(2, gpus=1)
    cluster.submit(1)
    with_gpu, _, without = (lease.workers[0] for lease in cluster.leases())
    assert failure_on(cluster, with_gpu, TORCH_OOM).endswith(
        "while 1 trial had it to itself, with 1 worker: use more `shards` or a smaller batch"
    )
    assert failure_on(cluster, without, TORCH_OOM) == TORCH_OOM
    assert failure_on(cluster, with_gpu, "MemoryError: out of memory") == "MemoryError: out of memory"
