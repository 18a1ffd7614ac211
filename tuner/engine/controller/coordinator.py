"""The engine's one decision point: it follows SQL, owns the pool and the leases, and alone writes back.

It is an asyncio actor, so nothing runs between two lines that have no `await` between them.
"""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from tuner.db import writes
from tuner.engine.cluster import autoscaling
from tuner.engine.controller import loading
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.persistence import Books
from tuner.engine.controller.sweep_state import ActiveSweep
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
from tuner.engine.tune.drivers import Hosts, here
from tuner.engine.workers.pool import Pool
from tuner.runtime.protocol import Ended, Forked, LoopEnded, Outcome, Progress, Ready, Timed
from tuner.runtime.worker_group import first_job

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 2.0
# Timings and the clock change an allocation too. Looking at them takes at most a tenth of the time.
_REVIEW_SECONDS = 0.2
_REVIEW_PER_ALLOCATION = 10
_REVIEW_WITHOUT_TIMINGS_SECONDS = 1.0
_TUNE_RESTS_SECONDS = 1.0  # only Tune can see that a director has died
_LONGEST_TICK_SECONDS = 5.0  # anything longer was an outage, which no limit counts
_CHECKPOINT_GRACE_SECONDS = 20.0
_MOST_EXPERIMENT_FAILURES = 10


def start_coordinator(config: EngineConfig) -> Actor:
    options = {"name": COORDINATOR, "num_cpus": 0, "scheduling_strategy": here(), "max_concurrency": 100_000}
    return ray.remote(Coordinator).options(**options).remote(config)


def _give_way() -> None:
    log.error("Another engine has taken over the database, so this one ends")
    os._exit(1)


