"""The dispatcher and the memory watch on real sweeps' states and leases, with made-up readings in GiB."""

import asyncio
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tuner.allocation.memory import NodeMemory
from tuner.allocation.speed import Size
from tuner.db.writing import requests, writes
from tuner.engine.controller import loading, memory_watch, recording
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Start
from tuner.engine.controller.memory_watch import KILLED_BY_RAY, MemoryWatch
from tuner.engine.controller.sweep_state import Intent, SweepState
from tuner.engine.messages import EngineConfig
from tuner.engine.workers.memory_meter import Reading
from tuner.engine.workers.node import PooledWorker
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Ended, Exited, Outcome, Ready
from tuner.settings import Settings
from tuner.sizes import GIB
from tuner.spec.loading import load_dict
from tuner.states import Request, State

SWEEP = {"entrypoint": "a:b", "method": "grid"}


class Cluster:
    """Nodes of four slots, where the service takes 1 GiB. Processes end as soon as they are told to."""

    def __init__(self, monkeypatch, **memory):
        monkeypatch.setattr(Pool, "_create", lambda pool, kind, node, device: PooledWorker(Mock(), kind))
        monkeypatch.setattr(Pool, "read_memory", self.read_memory)
        nodes = dict.fromkeys(memory, Resources(4))
        self.pool = Pool(EngineConfig(nodes, Settings.from_environment(), "", None, {}, None), None, None)
        self.machines, self.sweeps, self.used, self.oom_kills = memory, [], {}, Counter()
        self.others, self.now = 1, 0.0
        monkeypatch.setattr(memory_watch, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.dispatcher = Dispatcher(self.pool, lambda: 0.0)
        self.watch = MemoryWatch(self.pool, self.sweeps, None, lambda: None)
        self.read()

    async def read_memory(self, name, runners):
        self.pool._nodes[name].memory = node = NodeMemory(self.machines[name] * GIB, self.others * GIB)
        here = {lease.leader.id for lease in self.leases.values() if name in lease.nodes}
        return Reading(
            node, {each: self.used[each] for each in here & self.used.keys()}, self.oom_kills[name]
        )

    def submit(self, trials, **keys):
        name, spec = f"s{len(self.sweeps)}", load_dict(SWEEP | keys).spec
        row = {"id": name, "name": name, "request": Request.RUN, "state": State.RUNNING, "seconds": 0}
        self.sweeps.append(
            sweep := SweepState(SimpleNamespace(warm_results=None, spec=spec, reason=None, **row))
        )
        sweep.intents = {trial: Intent(Request.RUN, "") for trial in trials}
        self.allocate()
        return sweep

    def allocate(self):
        """Returns the trials that run."""
        self.dispatcher.reallocate(self.sweeps)
        for sweep in self.sweeps:
            for lease in (each for each in sweep.leases.values() if not each.started):
                launch = Launch(Job(0, 0, {}, 4), "a:b", None, None, Path())
                lease.start(Start(lease.trial_id, launch), Mock(), sweep.spec.workers.min)
        return "".join(self.leases)

    @property
    def leases(self):
        return {lease.trial_id: lease for sweep in self.sweeps for lease in sweep.leases.values()}

    def read(self, **used):
        self.used |= {self.leases[trial].leader.id: int(size * GIB) for trial, size in used.items()}
        for name in self.machines:
            asyncio.run(self.watch._read_and_act(name))

    def fail(self, trial, event):
        lease = self.leases[trial]
        for each in asyncio.run(self.watch.with_real_cause(lease, lease.leader, [event])):
            lease.handle(lease.leader.id, each)
        return lease

    def remove(self, trial):
        """A trial that was interrupted is queued again, and any other has completed."""
        lease = self.leases[trial]
        sweep = next(each for each in self.sweeps if trial in each.intents)
        self.pool.release(lease.reservations.values())
        del sweep.leases[lease.number]
        if not lease.ending:
            del sweep.intents[trial]
        return self.allocate()


@pytest.fixture
def cluster(monkeypatch):
    """Its trials have room for 10.75 GiB."""
    return Cluster(monkeypatch, n=12)


def test_trials_start_together_and_fewer_run_once_they_have_filled_the_memory(cluster):
    sweep = cluster.submit("abcde")
    cluster.read(a=3, b=3, c=3, d=3)
    assert [trial for trial, lease in cluster.leases.items() if lease.ending] == ["d"]
    assert cluster.leases["d"].ending.excused
    assert cluster.remove("d") == "abc"
    assert cluster.dispatcher.reason_for_waiting(sweep) == (
        "its further trials wait for memory: a worker needs about 4,600 MiB, and all trials together have "
        "room for 10.7 GiB"
    )
    assert [cluster.remove(trial) for trial in "abc"] == ["bc", "cd", "de"]
    assert cluster.dispatcher.reason_for_waiting(sweep) is None


def test_memory_that_an_ended_process_is_still_giving_back_stops_no_further_trial(cluster):
    cluster.submit("abc")
    cluster.read(a=3, b=3, c=4)
    cluster.others += 5
    cluster.read(c=0)
    assert not any(lease.ending for lease in cluster.leases.values())


def test_slots_that_a_sweep_cannot_use_for_lack_of_memory_go_to_another(cluster):
    cluster.submit("abcd", workers={"memory": "6GiB"})
    cluster.submit("wxyz")
    assert cluster.allocate() == "awxy"


def test_sweeps_take_turns_when_there_is_room_for_one_trial(cluster):
    cluster.submit("abc", workers={"memory": "6GiB"})
    second = cluster.submit("xy", workers={"memory": "9GiB"})
    assert cluster.dispatcher.reason_for_waiting(second).startswith(
        "it waits for memory: a worker needs about"
    )
    assert [cluster.remove(trial) for trial in "axby"] == ["x", "b", "y", "c"]


def test_a_trial_that_waits_in_its_slot_at_a_rung_gives_way_to_one_that_needs_its_memory(cluster):
    cluster.submit("ab", workers={"memory": "6GiB"})
    cluster.read(a=6)
    cluster.leases["a"].awaits_verdict = True
    assert cluster.allocate() == "ab"
    cluster.read()
    assert (cluster.leases["a"].ending.excused, cluster.leases["b"].ending) == (True, None)


def test_a_trial_goes_to_the_node_that_has_the_memory(monkeypatch):
    cluster = Cluster(monkeypatch, small=4, large=16)
    cluster.submit("abc", workers={"memory": "6GiB"})
    assert [lease.nodes for lease in cluster.leases.values()] == [("large",)] * 2
    too_large = cluster.submit("x", workers={"memory": "17GiB"})
    assert "cannot run until the cluster grows: too few nodes have 17.0 GiB" in (
        cluster.dispatcher.reason_for_waiting(too_large)
    )
    assert [cluster.remove(trial) for trial in "abc"] == ["bc", "c", ""]


def test_a_trial_grows_only_into_free_memory_and_shrinks_for_a_sweep_that_waits(cluster):
    sweep = cluster.submit("a", shards=4, workers={"memory": "4GiB"})
    lease = cluster.leases["a"]
    lease.handle(lease.leader.id, Ready(("host", 1)))
    sweep.intents["a"] = Intent(Request.RUN, "", pinned=4)
    cluster.allocate()
    assert lease.prompt.expected == 2
    cluster.dispatcher.resize(sweep, lease, lease.prompt.number, 2, 1)
    sweep.intents["a"] = Intent(Request.RUN, "")
    for workers in (1, 2):
        sweep.speeds.observe("a", Size(workers), 1 / workers, 0, 0)
    assert (cluster.allocate(), lease.prompt) == ("a", None)
    cluster.submit("x", workers={"memory": "5GiB"})
    assert (cluster.allocate(), len(lease.workers), lease.prompt.expected) == ("a", 2, 1)


@pytest.mark.parametrize("event", [Exited(-9), Ended(Outcome.FAILED, error="DataLoader worker was killed")])
def test_a_kill_by_the_kernel_beside_other_trials_is_excused_once_and_fewer_run(cluster, event):
    cluster.submit("abc")
    cluster.oom_kills["n"] += 1
    killed, other = cluster.fail("a", event).ending, cluster.fail("b", event).ending
    assert (killed.outcome, killed.excused, other.excused) == (Outcome.LOST, True, False)
    assert "killed for lack of memory" in killed.error
    assert "beside other trials" not in other.error
    assert [cluster.remove(trial) for trial in "ab"] == ["bca", "ca"]


def test_a_trial_that_is_killed_beside_small_ones_runs_alone_and_then_fails_with_the_figures(
    cluster, database
):
    spec = cluster.submit("a").spec
    cluster.submit("xy", max_concurrent=1)
    cluster.read(a=10, x=0.01)
    assert cluster.fail("a", Exited(None, KILLED_BY_RAY)).ending.excused
    assert (cluster.remove("a"), cluster.remove("x")) == ("x", "a")
    cluster.read(a=10.5)
    cluster.oom_kills["n"] += 1
    lease = cluster.fail("a", Exited(-9))
    with database.writing() as session:
        trial = writes.add_trial(session, requests.submit(session, load_dict(SWEEP), None).id, 0, 0, {}, 1)
        for state in (State.QUEUED, State.FAILED):
            writes.start_trial(session, trial, 1, "")
            recording.record_end(session, trial, spec, lease, lease.ending, may_retry=True)
            assert trial.state is state
    assert trial.error.startswith(
        "a worker was killed for lack of memory after it reached 10.5 GiB with no other trial on its "
        "machine. That has 12.0 GiB, of which the service and other programs take 1,024 MiB"
    )


def test_a_restarted_engine_knows_what_the_trials_needed(database):
    with database.writing() as session:
        sweep = requests.submit(session, load_dict(SWEEP), None)
        for number, (state, peak) in enumerate([("completed", 2), ("failed", 50), ("queued", 1)]):
            writes.add_trial(session, sweep.id, number, 0, {}, 1, state=State(state), peak_memory=peak * GIB)
        assert loading.sweep(session, sweep.id).peaks.need() == pytest.approx(2.2 * GIB)


@pytest.mark.parametrize("seed", range(10))
def test_trials_that_each_fit_alone_all_complete_and_few_are_killed(monkeypatch, seed):
    """Trials grow to their peaks at random speeds. The kernel kills the largest when a node is full."""
    random, sizes = Random(seed), {"n": 12, "m": Random(seed).choice([3, 12])}
    cluster, trials, ages, kills = Cluster(monkeypatch, **sizes), {}, Counter(), Counter()
    for names in ("abcdefgh", "ABCDEFGH", "12345678"):
        largest = random.choice([0.05, 3, 10.9])
        trials |= {name: (random.uniform(largest / 4, largest), random.randint(1, 6)) for name in names}
        cluster.submit(names)
    while running := cluster.leases:
        cluster.now += 1
        assert cluster.now < 1000
        ages.update(running.keys())
        used = {name: trials[name][0] * min(1, ages[name] / trials[name][1]) for name in running}
        for node, size in sizes.items():
            here = sorted((name for name in running if running[name].nodes == (node,)), key=used.get)
            while sum(map(used.get, here)) > size - cluster.others:
                cluster.oom_kills[node] += 1
                del used[victim := here.pop()]
                cluster.fail(victim, Exited(-9))
        cluster.read(**used)
        for name, lease in running.items():
            if lease.ending or ages[name] == 10:
                assert not lease.ran_out_of_memory_alone
                kills[name], ages[name] = kills[name] + bool(lease.ending), 0
                cluster.remove(name)
    assert not any(sweep.intents for sweep in cluster.sweeps)
    assert max(kills.values()) <= 4
