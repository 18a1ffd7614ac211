"""This process as one of a trial's workers: joining, resizing, pausing and ending, all between steps."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.reporting.reporter import Reporter
from tuner.runtime import termination
from tuner.runtime.channel import Channel, check_file_name
from tuner.runtime.launch import Job
from tuner.runtime.protocol import (
    BatchGrown,
    Called,
    Command,
    Communicated,
    Ended,
    Follow,
    Halt,
    Inexact,
    Join,
    LoopEnded,
    Outcome,
    Ready,
    Regroup,
    Regrouped,
    RulesChanged,
    Save,
    Saved,
    Traced,
    Waiting,
    Warned,
)
from tuner.training.data.batches import Batch, Feed
from tuner.training.data.sampling import Position
from tuner.training.distributed.process_group import PeerLost, ProcessGroup, TrafficStats
from tuner.training.distributed.rendezvous import Rendezvous
from tuner.training.joining import preparing, warm_up
from tuner.training.reproducibility import environment
from tuner.training.state import hashes
from tuner.training.state.checkpoints import FINAL, Checkpoints, Snapshot
from tuner.training.state.kept import KeptStates
from tuner.training.state.of_loops.loader_state import LoaderState
from tuner.training.state.of_loops.loop_snapshots import LoopSnapshots
from tuner.training.state.snapshots import Snapshots
from tuner.training.state.tracking import Tracked
from tuner.training.strategies.base import StrategyContext
from tuner.training.strategies.selection import Strategies
from tuner.training.worker import files
from tuner.training.worker.eval_mode import EvalModeCheck
from tuner.training.worker.guard import Guard
from tuner.training.worker.split_calls import SplitCalls
from tuner.training.worker.step_timer import StepTimer

_STEPS_BETWEEN_CHECKS = 64

_LEFT_ALONE = (
    "one worker left the step loop while the others went on. `break` only on values that all "
    "share, such as step.loss or an evaluation, and never on the clock"
)
_PBT_WITHOUT_CHECKPOINTS = (
    "`method: pbt` needs checkpoints, and this program has none: train with a Lightning or Hugging Face "
    "Trainer, or in a `trial.steps` loop"
)


class Interrupted(BaseException):
    """Unwinds the user's function when this worker's part is over. `except Exception` lets it through."""


class TrialWorker:
    def __init__(self, job: Job, channel: Channel) -> None:
        self.job = job
        self.tracked = Tracked()
        self.reporter = Reporter(job, channel, self._keep_best)
        self._context = StrategyContext(job, self.tracked, ProcessGroup())
        self.methods = Strategies(self._context)
        self.position = Position()
        self.ending: Ended | None = None
        self.split_calls = SplitCalls(job, channel, self.tracked, self._weights_updated)
        self.guard = Guard(channel.send, self._mark_inexact)
        self.abridges_outside_loop = True  # under `tuner verify`, the trial ends after the job's steps
        self.channel = channel
        self._checkpoints = Checkpoints(job.folder, job.numerics, channel.write_to_storage)
        self._kept = KeptStates(job, self.tracked, self.reporter.summaries)
        self._snapshots: Snapshots | None = None  # from the start of the loop
        self._rendezvous: Rendezvous | None = None
        self._stalled_since: float | None = None
        self._old_group: ProcessGroup | None = None
        self._created_at = time.perf_counter()
        self._step_timer = StepTimer(1)
        self._failure: BaseException | None = None
        self._has_all_parts = False
        self._records_calls = job.leads and job.device != "cpu" and job.folder is not None
        self._recorder: warm_up.CallRecorder | None = None
        self._is_inexact = False
        self._eval_mode = EvalModeCheck(self.tracked)

    @property
    def group(self) -> ProcessGroup:
        return self._context.group

    @property
    def has_entered_loop(self) -> bool:
        return self._snapshots is not None

    def enter_loop(
        self, loader: DataLoader[Any], feed: Feed, last_step: Callable[[], int | None]
    ) -> LoaderState:
        """Restore the trial's state. The leader loads the checkpoint, and a follower joins the group."""
        if self.split_calls.training:
            self.split_calls.give_way()
            self.position, self._step_timer = Position(), StepTimer(1)
        self.tracked.freeze()
        self.methods.attach()
        with self.guard.timed():
            snapshots = LoopSnapshots(self.job, self.tracked, self.reporter, self.methods, loader, feed)
        self._snapshots = self._kept.loop = snapshots
        if self.job.leads:
            self._resume(snapshots)
            if self.job.folder:  # a local run has no peers, and opens no port
                self._rendezvous = Rendezvous.host(self.job.host)
                if self.job.shards > 1:
                    self.guard.check_shards(self.tracked, snapshots, self.position)
            self._begin_loop(last_step(), snapshots.data, waits=self.job.waits_for_peers)
            return snapshots.loader
        snapshots.check_same_data(self.job.leaders_data or {})
        preparing.prepare(self.job, self.tracked)
        self.channel.send(Ready())
        join = self.channel.command(wait=True)
        assert isinstance(join, Join)
        self._rendezvous = Rendezvous(join.address)
        self._context.group = self._rendezvous.form_group(join.generation, join.rank, join.size, self.job)
        self.position = snapshots.restore(self.group.all_to_all("joining", [None] * join.size, copy=True)[0])
        self.methods.reshard(join.size)
        termination.loop_begins()
        return snapshots.loader

    def enter_trainer_loop(self, snapshots: Snapshots, last_step: int | None) -> None:
        """Restore a Trainer's state. Only the leader runs a Trainer."""
        self.methods.attach()
        self._snapshots = self._kept.loop = snapshots
        self._resume(snapshots)
        self._begin_loop(last_step, None, waits=False)

    def _begin_loop(self, last_step: int | None, data: dict[str, int] | None, *, waits: bool) -> None:
        self.channel.set_step(self.position.step)
        address = self._rendezvous.address if self._rendezvous else None
        seconds = time.perf_counter() - self._created_at
        self.channel.send(Ready(address, seconds, last_step, data, environment.device_name(self.job)))
        self.reporter.loop_begins()
        termination.loop_begins()
        self._carry_out(self._halt_at_rung() or self._command(wait=waits))
        self._forget_changes()

    def step_begins(self, batch: Batch) -> None:
        """Called once the batch is loaded, which is also where the stall of a resize ends."""
        if self._stalled_since is not None:
            self.group.synchronize()
            stall = time.perf_counter() - self._stalled_since
            self.channel.send(Regrouped(self.position.step, stall, self.group.transport))
            self._stalled_since = None
        self.methods.begin_step(batch)

    def shard_begins(self, shard_loop: int) -> None:
        self.guard.shard_begins(shard_loop)
        if self._records_calls:
            self._records_calls = False
            self._recorder = warm_up.CallRecorder(self.tracked, torch.device(self.job.device))

    def shard_ended(self) -> None:
        self.check_determinism()
        for warning in self._eval_mode.warnings():
            self.warn(warning)
        if self._recorder:
            self.channel.send(Called(self._recorder.finish()))
            self._recorder = None
        self.guard.shard_ended()

    def note_evaluation(self, is_unreported: bool) -> None:
        self._kept.note_evaluation(is_unreported)

    def warn(self, text: str) -> None:
        if self.job.leads:
            self.channel.send(Warned(text))

    def note_rules_changed(self, step: int, reason: str) -> None:
        self.channel.send(RulesChanged(step, reason))

    def check_determinism(self) -> None:
        """Tell the service, once, if torch's settings no longer give the same bits in every run."""
        if self.job.leads and not self._is_inexact and (reason := environment.why_inexact(self.job)):
            self._mark_inexact(reason)

    def batch_grew(self, last_step: int | None) -> None:
        metrics = self.methods.metrics()
        size = int(metrics["batch_size"])
        self.channel.send(BatchGrown(self.position.step, size // 2, size, metrics["noise_scale"], last_step))
        self._step_timer = StepTimer(self.group.size)

    def step_ended(self, *, last: bool) -> None:
        step, sync = self.position.step, self.methods.sync
        sync.end_step()
        self.check_determinism()
        if self.job.leads:
            self.channel.set_step(step)
        if self.job.abridged:
            with self.methods.gathered():
                if self.job.leads:
                    self.channel.send(Traced(step, dict(hashes.by_path("", self.tracked.state_dicts()))))
        self._time_step()
        command = self._next_command(last) if self.job.leads else None
        command = self.group.broadcast(f"the end of step {step - 1}{sync.topic_suffix()}", command)
        began = time.perf_counter()
        if command or last or step % _STEPS_BETWEEN_CHECKS == 0:
            self._check_workers_agree()
        self._carry_out(command, began)
        if last and self.methods.needs_parts_at_end:
            self._take_all_parts()
        if last:
            self.keep_last_state()
        self._forget_changes()
        if last and not self.job.leads:
            self._stop(Ended(Outcome.COMPLETED))

    def keep_last_state(self) -> None:
        """A fork goes on from here. The code after the loop may still change the state."""
        if self.job.folder:
            with self.methods.gathered():
                self._kept.keep_last(self._snapshot_to_save(), may_change=True)
            self._forget_changes()

    def leave_loop(self) -> None:
        """Code after the loop runs on the leader alone, also after a `break`."""
        self.methods.detach()
        self.reporter.loop_ends()
        self._kept.loop = None
        if not self.ending:
            termination.loop_ends()
        if self.ending or self.group.broken:
            return
        if self.job.leads:
            try:
                self._finalize_strategies()
                self.group.synchronize()  # the followers are stopped next
            except (PeerLost, Exception) as error:  # after a `break`, Python would print it and go on
                self._failure = error
            self._report_traffic()
            self.split_calls.go_on_alone()
            self._step_timer = StepTimer(1)
            self.channel.send(LoopEnded())
        elif self.group.size > 1:
            # If the leader leaves too, this process is ended here. If it goes on, then this worker
            # left alone, probably by an exception, which must be allowed to surface.
            self.group.wait_for_leader(self.methods.final_parts())
        # The old group stays open: a follower that saw it close would run on into the user's code.
        self._old_group, self._context.group = self.group, ProcessGroup()

    def check_may_go_on(self) -> None:
        if self.ending:
            raise Interrupted
        if self._failure:
            raise self._failure

    def save_file(self, name: str, value: Any) -> None:
        check_file_name(name)
        # Set-up that runs again must not replace what the loop has saved under the same name since.
        repeats_set_up = self.job.checkpoint and self._snapshots is None

        def write() -> None:
            with self.channel.file(name, files.checksum(name, value)) as file:
                files.write(file, name, value)

        if self.job.leads and not repeats_set_up:
            self.channel.write_to_storage(write)

    def stop_if_pruned(self) -> None:
        if self.reporter.pruned:
            self._stop(self.conclude())

    def conclude(self) -> Ended:
        """Take the final checkpoint and digest."""
        if not self.job.leads:
            raise TrainingError(_LEFT_ALONE)
        self.check_may_go_on()
        self.check_determinism()
        self.reporter.check_metric_was_reported()
        self._report_traffic()
        with self.split_calls.models_tracked():
            return self._end_with_state(Outcome.PRUNED if self.reporter.pruned else Outcome.COMPLETED)

    def _weights_updated(self) -> None:
        """Outside a Trainer's loop, this ends a step. There is no checkpoint, so a `Halt` is passed over."""
        if self._kept.loop or not self.job.leads:
            return
        self.check_may_go_on()
        if self.reporter.generation and not self.has_entered_loop:
            raise TrainingError(_PBT_WITHOUT_CHECKPOINTS)
        self.position = replace(self.position, step=self.position.step + 1)
        self.channel.set_step(step := self.position.step)
        self.check_determinism()
        if self.job.abridged:
            with self.split_calls.models_tracked():
                self.channel.send(Traced(step, dict(hashes.by_path("", self.tracked.state_dicts()))))
            if step >= self.job.abridged and self.abridges_outside_loop and not self.has_entered_loop:
                self._stop(self.conclude())
        self._time_step()
        self._command_after_step()

    def _time_step(self) -> None:
        if not self.job.leads:
            return
        self.split_calls.end_step(self.position.step)
        if timed := self._step_timer.record_step():
            self._report_traffic()
            self.channel.send(timed)

    def _end_with_state(self, outcome: Outcome) -> Ended:
        rung, step = self.reporter.suspended_at, self.position.step
        checkpoint = self._kept.at_end(step, with_frozen=not rung)
        name = (
            self._checkpoints.save(checkpoint, None if rung else FINAL)
            if rung or checkpoint["state"]
            else None
        )
        reports = self._reports_for_fork(checkpoint)
        return Ended(outcome, step, name, self.tracked.digest(), rung=rung, reports=reports)

    def _keep_best(self) -> None:
        if self.job.folder:
            with self.split_calls.models_tracked(), self.methods.sync.as_evaluated():
                self._kept.keep_best(self.reporter.step)

    def _reports_for_fork(self, checkpoint: Snapshot) -> int | None:
        resume = checkpoint.get("last", checkpoint).get("resume")
        return int(resume["reporter"]["reports"]) if resume else None

    def _halt_at_rung(self) -> Halt | None:
        self.reporter.await_verdicts(lambda: bool(self.job.folder) and not self._obstacle())
        return Halt() if self.reporter.pruned or self.reporter.suspended_at else None

    def _next_command(self, last: bool) -> Command | None:
        if last:
            return Halt() if self.reporter.pruned else None
        if self._halt_at_rung() or self.reporter.generation or termination.is_to_save():
            return Halt()
        return self._command_after_step() or (Save() if self._checkpoints.due else None)

    def _command_after_step(self) -> Command | None:
        if waits := self.position.step in self.job.waits_at:
            self.channel.send(Waiting(self.position.step))
        return self._command(wait=self.split_calls.awaits_followers() or waits)

    def _command(self, *, wait: bool) -> Command | None:
        command = self.guard.take_held_back() or self.channel.command(wait=wait)
        while isinstance(command, Follow):
            self._report_traffic()
            self._step_timer = StepTimer(self.split_calls.follow(command, self.position.step))
            command = self.channel.command(wait=False)
        loop = self._kept.loop
        return self.guard.review(command, loop, self.position) if command and loop else command

    def _obstacle(self) -> str | None:
        assert self._snapshots is not None
        obstacle = self.guard.obstacle(self._snapshots, self.position)
        self._checkpoints.finding_took = self.guard.longest_search
        return obstacle

    def _forget_changes(self) -> None:
        assert self._snapshots is not None
        self._snapshots.forget()

    def _resume(self, snapshots: Snapshots) -> None:
        if not self.job.checkpoint:
            return
        snapshot = self._kept.resumed(self._checkpoints.load(self.job.checkpoint))
        if lost := snapshot["resume"].get("lost"):  # only an earlier release wrote such a checkpoint
            self._mark_inexact(f"it has resumed from a checkpoint that lacks `{'`, `'.join(lost)}`")
        self.position = (snapshots.restore if self.job.inherited_at is None else snapshots.inherit)(snapshot)

    def _mark_inexact(self, reason: str) -> None:
        if not self._is_inexact:
            self._is_inexact = True
            self.channel.send(Inexact(reason))

    def _carry_out(self, command: Command | None, began: float | None = None) -> None:
        if isinstance(command, Regroup):
            if self.job.leads:
                self._stalled_since = began or time.perf_counter()
            self._regroup(command)
        elif isinstance(command, Save):
            with self.methods.gathered():
                if checkpoint := self._checkpoint_to_save():
                    reports = self._reports_for_fork(checkpoint)
                    with self.guard.timed():
                        self._checkpoints.save_in_background(
                            checkpoint, lambda name: self.channel.send(Saved(name, reports))
                        )
        elif isinstance(command, Halt):
            self._take_all_parts()
            self._report_traffic()
            if self.reporter.pruned or self.reporter.suspended_at:
                self._stop(self._end_at_rung())
            generation = None
            if began:  # a generation that was reached during set-up ends only after the first step
                generation, self.reporter.generation = self.reporter.generation, None
            if generation is not None and self.job.leads and (obstacle := self._obstacle()):
                raise TrainingError(
                    f"`method: pbt` copies a trial's state, which cannot be saved because {obstacle}"
                )
            checkpoint = self._checkpoint_to_save()
            name = self._checkpoints.save(checkpoint) if checkpoint else None
            reports = self._reports_for_fork(checkpoint) if checkpoint else None
            self._stop(
                Ended(Outcome.PAUSED, self.position.step, name, generation=generation, reports=reports)
            )

    def _end_at_rung(self) -> Ended:
        """A suspended trial may be pruned without running again, so it also leaves a state and a digest."""
        is_suspended, may_change = bool(self.reporter.suspended_at), self.methods.sync.needs_parts_at_end
        self._kept.keep_last(self._snapshot_to_save(), may_change=may_change, is_required=is_suspended)
        self.methods.sync.finalize()
        return self._end_with_state(Outcome.PAUSED) if is_suspended else self.conclude()

    def _regroup(self, command: Regroup) -> None:
        if command.keep < self.group.size:
            self.methods.reshard(command.keep)
        self.group.synchronize()
        if self.group.rank >= command.keep:
            self._stop(Ended(Outcome.COMPLETED))
        assert self._rendezvous is not None
        assert self._snapshots is not None
        self._report_traffic()
        # The old group closes only once the new one is formed, so no peer is cut off in mid-message.
        old = self.group
        old.broken = True  # if this fails, leaving the loop must not wait for the others
        self._context.group = self._rendezvous.form_group(
            command.generation, old.rank, command.size, self.job
        )
        old.close()
        self._step_timer = StepTimer(command.size)
        if command.size > command.keep:
            with self.methods.without_local_parts() if self.job.leads else nullcontext():
                snapshot = self._snapshots.take(self.position) if self.job.leads else None
                joiners = command.size - command.keep
                self.group.all_to_all("joining", [None] * command.keep + [snapshot] * joiners)
            self.methods.reshard(command.size)

    def _checkpoint_to_save(self) -> Snapshot | None:
        snapshot = self._snapshot_to_save()
        return snapshot and self._kept.between_steps(snapshot)

    def _snapshot_to_save(self) -> Snapshot | None:
        """There is none if it would lack state. The trial then resumes from an earlier one."""
        assert self._snapshots is not None
        if not self.job.leads or not self.job.folder:
            return None
        if not self._obstacle():
            with self.guard.timed():
                return self._snapshots.take(self.position)
        self._checkpoints.postpone()
        return None

    def _take_all_parts(self) -> None:
        self.methods.reshard(1)
        self._has_all_parts = True

    def _finalize_strategies(self) -> None:
        if self.methods.needs_parts_at_end and not self._has_all_parts:
            if None in (final_parts := self.group.collect_final_states()):
                raise TrainingError(_LEFT_ALONE)
            self.methods.merge_final_parts(final_parts)
        self.methods.sync.finalize()

    def _report_traffic(self) -> None:
        traffic, self.group.traffic = self.group.traffic, TrafficStats()
        traffic = self.split_calls.take_traffic() or traffic
        if self.job.leads and traffic.sent:
            self.channel.send(Communicated(traffic.sent + traffic.sent_by_others, traffic.seconds))

    def _stop(self, ending: Ended) -> NoReturn:
        self.group.synchronize()  # this process is killed next, perhaps with transfers still queued
        self.ending = ending
        raise Interrupted

    def _check_workers_agree(self) -> None:
        if self.group.size == 1:
            return
        ours = self.tracked.checksums(exclude=self.methods.sync.diverged_parameters())
        for theirs in self.group.all_gather(f"the check after step {self.position.step - 1}", ours):
            if name := next((name for name in ours if ours[name] != theirs.get(name)), None):
                raise TrainingError(
                    f"by step {self.position.step} the workers' copies of {name} differ. Updates depend on "
                    "something that differs between workers, such as the clock, a file, a private random "
                    "generator without a seed, or a variable left over from the shard loop"
                )