class Coordinator:
    def __init__(self, config: EngineConfig) -> None:
        self._settings = config.settings
        self._books = Books(config, _give_way)
        self._pool = Pool(config, self._books.storage.backend, self._spawn)
        self._hosts = Hosts(config.scratch)
        self._sweeps: dict[str, ActiveSweep] = {}
        self._leases: dict[int, Lease] = {}
        self._dispatcher = Dispatcher(self._pool)
        self._clock = self._review_at = time.monotonic()
        self._has_new_timings = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._stopping = False

    # For the engine's process

    async def run(self) -> None:
        self._books.tenure.write(writes.requeue_abandoned)
        actors = [self._hosts.prepare()]
        if self._settings.ray_address:
            self._spawn(autoscaling.follow(self._pool, self._demanding, self._settings.idle_seconds))
        else:
            actors += self._pool.fill()
        warming = asyncio.gather(*(actor.await_warm.remote() for actor in actors))
        heard_at, announced = 0.0, None
        while not self._stopping:
            if self._failure:  # the engine's next life begins from SQL, which is sound
                raise self._failure
            ready = warming.done() and bool(warming.result())  # raises if a worker could not start
            state = list(self._pool.nodes.values()), ready
            if time.monotonic() - heard_at > _HEARTBEAT_SECONDS or state != announced:
                self._books.heartbeat(*state, self._sweeps.values())
                heard_at, announced = time.monotonic(), state
            due = self._review_at + (0 if self._has_new_timings else _REVIEW_WITHOUT_TIMINGS_SECONDS)
            self._follow_requests(reallocate=bool(self._sweeps) and time.monotonic() > due)
            await asyncio.sleep(_POLL_SECONDS)
        await self._wind_down()

    async def stop(self) -> None:
        self._stopping = True

    # For a sweep's Tune experiment

    async def work(self, sweep_id: str, wait: bool) -> list[Admission] | Generation | None:
        """The leases granted since the last call, a generation to judge, or None once it should end.

        With `wait`, it answers only when Tune has something to do, since each round of Tune's loop is costly.
        """
        sweep = self._sweeps[sweep_id]
        caller = sweep.lost_experiments
        while wait and not sweep.needs_tune:
            sweep.news.clear()
            try:
                async with asyncio.timeout(_TUNE_RESTS_SECONDS if sweep.leases else None):
                    await sweep.news.wait()
            except TimeoutError:
                wait = not sweep.leases
            if caller != sweep.lost_experiments:  # it has died, and must not take its successor's work
                return None
        if (generation := sweep.generation) is not None:
            return self._books.tenure.read(lambda session: loading.generation(session, *generation))
        admissions, sweep.admissions = sweep.admissions, []
        return None if sweep.idle else admissions

    async def observe(self, sweep_id: str, numbers: Sequence[int]) -> list[Observation]:
        return self._books.tenure.read(lambda session: loading.observations(session, sweep_id, numbers))

    async def end_generation(self, sweep_id: str, generation: Generation, chosen: list[Inheritance]) -> None:
        sweep = self._sweeps[sweep_id]
        sweep.ending_generation = True  # an experiment that replaces this one must not end it again
        try:
            await self._books.end_generation(sweep, generation, chosen)
        finally:
            sweep.ending_generation, sweep.revision = False, None
        self._follow_requests()

    async def create_trial(self, number: int, trial_number: int, params: dict[str, Any]) -> str | None:
        lease = self._leases[number]
        sweep = self._sweeps[lease.sweep_id]
        self._launch(lease, (trial_number, params))
        sweep.created += 1
        return lease.trial_id

    async def accept_offer(self, number: int, tune_iteration: int) -> None:
        """The only way in which a lease's terms change."""
        lease = self._leases.get(number)
        if lease and (terms := lease.accept(tune_iteration)):
            details = {"workers": len(terms.seats), "reason": terms.reason, "tune_iteration": tune_iteration}
            log.info(
                "A trial is to %s",
                terms.request,
                extra={"sweep": lease.sweep_id, "trial": lease.trial_id} | details,
            )

    async def judge(self, number: int, rung: int, value: float, pruned: bool) -> None:
        self._books.judge(self._leases[number], rung, value, pruned)

    async def finish(self, number: int, ended: Ended) -> None:
        """Close a lease. By the time this returns, its slots have been granted again."""
        lease = self._leases.get(number)
        if lease is None or lease.closing:
            return
        lease.closing = True
        sweep = self._sweeps[lease.sweep_id]
        try:
            await self._vacate(lease)
            trial = await self._books.end(sweep, lease, ended) if lease.trial_id else None
        except Exception as error:
            self._failure = error
            raise
        if trial:
            log.info(
                "A trial is %s", trial.state, extra={"sweep": sweep.id, "trial": trial.id, "step": trial.step}
            )
            if trial.state.ended or trial.generation:  # it may go on under other parameters
                sweep.speeds.forget(trial.id)
        if ended.outcome is not Outcome.LOST:
            sweep.experiment_failures = 0
        self._pool.put_back(lease.held.values())
        lease.held.clear()
        del self._leases[number], sweep.leases[number]
        lease.offered.set()
        sweep.revision = None
        self._follow_requests()

    # For a trial's director

    async def brief(self, trial_id: str) -> Briefing:
        lease = next(lease for lease in self._leases.values() if lease.trial_id == trial_id)
        assert lease.launch is not None
        return Briefing(lease.number, lease.launch, await self.standing(lease.number))

    async def standing(self, number: int) -> Standing:
        lease = self._leases[number]
        lease.director_listens = True
        return Standing(lease.terms, lease.verdicts)

    async def await_offer(self, number: int) -> None:
        if lease := self._leases.get(number):
            await lease.offered.wait()

    async def record(self, number: int, entries: Sequence[Entry], released: Sequence[int]) -> None:
        lease = self._leases[number]
        seats = [lease.held[seat] for seat in released]
        await asyncio.gather(*map(self._pool.vacate, seats))
        if lease.closing:
            return
        sweep, resizable = self._sweeps[lease.sweep_id], lease.resizable
        sweep.hear(lease, entries)
        self._has_new_timings |= any(isinstance(entry, Timed) for entry in entries)
        if any(isinstance(entry, LoopEnded) for entry in entries):
            seats += lease.leave_loop()
        for seat in seats:
            lease.held.pop(seat.number, None)
        self._pool.put_back(seats)
        if seats or not all(isinstance(entry, Forked | Ready | Timed | Progress) for entry in entries):
            await self._books.record(sweep, lease, entries)
        elif steps := [entry.step for entry in entries if isinstance(entry, Progress)]:
            self._books.note_step(lease, steps[-1])
        if seats or lease.resizable != resizable:
            self._follow_requests(reallocate=True)
        sweep.rouse()

    async def conclude(self, number: int, entries: Sequence[Entry]) -> None:
        """The director's last word. It does the waiting here, so that the scheduler need not in `finish`."""
        if lease := self._leases.get(number):
            lease.last_entries, lease.director_listens = entries, False
            self._sweeps[lease.sweep_id].hear(lease, entries)
            await self._vacate(lease)
            if sweep := self._sweeps.get(lease.sweep_id):
                sweep.rouse()

    async def _vacate(self, lease: Lease) -> None:
        seats = [seat for seat in lease.held.values() if seat.number not in lease.vacated]
        await asyncio.gather(*map(self._pool.vacate, seats))
        lease.vacated.update(seat.number for seat in seats)

    # Deciding

    def _follow_requests(self, reallocate: bool = False) -> None:
        passed, self._clock = time.monotonic() - self._clock, time.monotonic()
        for sweep in self._sweeps.values():
            sweep.pass_time(min(passed, _LONGEST_TICK_SECONDS))
        changed = self._books.refresh(self._sweeps)
        for sweep in [sweep for sweep in self._sweeps.values() if sweep.ended and not sweep.has_experiment]:
            del self._sweeps[sweep.id]
            self._spawn(self._books.expire(sweep))
        if reallocate or changed:
            self._reallocate()

    def _reallocate(self) -> None:
        began, sweeps = time.monotonic(), list(self._sweeps.values())
        held = {lease: lease.slots for lease in self._leases.values() if lease.trial_id and not lease.closing}
        self._dispatcher.pass_on_requests(sweeps, self._stopping)
        admitted = [] if self._stopping else self._dispatcher.reallocate(sweeps)
        took = time.monotonic() - began
        self._review_at = time.monotonic() + max(_REVIEW_SECONDS, _REVIEW_PER_ALLOCATION * took)
        self._has_new_timings = False
        for lease in admitted:
            self._leases[lease.number] = lease
            if lease.trial_id:
                self._launch(lease)
        reasons = {}
        for sweep in sweeps:
            if not sweep.has_experiment and not self._stopping and (sweep.leases or sweep.generation):
                sweep.has_experiment = True
                self._spawn(self._conduct(sweep))
            if not sweep.ended and (reason := self._dispatcher.reason_for_waiting(sweep)) != sweep.reason:
                sweep.reason = reasons[sweep.id] = reason
            sweep.rouse()
        slots = {lease.trial_id or "": lease.slots for lease in held if lease.slots != held[lease]}
        self._books.note_allocation(slots, reasons)

    def _launch(self, lease: Lease, new: tuple[int, dict[str, Any]] | None = None) -> None:
        """Start the leader now. Its director may be a second away, and will find it at work."""
        launch = lease.launch = self._books.start(self._sweeps[lease.sweep_id], lease, new)
        seats = lease.terms.seats
        seats[0].worker.start.remote(seats[0].number, replace(launch, job=first_job(launch.job, len(seats))))

    async def _conduct(self, sweep: ActiveSweep) -> None:
        """Keep a Tune experiment going for as long as the sweep has work for one. Each is built from SQL."""
        try:
            while sweep.leases or (sweep.generation and not self._stopping):
                try:
                    history = self._books.tenure.read(
                        lambda session: loading.history(session, sweep.id, sweep.spec)
                    )
                    await self._hosts.run(history)
                except RayError as error:
                    log.exception("A Tune experiment failed", extra={"sweep": sweep.id})
                    await self._abandon(sweep, error)
        finally:
            sweep.has_experiment = False

    async def _abandon(self, sweep: ActiveSweep, error: RayError) -> None:
        sweep.lost_experiments += 1
        sweep.experiment_failures += 1
        hopeless = sweep.experiment_failures >= _MOST_EXPERIMENT_FAILURES and not sweep.ended
        sweep.ended |= hopeless  # so that it is granted nothing more
        # Leases that the experiment had yet to fetch can wait for the next one.
        unfetched = {admission.lease for admission in sweep.admissions if not hopeless}
        lost = Ended(Outcome.LOST, error="the sweep's Tune experiment failed")
        known = [lease for number, lease in sweep.leases.items() if number not in unfetched]
        await asyncio.gather(*(self.finish(lease.number, lost) for lease in known))
        while any(lease.number in self._leases for lease in known):  # it was closing already
            await asyncio.sleep(_POLL_SECONDS)
        if hopeless:
            self._books.fail(sweep.id, f"its Tune experiment keeps failing: {error}")

    async def _wind_down(self) -> None:
        self._follow_requests(reallocate=True)
        deadline = time.monotonic() + _CHECKPOINT_GRACE_SECONDS
        while any(lease.in_loop for lease in self._leases.values()) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.gather(*(self.finish(number, Ended(Outcome.PAUSED)) for number in list(self._leases)))
        while self._leases and not self._failure:  # some were closing already
            await asyncio.sleep(_POLL_SECONDS)
        if self._settings.ray_address:
            autoscaling.withdraw()
        self._books.tenure.resign()

    def _demanding(self) -> list[ActiveSweep]:
        return [] if self._stopping else list(self._sweeps.values())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._failure = self._failure or (None if task.cancelled() else task.exception())

        task = asyncio.create_task(work)
        self._tasks.add(task)  # asyncio holds only a weak reference
        task.add_done_callback(done)
