"""A sweep under the real dispatcher, with a fake clock and trials that only send what real ones would."""

import random
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

from tuner.engine.controller.dispatch import Dispatcher
from tuner.engine.controller.lease import Start
from tuner.engine.controller.sweep_state import Intent, SweepState
from tuner.engine.messages import EngineConfig, Suggestion
from tuner.engine.workers.node import PooledWorker
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources
from tuner.runtime import protocol
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Ended, Outcome
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import Request, State
from tuner.training.worker.step_timer import StepTimer

TICK = 0.05


@dataclass
class Trial:
    steps: int
    step_seconds: dict = field(default_factory=lambda: {1: 0.12})  # by size. Larger sizes are no faster
    set_up: float = 0.2
    loop: str = "of known length"  # or "endless", "inexact" or "none"
    params: dict = field(default_factory=dict)
    step: int = 0
    set_ups: int = 0
    sizes: list = field(default_factory=lambda: [1])
    pauses: list = field(default_factory=list)  # the reason for each

    @property
    def reversals(self):
        grew = [after > before for before, after in pairwise(self.sizes)]
        return sum(one != other for one, other in pairwise(grew))


class _Pool(Pool):
    def _create(self, kind, node, device=None):
        return PooledWorker(None, kind)


class _Run:
    """The processes of one lease."""

    def __init__(self, world, lease, trial):
        self.world, self.lease, self.trial = world, lease, trial
        self.leader, self.ready_at, self.commands = lease.workers[0].id, {}, []
        self.began_at = world.now
        self.size, self.at, self.step_ends, self.sent_at = 1, None, None, 0.0
        self.timer, self.stopped_at = StepTimer(1, lambda: self.at), None

    def start(self, process, job):
        self.ready_at[process] = self.world.now + self.trial.set_up
        self.trial.set_ups += process == self.leader

    def send(self, process, command):
        self.commands += [command] * (process == self.leader)

    def stop(self, process):
        self.ready_at.pop(process, None)
        self.world.pool.release(self.lease.process_stopped(process))

    def advance(self):
        now, trial = self.world.now, self.trial
        self._suspend_or_resume()
        if self.stopped_at is not None:
            return
        self._say(protocol.Forked())
        for process in [process for process, at in self.ready_at.items() if at <= now]:
            del self.ready_at[process]
            self.lease.handle(process, protocol.Forked())
            if process != self.leader:
                self.lease.handle(process, protocol.Ready())
                continue
            self.step_ends = now + self._step_seconds()
            if trial.loop != "none":
                self._say(
                    protocol.Ready(("host", 1), now - self.began_at, trial.steps * (trial.loop != "endless"))
                )
            if trial.loop == "inexact":
                self._say(protocol.Inexact("of its settings"))
        while not self.lease.ending and self.step_ends and self.step_ends <= now:
            self._end_step()
        if not self.lease.ending and self.step_ends and now - self.sent_at > 0.5:
            self.sent_at = now
            self._say(protocol.Progress(trial.step))

    def _suspend_or_resume(self):
        if self.commands[-1:] == [protocol.Resume()]:
            stopped, self.stopped_at = self.world.now - self.stopped_at, None
            self.step_ends = self.step_ends and self.step_ends + stopped
            self.ready_at = {process: at + stopped for process, at in self.ready_at.items()}
            self.commands.pop()
            self._say(protocol.Resumed())
        elif self.commands and isinstance(self.commands[-1], protocol.Suspend):
            self.commands.pop()
            self.trial.pauses.append(self.lease.reason)
            self.stopped_at = self.world.now
            self._say(protocol.Progress(self.trial.step), protocol.Suspended())

    def _end_step(self):
        self.at, trial = self.step_ends, self.trial
        trial.step += 1
        if trial.loop != "none" and (timed := self.timer.record_step()):
            self._say(timed)
        if trial.loop == "none" and trial.step % 10 == 0:
            self._say(protocol.Reported(trial.step // 10, trial.step, {"m": 1}))
        if trial.step == trial.steps:
            self._say(protocol.Progress(trial.step), Ended(Outcome.COMPLETED))
        while self.commands and not self.lease.ending:
            if isinstance(command := self.commands.pop(0), protocol.Halt):
                trial.pauses.append(self.lease.reason)
                self._say(protocol.Progress(trial.step), Ended(Outcome.PAUSED))
            else:
                self.size, self.timer = command.size, StepTimer(command.size, lambda: self.at)
                trial.sizes += [self.size] * (self.size != trial.sizes[-1])
                self._say(protocol.Regrouped(trial.step, 0.05))
        self.step_ends += self._step_seconds()

    def _step_seconds(self):
        by_size = self.trial.step_seconds
        return by_size[max(size for size in by_size if size <= self.size)] * self.world.slowdown()

    def _say(self, *events):
        for event in events:
            self.lease.handle(self.leader, event)


class World:
    """`noise` is the spread of each step's time. `keys` are those of the sweep's file."""

    def __init__(self, slots, trials, noise=0.0, seed=0, **keys):
        self.now, self.trials, self._runs = 0.0, trials, {}
        self._noise, self._rng = noise, random.Random(seed)
        config = EngineConfig({"n": Resources(slots)}, Settings.from_environment(), "", None, {}, None)
        self.pool = _Pool(config, None, None)
        self._dispatcher = Dispatcher(self.pool, lambda: self.now)
        spec = loading.load_dict({"entrypoint": "a:b", "method": "grid"} | keys).spec
        row = SimpleNamespace(
            warm_results=None,
            id="s",
            name="s",
            spec=spec,
            request=Request.RUN,
            reason=None,
            state=State.RUNNING,
            seconds=0,
        )
        self.sweep = SweepState(row)
        self.sweep._planned = len(trials)

    def slowdown(self):
        return self._rng.lognormvariate(0, self._noise)

    def run(self, until=lambda: False, review_seconds=0.2):
        """Returns the time at which the sweep has ended, or the condition holds."""
        sweep, reviewed_at = self.sweep, -1.0
        while (sweep.to_create or sweep.intents or sweep.leases) and not until():
            if sweep.revision is None or self.now - reviewed_at >= review_seconds:
                self._dispatcher.reallocate([sweep])
                sweep.revision, reviewed_at = 0, self.now
            for number in range(sweep.created, sweep.suggest_below):
                sweep.suggestions[number] = Suggestion({"lr": number} | self.trials[number].params)
            for lease in list(sweep.leases.values()):
                self._advance(lease)
            self.now += TICK
            sweep.pass_time(TICK)
        return self.now

    def _advance(self, lease):
        sweep = self.sweep
        if not lease.started:
            if not (name := lease.trial_id):
                name, sweep.created = str(sweep.created), sweep.created + 1
                self.trials[int(name)].params = sweep.suggestions.pop(int(name)).params
            trial, sweep.intents[name] = self.trials[int(name)], Intent(Request.RUN, "")
            run = self._runs[lease] = _Run(self, lease, trial)
            launch = Launch(Job(0, 0, trial.params, 4), "a:b", None, None, Path())
            lease.start(Start(name, launch, trial.step), run, 1)
        if prompt := lease.prompt:
            self._dispatcher.resize(sweep, lease, prompt.number, prompt.expected, 1)
        self._runs[lease].advance()
        if lease.has_just_stopped:
            self.pool.suspend(sweep.note_suspended(lease))
        if lease.finished:
            self.pool.release(lease.reservations.values())
            sweep.remove(lease)
            sweep.revision = None
            if lease.ending.outcome is Outcome.PAUSED:
                sweep.intents[lease.trial_id] = Intent(Request.RUN, "")
