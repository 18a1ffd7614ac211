"""The actor that runs all trials: it follows users' requests in SQL, allocates workers, and records results.

It is an asyncio actor, so no other call runs between two lines that have no `await` between them. Calls from
Tune and events from workers change only memory. `_tick` then acts on all changes, and commits them together.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from tuner.db.notifications import follow_requests
from tuner.engine import messages
from tuner.engine.controller import autoscaling, loading
from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.experiments import Experiments
from tuner.engine.controller.lease import SERVICE_STOPS, Lease
from tuner.engine.controller.memory_watch import MemoryWatch
from tuner.engine.controller.persistence import Change, Persistence, remove_files
from tuner.engine.controller.remote_processes import RemoteProcesses
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import COORDINATOR, Actor, EngineConfig, Generation, Inheritance, Suggestion, Work
from tuner.engine.tune.drivers import Drivers, on_this_node
from tuner.engine.workers.pool import Pool, await_warm
from tuner.runtime.protocol import Ended, Outcome
from tuner.states import Request, State

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_QUIET_TICK_SECONDS = 0.5  # between two ticks, while nothing happens
_HEARTBEAT_SECONDS = 2.0
# Timings and the clock also change an allocation, so it is reviewed regularly, for at most 5% of the time.
_REVIEW_SECONDS, _REVIEW_PER_ALLOCATION = 0.2, 20
_LONGEST_TICK_SECONDS = 5.0  # a longer one was an outage, which counts against no limit
_CHECKPOINT_GRACE_SECONDS = 20.0


def start_coordinator(config: EngineConfig) -> Actor:
    options = {"name": COORDINATOR, "num_cpus": 0, "max_concurrency": 100_000}
    return ray.remote(Coordinator).options(scheduling_strategy=on_this_node(), **options).remote(config)


def _exit_when_replaced() -> None:
    log.error("Another engine has taken over the database, so this one ends")
    os._exit(1)


class Coordinator:
    def __init__(self, config: EngineConfig) -> None:
        self._settings, self._defer_tune = config.settings, config.defer_tune
        self._now, self._ticked_at = 0.0, time.monotonic()  # `_now` stands still during an outage
        self._persistence = Persistence(config, _exit_when_replaced)
        self._pool = Pool(config, self._persistence.storage.backend, self._spawn)
        self._drivers = Drivers(config)
        self._dispatcher = Dispatcher(self._pool, self._clock, bool(config.settings.allocation_function))
        self._experiments = Experiments(self._drivers, self._persistence, self._spawn, self._clock)
        self._sweeps: dict[str, SweepState] = {}
        self._woken = asyncio.Event()
        self._memory = MemoryWatch(self._pool, self._sweeps.values(), self._spawn, self._woken.set)
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._workers_are_warm = False
        self._allocated_for: object = None
        self._review_at = 0.0
        self._stop_by: float | None = None

    # Called by the engine's process

    async def run(self) -> None:
        self._persistence.requeue_abandoned()
        actors = []
        if self._settings.ray_address:
            await autoscaling.find_nodes(self._pool)
            self._spawn(
                autoscaling.follow(self._pool, self._sweeps.values(), self._settings.max_idle_seconds)
            )
        else:
            actors = self._pool.fill()
            if len(self._pool.nodes) > 1:
                self._spawn(autoscaling.follow_job(self._pool, self._note_lost_node))
        warming = self._spawn(self._warm_up(actors))
        listening = self._spawn(follow_requests(self._persistence.database.engine, self._woken.set))
        heartbeat_at, announced = 0.0, None
        while self._stop_by is None or self._leases():
            if self._failure:  # exit: the restarted engine reloads its state from SQL
                raise self._failure
            ready = warming.done() and not warming.exception()
            state = list(self._pool.nodes.values()), ready
            if time.monotonic() - heartbeat_at > _HEARTBEAT_SECONDS or state != announced:
                self._persistence.heartbeat(*state, self._sweeps.values())
                heartbeat_at, announced = time.monotonic(), state
            is_busy = self._woken.is_set()
            self._woken.clear()
            self._tick()
            await self._await_news(_TICK_SECONDS if is_busy else _QUIET_TICK_SECONDS)
        listening.cancel()
        self._persistence.refresh(self._sweeps)
        self._persistence.fence.resign()

    async def _await_news(self, seconds: float) -> None:
        """Records that do not wake the coordinator are collected for `_TICK_SECONDS`, for one commit."""
        for _ in range(round(seconds / _TICK_SECONDS)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._woken.wait()
            self._pass_time()
            self._memory.check()
            is_stale = any(sweep.revision is None for sweep in self._sweeps.values())
            if self._woken.is_set() or is_stale or any(lease.records for lease in self._leases()):
                return

    async def stop(self) -> None:
        self._stop_by = self._now + _CHECKPOINT_GRACE_SECONDS
        self._woken.set()

    def _note_lost_node(self, host: str) -> None:
        log.warning(text := f"the job has lost its node {host}, and the trials continue on the others")
        self._persistence.warn([sweep.id for sweep in self._sweeps.values() if not sweep.ended], text)

    async def _warm_up(self, workers: list[Actor]) -> None:
        """The driver comes last, since the processes that Ray has started ahead have not imported Tune."""
        await asyncio.gather(*map(await_warm, workers))
        self._workers_are_warm, driver = True, self._drivers.spare()
        if not self._defer_tune:
            await await_warm(driver)
        self._woken.set()

    # Called by a sweep's Tune experiment

    async def exchange(
        self, sweep_id: str, experiment: int, suggestions: dict[int, Suggestion], known: Work | None
    ) -> Work | None:
        """Take the searcher's suggestions, and return the work once it differs from `known`. None ends it."""
        is_current = partial(self._experiments.is_current, sweep_id, experiment)
        if not is_current():
            return None
        sweep = self._sweeps[sweep_id]
        if suggestions:
            sweep.suggestions |= {n: each for n, each in suggestions.items() if n >= sweep.created}
            self._experiments.note_answer(sweep)
            if sweep.awaiting_params:
                self._woken.set()
        await self._until(lambda: not is_current() or (work := sweep.work) is None or work != known)
        return sweep.work if is_current() else None

    async def next_result(self, sweep: str, lease: int) -> dict[str, Any]:
        """A lease's next result for Tune: a prompt, until the scheduler has answered it, or a new verdict."""
        found = self._sweeps[sweep].leases.get(lease) if sweep in self._sweeps else None
        while found:
            await self._until(lambda: found.question or found.verdict_for_tune or not found.lasts(lease))
            if found.lasts(lease) and (question := found.question):
                return question
            if found.number == lease and (verdict := found.verdict_for_tune):
                found.verdict_for_tune = None
                return verdict
            if not found.lasts(lease):
                break
        return {"done": True}

    async def resize(self, sweep_id: str, number: int, prompt: int, size: int | None, iteration: int) -> None:
        if (sweep := self._sweeps.get(sweep_id)) and (lease := sweep.leases.get(number)):
            self._dispatcher.resize(sweep, lease, prompt, size, iteration)
            self._experiments.note_answer(sweep)
            self._woken.set()

    async def observations(self, sweep_id: str, numbers: Sequence[int]) -> list[messages.Observation]:
        sweep = self._sweeps[sweep_id]
        return self._persistence.fence.read(lambda session: loading.observations(session, sweep, numbers))

    async def end_generation(self, sweep_id: str, generation: Generation, chosen: list[Inheritance]) -> None:
        sweep = self._sweeps[sweep_id]
        sweep.ending_generation = True  # an experiment that replaces this one must not end it again
        try:
            await self._persistence.end_generation(sweep, generation, chosen)
        finally:
            sweep.ending_generation, sweep.revision = False, None
            self._woken.set()

    # The tick

    def _pass_time(self) -> None:
        passed, self._ticked_at = time.monotonic() - self._ticked_at, time.monotonic()
        self._now += (passed := min(passed, _LONGEST_TICK_SECONDS))
        for sweep in self._sweeps.values():
            sweep.pass_time(passed)

    def _tick(self) -> None:
        refreshed = self._persistence.refresh(self._sweeps)
        for sweep in list(self._sweeps.values()):
            if sweep.ended and not sweep.all_leases:
                self._end(sweep)
            for lease in sweep.all_leases:
                self._apply_requests(sweep, lease)
            refreshed |= sweep.judge()
        sweeps = list(self._sweeps.values())
        is_due = refreshed or (sweeps and self._now > self._review_at)
        if self._stop_by is not None:
            self._wind_down(self._stop_by)
        elif is_due or self._lease_states() != self._allocated_for:
            self._reallocate(sweeps)
        for sweep in sweeps:
            self._experiments.suggest(sweep)
        for change in self._persistence.save(sweeps, self._pool.capacity.cpus):
            self._follow_up(change)
        for sweep in sweeps:
            for lease in (each for each in sweep.all_leases if each.asks_for_trials):
                lease.show(
                    self._persistence.fence.read(
                        partial(loading.other_trials, sweep=sweep, own=lease.trial_id)
                    )
                )
            sweep.prune_in_place()
            if removals := self._persistence.prune_suspended(sweep):
                self._spawn(remove_files(removals))
                self._woken.set()
            self._experiments.check(sweep, self._workers_are_warm)
        for waiter in [waiter for waiter, condition in self._waiters.items() if condition()]:
            del self._waiters[waiter]
            waiter.set_result(None)

    def _end(self, sweep: SweepState) -> None:
        """Its files go at once. Its experiment may still be starting, and an extension waits for that one."""
        if not sweep.is_cleaned_up:
            sweep.is_cleaned_up = True
            self._pool.end_sweep(sweep.id, working := self._persistence.working_directories(sweep))
            self._spawn(remove_files(self._persistence.end_sweep(sweep)))
            for directory in working:  # before an extension can start a trial
                self._persistence.remove_local_files(directory)
        if sweep.id not in self._experiments:
            del self._sweeps[sweep.id]

    def _apply_requests(self, sweep: SweepState, lease: Lease) -> None:
        intent, before = sweep.intent(lease), lease.request
        lease.ask(intent.request, intent.reason, must_end=sweep.is_out_of_time)
        if lease.request is not before and not lease.is_suspended:
            log.info("A trial is to %s", lease.request, extra={"sweep": sweep.id, "trial": lease.trial_id})
        if lease.finished and sweep.ends_routinely(lease):
            self._release(lease)

    def _reallocate(self, sweeps: list[SweepState]) -> None:
        began = time.monotonic()
        self._dispatcher.reallocate(sweeps)
        for sweep in sweeps:
            sweep.reason = self._dispatcher.reason_for_waiting(sweep)
        took = time.monotonic() - began
        self._review_at = self._now + max(_REVIEW_SECONDS, _REVIEW_PER_ALLOCATION * took)
        self._allocated_for = self._lease_states()

    def _lease_states(self) -> object:
        """What the allocator must react to at once."""
        holding = (each for each in self._leases() if each.reservations)
        return [(each.number, each.resizable, each.pausable, each.slots) for each in holding]

    def _follow_up(self, change: Change) -> None:
        """Do what had to wait for the commit."""
        sweep, lease, trial = change.sweep, change.lease, change.trial
        if start := change.start:
            processes = RemoteProcesses(
                lease, start.launch, self._pool, self._spawn, self._woken.set, self._leases, self._memory
            )
            lease.start(start, processes, sweep.spec.workers.min)
        if change.suspends:
            log.info("A trial is suspended in place", extra={"sweep": sweep.id, "trial": lease.trial_id})
            self._pool.suspend(sweep.note_suspended(lease))
            self._woken.set()
        if trial and lease.end_is_saved:
            details = {"sweep": sweep.id, "trial": trial.id, "step": trial.step}
            log.info("A trial is %s", trial.state, extra=details)
            if trial.state.ended or trial.generation:  # under PBT it may go on with other parameters
                sweep.speeds.forget(trial.id)
            if trial.state.ended:
                sweep.peaks.note_end(trial.id, has_failed=trial.state is State.FAILED)
        if change.removals or lease.end_is_saved:
            self._spawn(self._clean_up(change, lease.end_is_saved))

    async def _clean_up(self, change: Change, has_ended: bool) -> None:
        await remove_files(change.removals)
        if has_ended:  # only now, since its trial must not write a new checkpoint while old ones go
            await self._persistence.discard_folder(change)
            self._release(change.lease)
            change.sweep.remove(change.lease)
            if change.sweep.revision is None or change.sweep.rungs:
                self._woken.set()

    def _release(self, lease: Lease) -> None:
        self._pool.release(lease.reservations.values())
        self._pool.forget(lease.leader)
        lease.reservations.clear()

    def _wind_down(self, deadline: float) -> None:
        can_save = self._now < deadline and any(each.can_save for each in self._leases())
        for lease in self._leases():
            lease.ask(Request.PAUSE, SERVICE_STOPS, must_end=True)
            if not can_save:
                lease.end(Ended(Outcome.PAUSED))

    def _leases(self) -> list[Lease]:
        return [lease for sweep in self._sweeps.values() for lease in sweep.all_leases]

    def _clock(self) -> float:
        return self._now

    async def _until(self, condition: Callable[[], object]) -> None:
        """Wait for the end of a tick at which the condition holds."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        if condition():
            self._woken.set()
        await waiter

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._failure = self._failure or (None if task.cancelled() else task.exception())

        task = asyncio.create_task(work)
        self._tasks.add(task)  # asyncio holds only a weak reference
        task.add_done_callback(done)
        return task
