"""The engine's one decision point: it follows SQL, owns the pool and the leases, and alone writes back.

It is an asyncio actor, so nothing runs between two lines that have no `await` between them.
"""

import asyncio
import logging
import math
import time
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from sqlalchemy.exc import OperationalError

from tuner.allocation.model import size_on
from tuner.engine import briefing, recording
from tuner.engine.active import ActiveSweep
from tuner.engine.dispatch import Dispatcher
from tuner.engine.hosts import Hosts
from tuner.engine.lease import Lease
from tuner.engine.messages import (
    COORDINATOR,
    Actor,
    Admission,
    Briefing,
    EngineConfig,
    Entry,
    Generation,
    Inheritance,
    Observation,
    Standing,
)
from tuner.engine.pool import Pool
from tuner.spec import sampling
from tuner.storage import Storage
from tuner.store import ledger, lineage, queries
from tuner.store.database import Database
from tuner.training.crew import Resized, first_job
from tuner.training.protocol import NUMERICS, Ended, Launch, LoopEnded, Outcome, Ready, Saved, Timed

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.15
_HEARTBEAT_SECONDS = 5.0
# Timings and the clock change an allocation too. Looking at them takes at most a tenth of the time.
_REVIEW_SECONDS = 0.2
_REVIEW_PER_ALLOCATION = 10
_CHECKPOINT_GRACE_SECONDS = 20.0
_MOST_EXPERIMENT_FAILURES = 3


def start_coordinator(config: EngineConfig) -> Actor:
    # On this node, where the SQLite file is.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"name": COORDINATOR, "num_cpus": 0, "scheduling_strategy": here, "max_concurrency": 100_000}
    return ray.remote(Coordinator).options(**options).remote(config)


async def _database_failed() -> None:
    log.exception("The database failed; trying again")
    await asyncio.sleep(1)


