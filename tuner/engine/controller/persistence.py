"""The coordinator's transactions, and the removal of files that follows from them.

A file is removed only after the commit that stops naming it. While the database is away these calls block,
and with them the whole coordinator, so nothing is decided that could not be recorded.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy.orm import Session

from tuner.artifacts import layout, outages
from tuner.artifacts.backends import Folder
from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.db.fencing import Fence
from tuner.db.polling import Poller
from tuner.db.reading import queries, retention
from tuner.db.tables import EngineRow, TrialRow
from tuner.db.writing import exactness, files, lineage, objectives, requests, writes
from tuner.engine.controller import judging, loading, recording
from tuner.engine.controller.lease import Lease, Start
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.controller.trial_folders import TrialFolders
from tuner.engine.messages import EngineConfig, Generation, Inheritance
from tuner.resources import Resources
from tuner.runtime.launch import NUMERICS
from tuner.runtime.protocol import Implied, Kept, Outcome, Progress, Saved
from tuner.spec import sampling
from tuner.spec.sweep import SweepSpec
from tuner.workspace import unpacking

log = logging.getLogger(__name__)

Removal = Callable[[], object]

_EQUAL_FILES = (
    "several trials made the same `{}`, which is stored once. If they download it, list its folder under "
    "`share`, and they will do so only once"
)


@dataclass
class Change:
    """What one commit does for one lease."""

    sweep: SweepState
    lease: Lease
    new_number: int | None = None  # of the trial to create for it
    suspends: bool = False  # in place
    trial: TrialRow | None = None
    start: Start | None = None
    removals: list[Removal] = field(default_factory=list)


class Persistence:
    def __init__(self, config: EngineConfig, when_replaced: Callable[[], None]) -> None:
        self.storage = Storage(config.settings.storage_root)
        database = self.database = Database(config.settings.database)
        self.fence = Fence(database, config.fencing_token, when_replaced)
        self._revisions = Poller(database, self.fence, queries.REVISIONS)
        self._nccl = config.settings.nccl
        self._folders = TrialFolders(self.storage.backend)

    def requeue_abandoned(self) -> None:
        def work(session: Session) -> None:
            for trial in writes.requeue_abandoned(session):
                with suppress(ValidationError):  # its sweep fails when it is loaded
                    spec = SweepSpec.model_validate(queries.sweep(session, trial.sweep_id).spec)
                    self._folders.keep(session, trial, spec)

        self.fence.write(work)

    def heartbeat(self, nodes: Iterable[Resources], ready: bool, sweeps: Iterable[SweepState]) -> None:
        def work(session: Session) -> None:
            self.fence.announce(session, nodes, ready=ready)
            for sweep in sweeps:
                if sweep.leases:
                    queries.sweep(session, sweep.id).seconds = sweep.seconds

        self.fence.write(work)

    def refresh(self, sweeps: dict[str, SweepState]) -> bool:
        """Add the sweeps that are new, and refresh those that have changed. Returns whether any were."""
        revisions: dict[str, int] = dict(self._revisions.rows())
        for sweep_id in revisions:
            if sweep_id not in sweeps and (sweep := self._load(sweep_id)):
                sweeps[sweep_id] = sweep
        stale = [s for s in sweeps.values() if not s.ended and s.revision != revisions.get(s.id, math.nan)]
        for sweep in stale:
            sweep.revision = self.fence.write(sweep.refresh)
        return bool(stale)

    def fail(self, sweep_id: str, error: str) -> None:
        self.fence.write(lambda session: writes.fail_sweep(session, sweep_id, error))

    def warn(self, sweep_ids: Sequence[str], text: str) -> None:
        for sweep_id in sweep_ids:
            self.fence.write(partial(writes.add_warning, sweep_id=sweep_id, text=text))

    def save(self, sweeps: Sequence[SweepState], cluster_slots: int) -> list[Change]:
        """In one commit, write all leases' records and ends, and start the trials that can start."""
        changes = [change for sweep in sweeps for change in _changes(sweep)]
        explained = [sweep for sweep in sweeps if not sweep.ended and sweep.reason != sweep.saved_reason]
        judged = [sweep.rungs for sweep in sweeps if sweep.rungs and sweep.rungs.unsaved]

        def work(session: Session) -> None:
            for rungs in judged:
                judging.save(session, rungs)
            for change in changes:
                if change.lease.started:
                    self._record(session, change)
                elif not change.lease.ending:
                    self._start(session, change, cluster_slots)
            for sweep in explained:
                queries.sweep(session, sweep.id).reason = sweep.reason

        if changes or explained or judged:
            self.fence.write(work)
        for rungs in judged:
            rungs.unsaved.clear()
        for sweep in explained:
            sweep.saved_reason = sweep.reason
        for change in changes:
            lease = change.lease
            lease.records, lease.saved_slots, lease.end_is_saved = [], lease.slots, lease.finished
            lease.score = change.trial.score if change.trial else lease.score
            if change.new_number is not None:
                del change.sweep.suggestions[change.new_number]
                change.sweep.created += 1
                change.sweep.unfinished.add(change.new_number)
            if change.trial and change.trial.state.ended:
                change.sweep.note_ended(change.trial.number, change.trial.state)
        return changes

    def prune_suspended(self, sweep: SweepState) -> list[Removal]:
        """Call this after `save`, which stores the verdicts."""

        def work(session: Session) -> list[Removal]:
            trials = [queries.trial(session, trial_id) for trial_id in pruned]
            for trial in trials:
                writes.prune_suspended(session, trial, judging.why_pruned(session, trial, sweep.spec))
            return [
                *self.expire(session, sweep),
                *(partial(self._folders.discard, t, sweep.spec, t.files) for t in trials),
            ]

        removals = self.fence.write(work) if (pruned := sweep.to_prune) else []
        for trial_id in pruned:
            sweep.note_pruned(trial_id)
        return removals

    async def end_generation(
        self, sweep: SweepState, generation: Generation, chosen: list[Inheritance]
    ) -> None:
        def members(session: Session) -> dict[int, TrialRow]:
            return {t.number: t for t in queries.numbered_trials(session, sweep.id, generation.trials)}

        def announce(reason: str | None) -> None:
            sweep.problem = reason and f"its next generation waits because {reason}"

        before, copies = self.fence.read(members), {}
        for each in chosen:
            donor, heir = before[each.donor], before[each.heir]
            copy = partial(self.storage.copy_checkpoint, donor.id, donor.checkpoint or "", heir.id)
            diagnose = self.storage.backend.diagnose
            copies[each.heir] = await asyncio.to_thread(outages.wait_out, copy, diagnose, announce)

        def work(session: Session) -> dict[int, TrialRow]:
            trials = members(session)
            for each in chosen:
                if not (heir := trials[each.heir]).state.ended:
                    donor = trials[each.donor]
                    lineage.inherit(session, sweep.spec, heir, donor, each.params, copies[each.heir])
            for trial in trials.values():
                trial.generation = None
            return trials

        after = self.fence.write(work)
        for number, name in copies.items():
            unused = before[number].checkpoint if after[number].checkpoint == name else name
            await remove_files([self._removal(after[number], unused or "")])

    def _start(self, session: Session, change: Change, cluster_slots: int) -> None:
        sweep, lease, number = change.sweep, change.lease, change.new_number
        if number is None:
            trial = queries.trial(session, lease.trial_id or "")
            lease.restarted = True
        else:
            seed, feasible = sampling.trial_seed(sweep.spec, number), None if sweep.spec.bounds else True
            columns = {"repeat": number % sweep.spec.repeats, "code": sweep.code, "feasible": feasible}
            params, proposal = sweep.suggestions[number]
            trial = writes.add_trial(session, sweep.id, number, seed, params, NUMERICS, **columns)
            trial.proposal = proposal.to_json()
            exactness.note_created(session, trial, sweep.spec)
        trial.slots, trial.gpu_model = lease.slots, trial.gpu_model or lease.gpu_model
        writes.start_trial(session, trial, len(lease.workers), lease.reason, cluster_slots)
        start = loading.start(session, sweep.spec, trial, self._nccl, is_new=number is not None)
        if number is None:
            resumes, saved = writes.resumes(session, trial), files.saved(trial, sweep.spec)
            start = replace(
                start, launch=replace(start.launch, has_run=True, resumes=resumes, saved_files=saved)
            )
        change.start = start

    def _record(self, session: Session, change: Change) -> None:
        sweep, lease = change.sweep, change.lease
        only_steps = all(isinstance(record, Progress) for record in lease.records)
        if only_steps and not (lease.finished or change.suspends) and lease.slots == lease.saved_slots:
            writes.set_step(session, lease.trial_id or "", lease.pace.step)
            return
        trial = change.trial = queries.trial(session, lease.trial_id or "")
        named = [trial.checkpoint, *(each.checkpoint for each in lease.records if isinstance(each, Saved))]
        trial.slots = lease.slots
        for implied in (each for each in lease.records if isinstance(each, Implied)):
            sweep.spec = objectives.add_keys(session, sweep.id, implied.keys) or sweep.spec
        recording.record(session, trial, sweep.spec, lease.records, lease.seconds)
        if change.suspends:
            recording.record_suspension(session, trial, sweep.spec, lease)
        if not lease.finished:  # only files that SQL has named may go: the leader may be writing the next one
            change.removals = [self._removal(trial, n) for n in named if n and n != trial.checkpoint]
            return
        ended, may_retry = sweep.ending_to_record(lease)
        recording.record_end(session, trial, sweep.spec, lease, ended, may_retry)
        change.removals = self.expire(session, sweep) if trial.state.ended and trial.checkpoint else []
        if ended.checkpoint or any(named) or ended.outcome is not Outcome.COMPLETED:
            change.removals.append(partial(self.storage.drop_checkpoints, trial.id, trial.checkpoint))
        if lease.kept is None:
            self._folders.keep(session, trial, sweep.spec)
        elif lease.kept != Kept() or lease.restarted:
            files.note_kept(session, trial, sweep.spec, lease.kept)

    async def discard_folder(self, change: Change) -> None:
        """For a lease whose end is committed."""
        trial, kept, sweep = change.trial, change.lease.kept, change.sweep
        if not trial or not trial.state.ended or (kept and not kept.has_folder):
            return
        with suppress(OSError):  # `tuner delete` removes it
            names = kept.files if kept else ()
            if equal := await asyncio.to_thread(self._folders.discard, trial, sweep.spec, names):
                self.fence.write(
                    lambda session: writes.add_warning(session, sweep.id, _EQUAL_FILES.format(equal[0]))
                )

    def end_sweep(self, sweep: SweepState) -> list[Removal]:
        """For the trials that ended with no lease, as when they were cancelled while paused."""

        def work(session: Session) -> list[Removal]:
            trials = self._folders.left_behind(session, sweep.id, sweep.spec)
            return [
                *self.expire(session, sweep),
                *(partial(self._folders.discard, t, sweep.spec, ()) for t in trials),
            ]

        return self.fence.write(work)

    def working_directories(self, sweep: SweepState) -> set[Path]:
        codes = self.fence.read(lambda session: queries.codes(session, sweep.id))
        return layout.working_directories(sweep.id, codes, sweep.spec.code)

    def remove_local_files(self, working: Path) -> None:
        """For an ended sweep, so that a backup of the storage follows no link to the submitter's files."""
        if isinstance(backend := self.storage.backend, Folder):
            unpacking.remove_local_files(backend.root / working)

    def expire(self, session: Session, sweep: SweepState) -> list[Removal]:
        expired = retention.expire(session, sweep.id, sweep.spec)
        return [partial(self.storage.drop_checkpoints, trial_id, None) for trial_id in expired]

    def _removal(self, trial: TrialRow, name: str) -> Removal:
        return partial(self.storage.backend.remove, layout.trial_folder(trial.id) / name)

    def _load(self, sweep_id: str) -> SweepState | None:
        def with_gpus(session: Session) -> SweepState:
            nodes = session.get_one(EngineRow, 1).capacities
            requests.give_default_gpus(queries.sweep(session, sweep_id), nodes)
            return loading.sweep(session, sweep_id)

        try:
            sweep = self.fence.read(lambda session: loading.sweep(session, sweep_id))
            return sweep if sweep.spec.workers.states_gpus else self.fence.write(with_gpus)
        except ValidationError as error:
            self.fail(sweep_id, f"its stored file cannot be read: {error}")
            return None


def _changes(sweep: SweepState) -> Iterable[Change]:
    number = sweep.created
    for lease in sweep.all_leases:
        if lease.end_is_saved:
            continue
        if lease.started or lease.ending:
            if lease.records or lease.finished or lease.has_just_stopped or lease.slots != lease.saved_slots:
                yield Change(sweep, lease, suspends=lease.has_just_stopped)
        elif lease.trial_id:
            yield Change(sweep, lease)
        elif number in sweep.suggestions:
            yield Change(sweep, lease, number)
            number += 1


async def remove_files(removals: Iterable[Removal]) -> None:
    for removal in removals:
        try:
            await asyncio.to_thread(removal)
        except OSError as error:
            log.warning("A file that is no longer needed could not be removed: %s", error)
