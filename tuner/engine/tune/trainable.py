"""A trial as Tune sees it: a light Trainable, without torch, that directs the workers on its lease."""

import logging
import time
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError, RuntimeEnvSetupError

from tuner.engine.messages import COORDINATOR, Actor, Briefing, Entry, Seat, Standing, Terms
from tuner.runtime.protocol import Command, Ended, Event, Exited, Job, Launch, Outcome, Reported
from tuner.runtime.worker_group import AWAIT_CAUSE_SECONDS, Cause, WorkerGroup
from tuner.states import Request

_MOST_OF_PIP = 4000


class Director(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        # No CPU, which the workers hold. It stays on its experiment's node, which has Tune's files.
        return tune.PlacementGroupFactory(
            [{"memory": 2**20, f"node:{ray.util.get_node_ip_address()}": 0.0001}]
        )

    def setup(self, config: dict[str, Any]) -> None:
        for logger in ("ray.tune", "ray.train"):  # they announce Tune's checkpoints, which are empty
            logging.getLogger(logger).setLevel(logging.WARNING)
        self._coordinator = ray.get_actor(COORDINATOR)
        self._run: _Run | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._run = None
        return True

    def step(self) -> dict[str, Any]:
        # Not in `setup`: Tune may set a director up for a trial, and then give that trial to another.
        if self._run is None:
            briefing: ray.ObjectRef[Briefing] = self._coordinator.brief.remote(self.config["trial"])
            self._run = _Run(self._coordinator, ray.get(briefing))
        return self._run.next_result()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune calls this on a pause. The leader has saved by then, and SQL names the file."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """The briefing names the file to resume from."""


class _Run:
    """One lease, from start to end."""

    def __init__(self, coordinator: Actor, briefing: Briefing) -> None:
        self._coordinator = coordinator
        self._lease = briefing.lease
        self._job = briefing.launch.job
        self._workers = _LeasedWorkers(briefing.launch)
        self._standing: Standing | None = briefing.standing
        self._crew: WorkerGroup | None = None
        self._terms: Terms | None = None
        self._offer: ray.ObjectRef[None] | None = None
        self._at_rung: Reported | None = None
        self._entries: list[Entry] = []
        self._deadline: float | None = None

    def next_result(self) -> dict[str, Any]:
        """Follow the lease's terms until there is something for the scheduler to decide."""
        standing: Standing = self._standing or ray.get(self._coordinator.standing.remote(self._lease))
        self._standing = None
        if ended := self._follow(standing.terms):
            return self._end(ended)
        crew = self._crew
        assert crew is not None
        self._offer = self._offer or self._coordinator.await_offer.remote(self._lease)
        offered = False
        while True:
            if self._at_rung and self._at_rung.rung in standing.verdicts:
                crew.judge(standing.verdicts[self._at_rung.rung])
                self._at_rung = None
            if crew.lost_contact:
                self._deadline = self._deadline or time.monotonic() + AWAIT_CAUSE_SECONDS
                if time.monotonic() > self._deadline:
                    crew.ending = crew.ending or crew.lost_contact
            if crew.ending:
                return self._end(crew.ending)
            self._record()
            if self._at_rung:
                return {
                    "rung": self._at_rung.rung,
                    "value": float(self._at_rung.metrics[self._job.metric or ""]),
                }
            if offered:
                self._offer = None
                return {"heartbeat": True}
            heard, offered = self._workers.listen(self._offer)
            for seat, notice in heard:
                if entry := crew.hear(seat, notice):
                    self._entries.append(entry)
                if isinstance(entry, Reported) and entry.rung is not None:
                    self._at_rung = entry

    def _follow(self, terms: Terms) -> Ended | None:
        before, self._terms = self._terms, terms
        if terms.request is Request.CANCEL:
            return Ended(Outcome.CANCELLED)
        if before and before.tune_iteration == terms.tune_iteration:
            return None
        self._workers.seats |= {seat.number: seat for seat in terms.seats}
        seats = [seat.number for seat in terms.seats]
        if self._crew is None:
            self._crew = WorkerGroup(self._job, seats, self._workers)
        elif terms.request is Request.PAUSE:
            self._crew.halt()
        else:
            self._crew.resize(seats, Cause(terms.reason, terms.tune_iteration))
        return None

    def _record(self) -> None:
        """Waiting for SQL here is what slows a trial that reports or prints faster than it can be stored."""
        released, self._workers.released = self._workers.released, []
        entries, self._entries = self._entries, []
        if entries or released:
            ray.get(self._coordinator.record.remote(self._lease, entries, released))

    def _end(self, ended: Ended) -> dict[str, Any]:
        ray.get(self._coordinator.conclude.remote(self._lease, self._entries))
        return {"ended": ended}


class _LeasedWorkers:
    """The crew's means of acting, as calls to worker actors."""

    def __init__(self, launch: Launch) -> None:
        self.seats: dict[int, Seat] = {}
        self.released: list[int] = []
        self._launch = launch
        self._calls: dict[ray.ObjectRef[list[Event]], int] = {}  # one for each seat that has a process
        self._unsent: dict[int, list[Command]] = {}  # Ray may reorder calls, so orders wait for the start

    def start(self, seat: int, job: Job) -> None:
        self._unsent[seat] = []
        self._calls[self.seats[seat].worker.start.remote(seat, replace(self._launch, job=job))] = seat

    def send(self, seat: int, order: Command) -> None:
        if seat in self._unsent:
            self._unsent[seat].append(order)
        else:
            self.seats[seat].worker.send.remote(seat, order)

    def release(self, seat: int) -> None:
        self._calls = {call: owner for call, owner in self._calls.items() if owner != seat}
        del self.seats[seat]
        self.released.append(seat)

    def listen(self, other: "ray.ObjectRef[None]") -> tuple[list[tuple[int, Event]], bool]:
        """Wait for notices or for `other`. Also says whether that is ready."""
        awaited: list[ray.ObjectRef[Any]] = [other, *self._calls]
        ray.wait(awaited, timeout=1)
        ready, _ = ray.wait(awaited, num_returns=len(awaited), timeout=0)
        heard: list[tuple[int, Event]] = []
        for call in ready:
            if (seat := self._calls.pop(call, None)) is None:
                continue
            try:
                heard += [(seat, notice) for notice in ray.get(call)]
            except RuntimeEnvSetupError as error:
                output = str(error).rpartition("lines of stdout:")[2][-_MOST_OF_PIP:].strip("\n")
                cause = f"the sweep's `requirements` could not be installed:\n{output}"
                heard.append((seat, Ended(Outcome.FAILED, error=cause)))
                continue
            except RayError:
                heard.append((seat, Exited(None)))
                continue
            for order in self._unsent.pop(seat, ()):
                self.send(seat, order)
            self._calls[self.seats[seat].worker.receive.remote(seat)] = seat
        return heard, other in ready