class Coordinator:
    def __init__(self, config: EngineConfig) -> None:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        self._nccl = config.nccl
        self._database = Database(config.database)
        self._storage = Storage(config.storage)
        self._pool = Pool(config.nodes, config.environment, self._spawn)
        self._hosts = Hosts(config.scratch)
        self._sweeps: dict[str, ActiveSweep] = {}
        self._leases: dict[int, Lease] = {}
        self._dispatcher = Dispatcher(self._pool)
        self._clock = self._review_at = time.monotonic()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False

    # For the engine's process

    async def run(self) -> None:
        with self._database.writing() as session:
            ledger.requeue_abandoned(session)
        actors = [*self._pool.fill(), self._hosts.prepare()]
        warming = asyncio.gather(*(actor.await_warm.remote() for actor in actors))
        heard_at, was_ready = 0.0, False
        while not self._stopping:
            ready = warming.done() and bool(warming.result())  # raises if a worker could not start
            try:
                if time.monotonic() - heard_at > _HEARTBEAT_SECONDS or ready != was_ready:
                    with self._database.writing() as session:
                        ledger.engine_is_alive(session, self._pool.nodes.values(), ready=ready)
                        for sweep in self._sweeps.values():
                            if sweep.leases:
                                queries.sweep(session, sweep.id).seconds = sweep.seconds
                    heard_at, was_ready = time.monotonic(), ready
                self._follow_requests(reallocate=bool(self._sweeps) and time.monotonic() > self._review_at)
            except OperationalError:
                await _database_failed()
            await asyncio.sleep(_POLL_SECONDS if self._leases else _IDLE_POLL_SECONDS)
        await self._wind_down()

    async def stop(self) -> None:
        self._stopping = True

    # For a sweep's Tune experiment

    async def work(self, sweep_id: str, wait: bool) -> list[Admission] | Generation | None:
        """The leases granted since the last call, a generation to judge, or None once it should end."""
        sweep = self._sweeps[sweep_id]
        while wait and not (sweep.admissions or sweep.generation or sweep.idle):
            sweep.news.clear()
            await sweep.news.wait()
        if generation := sweep.generation:
            with self._database.reading() as session:
                return briefing.generation(session, *generation)
        admissions, sweep.admissions = sweep.admissions, []
        return None if sweep.idle else admissions

    async def observe(self, sweep_id: str, numbers: Sequence[int]) -> list[Observation]:
        with self._database.reading() as session:
            return briefing.observations(session, sweep_id, numbers)

    async def end_generation(self, sweep_id: str, generation: Generation, chosen: list[Inheritance]) -> None:
        sweep, numbers = self._sweeps[sweep_id], [member.number for member in generation.members]
        with self._database.reading() as session:
            before = {trial.number: trial for trial in queries.numbered_trials(session, sweep_id, numbers)}
        copies = {}
        for each in chosen:
            donor, heir = before[each.donor], before[each.heir]
            copy = (donor.id, donor.checkpoint or "", heir.id)
            copies[each.heir] = await asyncio.to_thread(self._storage.copy_checkpoint, *copy)
        with self._database.writing() as session:
            trials = {trial.number: trial for trial in queries.numbered_trials(session, sweep_id, numbers)}
            for each in chosen:
                if not (heir := trials[each.heir]).state.ended:
                    lineage.inherit(
                        session, sweep.spec, heir, trials[each.donor], each.params, copies[each.heir]
                    )
            for trial in trials.values():
                trial.generation = None
        for number in copies:
            self._storage.drop_checkpoints(trials[number].id, keep=trials[number].checkpoint)
        sweep.revision = None
        self._follow_requests()

    async def create_trial(self, number: int, trial_number: int, params: dict[str, Any]) -> str:
        lease = self._leases[number]
        sweep = self._sweeps[lease.sweep_id]
        with self._database.writing() as session:
            seed = sampling.trial_seed(sweep.spec, trial_number)
            trial = ledger.add_trial(session, sweep.id, trial_number, seed, params, NUMERICS)
            trial.slots = lease.slots
        lease.trial_id = trial.id
        sweep.created += 1
        sweep.revision = None
        self._launch(lease)
        return trial.id

    async def accept_offer(self, number: int, tune_iteration: int) -> None:
        """The only way in which a lease's terms change."""
        lease = self._leases.get(number)
        if lease and (terms := lease.accept(tune_iteration)):
            change = f"{terms.request} on {len(terms.seats)} workers ({terms.reason})"
            log.info("Trial %s, Tune iteration %d: %s", lease.trial_id, tune_iteration, change)

    async def judge(self, number: int, rung: int, value: float, pruned: bool) -> None:
        lease = self._leases[number]
        assert lease.trial_id is not None
        with self._database.writing() as session:
            ledger.add_verdict(session, lease.trial_id, rung, value, pruned)
        lease.verdicts[rung] = pruned

    async def finish(self, number: int, ended: Ended) -> None:
        """Close a lease. By the time this returns, its slots have been granted again."""
        lease = self._leases.get(number)
        if lease is None or lease.closing:
            return
        lease.closing = True
        sweep = self._sweeps[lease.sweep_id]
        await asyncio.gather(*map(self._pool.vacate, lease.held.values()))
        while lease.trial_id:
            try:
                with self._database.writing() as session:
                    trial = queries.trial(session, lease.trial_id)
                    recording.record_end(session, trial, sweep.spec, lease, *sweep.final(lease, ended))
            except OperationalError:
                await _database_failed()
            else:
                self._storage.drop_checkpoints(trial.id, keep=trial.checkpoint)
                if trial.state.ended or trial.generation:  # it may go on under other parameters
                    sweep.speeds.forget(trial.id)
                break
        self._pool.put_back(lease.held.values())
        lease.held.clear()
        del self._leases[number], sweep.leases[number]
        lease.offered.set()
        sweep.revision = None
        self._follow_requests()

    # For a trial's director

    async def brief(self, trial_id: str) -> Briefing:
        lease = next(lease for lease in self._leases.values() if lease.trial_id == trial_id)
        lease.directed = True
        return Briefing(lease.number, lease.launch or self._launch(lease))

    async def standing(self, number: int) -> Standing:
        return Standing(self._leases[number].terms, self._leases[number].verdicts)

    async def await_offer(self, number: int) -> None:
        if lease := self._leases.get(number):
            await lease.offered.wait()

    async def record(self, number: int, entries: Sequence[Entry], released: Sequence[int]) -> None:
        lease = self._leases[number]
        assert lease.trial_id is not None
        seats = [lease.held[seat] for seat in released]
        await asyncio.gather(*map(self._pool.vacate, seats))
        if lease.closing:
            return
        sweep, resizable = self._sweeps[lease.sweep_id], lease.resizable
        for entry in entries:
            match entry:
                case Ready(_, set_up_seconds, last_step):
                    lease.in_loop, lease.pace.set_up_seconds, lease.pace.last_step = (
                        True,
                        set_up_seconds,
                        last_step,
                    )
                case Timed(workers, seconds) if workers == len(lease.terms.seats):
                    size = size_on(tuple(seat.node for seat in lease.terms.seats))
                    sweep.speeds.observe(lease.trial_id, size, seconds, time.monotonic())
                case Resized():
                    lease.pace.stall_seconds, lease.pace.resized_at = entry.stall_seconds, time.monotonic()
                case LoopEnded():
                    seats += lease.leave_loop()
        for seat in seats:
            lease.held.pop(seat.number, None)
        self._pool.put_back(seats)
        with self._database.writing() as session:
            trial = queries.trial(session, lease.trial_id)
            previous = trial.checkpoint
            recording.record(session, trial, sweep.spec, lease, entries)
            trial.slots = lease.slots
        lease.pace.step, lease.pace.score = trial.step, trial.score
        # Only files that this message replaces: the leader may be writing the next one.
        saved = [previous, *(entry.checkpoint for entry in entries if isinstance(entry, Saved))]
        for name in saved:
            if name and name != trial.checkpoint:
                (self._storage.checkpoints(trial.id) / name).unlink(missing_ok=True)
        if seats or lease.resizable != resizable:
            self._follow_requests(reallocate=True)

    # Deciding

    def _follow_requests(self, reallocate: bool = False) -> None:
        with self._database.reading() as session:
            revisions = queries.revisions(session)
            for sweep_id in revisions:
                if sweep_id not in self._sweeps:
                    self._sweeps[sweep_id] = ActiveSweep(queries.sweep(session, sweep_id))
        passed, self._clock = time.monotonic() - self._clock, time.monotonic()
        for sweep in list(self._sweeps.values()):
            sweep.pass_time(passed)
            if not sweep.ended and sweep.revision != revisions.get(sweep.id, math.nan):
                with self._database.writing() as session:
                    revision = sweep.settle(session)
                sweep.revision, reallocate = revision, True
                sweep.news.set()
            if sweep.ended and not sweep.has_experiment:
                del self._sweeps[sweep.id]
        if reallocate:
            self._reallocate()

    def _reallocate(self) -> None:
        began, sweeps = time.monotonic(), list(self._sweeps.values())
        held = {lease: lease.slots for lease in self._leases.values()}
        self._dispatcher.pass_on_requests(sweeps, self._stopping)
        admitted = [] if self._stopping else self._dispatcher.reallocate(sweeps)
        self._leases |= {lease.number: lease for lease in admitted}
        for sweep in sweeps:
            if not sweep.has_experiment and not self._stopping and (sweep.leases or sweep.generation):
                sweep.has_experiment = True
                self._spawn(self._conduct(sweep))
        for lease in admitted:
            if lease.trial_id:
                self._launch(lease)
        took = time.monotonic() - began
        self._review_at = time.monotonic() + max(_REVIEW_SECONDS, _REVIEW_PER_ALLOCATION * took)

        slots = {
            each.trial_id: each.slots
            for each in self._leases.values()
            if each.trial_id and each.slots != held.get(each)
        }
        reasons = {
            s: why
            for s in sweeps
            if not s.ended and (why := self._dispatcher.reason_for_waiting(s)) != s.reason
        }
        if slots or reasons:
            with self._database.writing() as session:
                for trial_id, count in slots.items():
                    queries.trial(session, trial_id).slots = count
                for sweep, reason in reasons.items():
                    sweep.reason = queries.sweep(session, sweep.id).reason = reason

    def _launch(self, lease: Lease) -> Launch:
        """Start the leader now. Its director may be seconds away, and will find it at work."""
        assert lease.trial_id is not None
        spec, (leader, *others) = self._sweeps[lease.sweep_id].spec, lease.terms.seats
        with self._database.writing() as session:
            trial = queries.trial(session, lease.trial_id)
            ledger.start_trial(session, trial, len(lease.terms.seats), lease.terms.reason)
            lease.verdicts = {each.rung: each.pruned for each in queries.trial_verdicts(session, trial.id)}
        lease.seconds, lease.pace.step, lease.pace.score = trial.seconds, trial.step, trial.score
        job = replace(briefing.job(spec, trial, self._nccl), folder=self._storage.checkpoints(trial.id))
        archive = self._storage.code(spec.code) if spec.code else None
        code = self._storage.working_directory(lease.sweep_id)
        lease.launch = Launch(job, spec.entrypoint, spec.entry_file, archive, code)
        leader.worker.start.remote(leader.number, replace(lease.launch, job=first_job(job, 1 + len(others))))
        return lease.launch

    async def _conduct(self, sweep: ActiveSweep) -> None:
        """Keep a Tune experiment going for as long as the sweep has work for one. Each is built from SQL."""
        try:
            while sweep.leases or (sweep.generation and not self._stopping):
                try:
                    with self._database.reading() as session:
                        history = briefing.history(session, sweep.id, sweep.spec)
                    await self._hosts.run(history)
                except RayError as error:
                    log.exception("The Tune experiment of sweep %s failed", sweep.id)
                    await self._abandon(sweep, error)
        finally:
            sweep.has_experiment = False

    async def _abandon(self, sweep: ActiveSweep, error: RayError) -> None:
        sweep.experiment_failures += 1
        hopeless = sweep.experiment_failures >= _MOST_EXPERIMENT_FAILURES
        sweep.admissions.clear()
        sweep.ended = hopeless  # so that it is granted nothing more
        lost = Ended(Outcome.LOST, error="the sweep's Tune experiment failed")
        await asyncio.gather(*(self.finish(number, lost) for number in list(sweep.leases)))
        if hopeless:
            with self._database.writing() as session:
                ledger.fail_sweep(session, sweep.id, f"its Tune experiment keeps failing: {error}")

    async def _wind_down(self) -> None:
        self._follow_requests(reallocate=True)
        deadline = time.monotonic() + _CHECKPOINT_GRACE_SECONDS
        while any(lease.in_loop for lease in self._leases.values()) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.gather(*(self.finish(number, Ended(Outcome.PAUSED)) for number in list(self._leases)))
        with self._database.writing() as session:
            ledger.engine_is_gone(session)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # asyncio holds only a weak reference
        task.add_done_callback(self._tasks.discard)
