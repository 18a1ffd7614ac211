"""The engine's one decision point: it follows SQL, owns the pool and the leases, and alone writes back.

It is an asyncio actor, so nothing runs between two lines that have no `await` between them.
"""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from sqlalchemy.exc import OperationalError

from tuner.allocation.allocator import Start, allocate
from tuner.engine import recording
from tuner.engine.active import ActiveSweep
from tuner.engine.hosts import Hosts
from tuner.engine.lease import Lease
from tuner.engine.messages import (
    COORDINATOR,
    Actor,
    Admission,
    Briefing,
    EngineConfig,
    Entry,
    History,
    Judged,
    Seat,
    Standing,
    Terms,
)
from tuner.engine.pool import Pool
from tuner.spec import space
from tuner.states import Request
from tuner.storage import Storage
from tuner.store import ledger, queries
from tuner.store.database import Database
from tuner.training.protocol import NUMERICS, Ended, Job, Launch, LoopEnded, Outcome, Ready, Saved

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.15
_HEARTBEAT_SECONDS = 5.0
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
        self._pool = Pool(config.capacity, config.environment, self._spawn)
        self._hosts = Hosts(config.scratch)
        self._sweeps: dict[str, ActiveSweep] = {}
        self._leases: dict[int, Lease] = {}
        self._lease_numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False

    # For the engine's process

    async def run(self) -> None:
        with self._database.writing() as session:
            ledger.requeue_abandoned(session)
        warming = asyncio.gather(
            *(a.await_warm.remote() for a in [*self._pool.fill(), self._hosts.prepare()])
        )
        capacity, heard_at, was_ready = self._pool.capacity, 0.0, False
        while not self._stopping:
            ready = warming.done() and bool(warming.result())  # raises if a worker could not start
            try:
                if time.monotonic() - heard_at > _HEARTBEAT_SECONDS or ready != was_ready:
                    with self._database.writing() as session:
                        ledger.engine_is_alive(session, capacity.cpus, capacity.gpus, ready=ready)
                    heard_at, was_ready = time.monotonic(), ready
                self._follow_requests()
            except OperationalError:
                await _database_failed()
            await asyncio.sleep(_POLL_SECONDS if self._leases else _IDLE_POLL_SECONDS)
        await self._wind_down()

    async def stop(self) -> None:
        self._stopping = True

    # For a sweep's Tune experiment

    async def admissions(self, sweep_id: str, wait: bool) -> list[Admission] | None:
        """The leases granted since the last call, or None once the experiment should end."""
        sweep = self._sweeps[sweep_id]
        while wait and not sweep.admissions and not sweep.idle:
            sweep.news.clear()
            await sweep.news.wait()
        admissions, sweep.admissions = sweep.admissions, []
        return None if sweep.idle else admissions

    async def create_trial(self, number: int, trial_number: int, params: dict[str, Any]) -> str:
        lease = self._leases[number]
        sweep = self._sweeps[lease.sweep_id]
        with self._database.writing() as session:
            seed = space.trial_seed(sweep.spec, trial_number)
            trial = ledger.add_trial(session, sweep.id, trial_number, seed, params, NUMERICS)
            trial.slots = lease.slots
        lease.trial_id = trial.id
        sweep.created += 1
        sweep.revision = None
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
                    recording.record_end(session, trial, sweep.spec, lease, ended)
            except OperationalError:
                await _database_failed()
            else:
                self._storage.drop_checkpoints(trial.id, keep=trial.checkpoint)
                break
        self._put_back(lease.held.values())
        lease.held.clear()
        del self._leases[number], sweep.leases[number]
        lease.offered.set()
        sweep.revision = None
        self._follow_requests()

    # For a trial's director

    async def brief(self, trial_id: str) -> Briefing:
        lease = next(lease for lease in self._leases.values() if lease.trial_id == trial_id)
        spec = self._sweeps[lease.sweep_id].spec
        with self._database.reading() as session:
            trial = queries.trial(session, trial_id)
            lease.verdicts = {
                verdict.rung: verdict.pruned for verdict in queries.trial_verdicts(session, trial_id)
            }
        job = Job(
            trial.number,
            trial.seed,
            trial.params,
            spec.shards,
            threads=spec.workers.cpus,
            device=spec.workers.device,
            nccl=self._nccl and spec.workers.gpus > 0,
            metric=spec.metric.name if spec.metric else None,
            rungs=tuple(spec.rungs),
            folder=self._storage.checkpoints(trial_id),
            checkpoint=trial.checkpoint,
        )
        archive = self._storage.code(spec.code) if spec.code else None
        code = self._storage.working_directory(lease.sweep_id)
        return Briefing(lease.number, Launch(job, spec.entrypoint, spec.entry_file, archive, code))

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
        resizable = lease.resizable
        for entry in entries:
            if isinstance(entry, Ready):
                lease.in_loop = True
            elif isinstance(entry, LoopEnded):
                seats += lease.leave_loop()
        for seat in seats:
            lease.held.pop(seat.number, None)
        self._put_back(seats)
        with self._database.writing() as session:
            trial = queries.trial(session, lease.trial_id)
            previous = trial.checkpoint
            recording.record(session, trial, self._sweeps[lease.sweep_id].spec, lease, entries)
            trial.slots = lease.slots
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
        for sweep in list(self._sweeps.values()):
            if not sweep.ended and sweep.revision != revisions.get(sweep.id, math.nan):
                with self._database.writing() as session:
                    revision = sweep.settle(session)
                sweep.revision, reallocate = revision, True
                sweep.news.set()
            if sweep.ended and not sweep.has_experiment:
                del self._sweeps[sweep.id]
        if reallocate:
            held = {lease: lease.slots for lease in self._leases.values()}
            self._pass_on_requests()
            if not self._stopping:
                self._reallocate()
            self._record_slots([lease for lease in self._leases.values() if lease.slots != held.get(lease)])

    def _pass_on_requests(self) -> None:
        for lease in self._leases.values():
            wish = self._sweeps[lease.sweep_id].wish(lease)
            if lease.closing:
                continue
            if self._stopping and wish.request is Request.RUN:
                self._put_back(lease.offer_request(Request.PAUSE, "the service is stopping"))
            else:
                self._put_back(lease.offer_request(wish.request, wish.reason))

    def _reallocate(self) -> None:
        """Move towards the allocator's answer as far as the free slots allow. A release calls this again."""
        sweeps = self._sweeps.values()
        running = [trial for sweep in sweeps for trial in sweep.running()]
        plan = allocate(
            self._pool.capacity, running, [entry for sweep in sweeps for entry in sweep.waiting()]
        )
        changes = [(self._leases[int(trial.id)], trial, plan.sizes[trial.id]) for trial in running]
        for lease, trial, size in changes:
            if size.workers < trial.workers:
                self._put_back(lease.offer_seats(lease.latest.seats[: size.workers], size.reason))
        for start in plan.starts:
            if start.workers > self._pool.room_for(start.trial.each):
                return
            self._admit(start)
        for lease, trial, size in changes:
            extra = size.workers - trial.workers
            # A seat that an unaccepted offer would drop is still the trial's, and is kept before any other.
            kept = [seat for seat in lease.terms.seats if seat not in lease.latest.seats][: max(extra, 0)]
            if extra > 0 and extra - len(kept) <= self._pool.room_for(trial.each):
                new = self._pool.take(extra - len(kept), trial.each)
                self._put_back(lease.offer_seats((*lease.latest.seats, *kept, *new), size.reason))

    def _admit(self, start: Start) -> None:
        sweep = self._sweeps[start.trial.sweep]
        reason = f"pinned to {start.trial.pinned} on request" if start.trial.pinned else "slots were free"
        terms = Terms(self._pool.take(start.workers, start.trial.each), reason)
        lease = Lease(next(self._lease_numbers), sweep.id, start.trial.id, terms)
        self._leases[lease.number] = sweep.leases[lease.number] = lease
        sweep.admissions.append(Admission(lease.number, lease.trial_id))
        sweep.revision = None
        sweep.news.set()
        if not sweep.has_experiment:
            sweep.has_experiment = True
            self._spawn(self._conduct(sweep))

    def _record_slots(self, leases: Sequence[Lease]) -> None:
        if slots := {lease.trial_id: lease.slots for lease in leases if lease.trial_id}:
            with self._database.writing() as session:
                for trial_id, held in slots.items():
                    queries.trial(session, trial_id).slots = held

    def _put_back(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            self._pool.put_back(seat)

    async def _conduct(self, sweep: ActiveSweep) -> None:
        """Keep a Tune experiment going for as long as the sweep has leases. Each is built from SQL."""
        try:
            while sweep.leases:
                try:
                    await self._hosts.run(self._history(sweep))
                except RayError as error:
                    log.exception("The Tune experiment of sweep %s failed", sweep.id)
                    await self._abandon(sweep, error)
        finally:
            sweep.has_experiment = False

    def _history(self, sweep: ActiveSweep) -> History:
        with self._database.reading() as session:
            verdicts = queries.sweep_verdicts(session, sweep.id)
        judged = [Judged(v.trial_id, v.rung, v.value) for v in verdicts if v.value is not None]
        return History(sweep.id, sweep.spec, sweep.created, judged)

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
