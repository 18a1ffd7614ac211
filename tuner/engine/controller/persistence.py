"""All that the coordinator keeps: each change as one transaction, and the files that follow from it.

A file is removed only after the commit that stops naming it. While the database is away, these calls
block, and with them the whole engine: nothing is decided that could not be recorded.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from tuner.artifacts import layout
from tuner.artifacts.layout import Storage
from tuner.db import lineage, queries, retention, writes
from tuner.db.database import Database
from tuner.db.fencing import Fence
from tuner.db.polling import Poller
from tuner.db.tables import TrialRow
from tuner.engine.controller import loading, recording
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.sweep_state import ActiveSweep
from tuner.engine.messages import EngineConfig, Entry, Generation, Inheritance
from tuner.resources import Resources
from tuner.runtime.protocol import NUMERICS, Ended, Launch, Saved
from tuner.spec import sampling

log = logging.getLogger(__name__)


class Books:
    def __init__(self, config: EngineConfig, when_displaced: Callable[[], None]) -> None:
        self.storage = Storage(config.settings.storage_root)
        database = Database(config.settings.database)
        self.tenure = Fence(database, config.tenure, when_displaced)
        self._revisions = Poller(database, self.tenure, queries.REVISIONS)
        self._nccl = config.settings.nccl

    def heartbeat(self, nodes: Iterable[Resources], ready: bool, sweeps: Iterable[ActiveSweep]) -> None:
        def work(session: Session) -> None:
            self.tenure.announce(session, nodes, ready=ready)
            for sweep in sweeps:
                if sweep.leases:
                    queries.sweep(session, sweep.id).seconds = sweep.seconds

        self.tenure.write(work)

    def refresh(self, sweeps: dict[str, ActiveSweep]) -> bool:
        """Add the sweeps that are new, and settle those that have changed. Returns whether any has."""
        revisions: dict[str, int] = dict(self._revisions.rows())
        for sweep_id in revisions:
            if sweep_id not in sweeps and (sweep := self._load(sweep_id)):
                sweeps[sweep_id] = sweep
        stale = [s for s in sweeps.values() if not s.ended and s.revision != revisions.get(s.id, math.nan)]
        for sweep in stale:
            sweep.revision = self.tenure.write(sweep.settle)
            sweep.news.set()
        return bool(stale)

    def fail(self, sweep_id: str, error: str) -> None:
        self.tenure.write(lambda session: writes.fail_sweep(session, sweep_id, error))

    def note_allocation(self, slots: Mapping[str, int], reasons: Mapping[str, str | None]) -> None:
        def work(session: Session) -> None:
            for trial_id, count in slots.items():
                queries.trial(session, trial_id).slots = count
            for sweep_id, reason in reasons.items():
                queries.sweep(session, sweep_id).reason = reason

        if slots or reasons:
            self.tenure.write(work)

    def start(
        self, sweep: ActiveSweep, lease: Lease, new: tuple[int, dict[str, Any]] | None = None
    ) -> Launch:
        """`new` holds the number and parameters of a trial that the lease has yet to be given."""

        def work(session: Session) -> tuple[TrialRow, dict[int, bool]]:
            if new:
                seed = sampling.trial_seed(sweep.spec, new[0])
                trial = writes.add_trial(session, sweep.id, new[0], seed, new[1], NUMERICS)
            else:
                trial = queries.trial(session, lease.trial_id or "")
            writes.start_trial(session, trial, len(lease.terms.seats), lease.terms.reason)
            trial.slots = lease.slots
            verdicts = () if new else queries.trial_verdicts(session, trial.id)
            return trial, {each.rung: each.pruned for each in verdicts}

        trial, lease.verdicts = self.tenure.write(work)
        lease.trial_id, lease.seconds = trial.id, trial.seconds
        lease.pace.step, lease.pace.score = trial.step, trial.score
        return loading.launch(sweep.spec, trial, self._nccl)

    def judge(self, lease: Lease, rung: int, value: float, pruned: bool) -> None:
        self.tenure.write(
            lambda session: writes.add_verdict(session, lease.trial_id or "", rung, value, pruned)
        )
        lease.verdicts[rung] = pruned

    def note_step(self, lease: Lease, step: int) -> None:
        self.tenure.write(lambda session: writes.set_step(session, lease.trial_id or "", step))
        lease.pace.step = step

    async def record(self, sweep: ActiveSweep, lease: Lease, entries: Sequence[Entry]) -> None:
        def work(session: Session) -> tuple[TrialRow, str | None]:
            trial = queries.trial(session, lease.trial_id or "")
            previous = trial.checkpoint
            recording.record(session, trial, sweep.spec, lease, entries)
            trial.slots = lease.slots
            return trial, previous

        trial, previous = self.tenure.write(work)
        lease.pace.step, lease.pace.score = trial.step, trial.score
        # Only files that this message replaces: the leader may be writing the next one.
        for name in [previous, *(entry.checkpoint for entry in entries if isinstance(entry, Saved))]:
            if name and name != trial.checkpoint:
                await _tidy(self.storage.backend.remove, layout.trial_folder(trial.id) / name)

    async def end(self, sweep: ActiveSweep, lease: Lease, ended: Ended) -> TrialRow:
        def work(session: Session) -> tuple[TrialRow, list[str]]:
            trial = queries.trial(session, lease.trial_id or "")
            recording.record(session, trial, sweep.spec, lease, lease.last_entries)
            recording.record_end(session, trial, sweep.spec, lease, *sweep.final(lease, ended))
            adds_one = trial.state.ended and trial.checkpoint
            return trial, retention.expire(session, sweep.id, sweep.spec.keep_checkpoints) if adds_one else []

        trial, expired = self.tenure.write(work)
        for trial_id, keep in (dict.fromkeys(expired) | {trial.id: trial.checkpoint}).items():
            await _tidy(self.storage.drop_checkpoints, trial_id, keep)
        return trial

    async def expire(self, sweep: ActiveSweep) -> None:
        """For a sweep that has ended: its paused trials were cancelled without passing through `end`."""
        keep = sweep.spec.keep_checkpoints
        for trial_id in self.tenure.write(lambda session: retention.expire(session, sweep.id, keep)):
            await _tidy(self.storage.drop_checkpoints, trial_id, None)

    async def end_generation(
        self, sweep: ActiveSweep, generation: Generation, chosen: list[Inheritance]
    ) -> None:
        def members(session: Session) -> dict[int, TrialRow]:
            numbers = [member.number for member in generation.members]
            return {trial.number: trial for trial in queries.numbered_trials(session, sweep.id, numbers)}

        before, copies = self.tenure.read(members), {}
        for each in chosen:
            copy = before[each.donor].id, before[each.donor].checkpoint or "", before[each.heir].id
            copies[each.heir] = await asyncio.to_thread(self.storage.copy_checkpoint, *copy)

        def work(session: Session) -> dict[int, TrialRow]:
            trials = members(session)
            for each in chosen:
                if not (heir := trials[each.heir]).state.ended:
                    lineage.inherit(
                        session, sweep.spec, heir, trials[each.donor], each.params, copies[each.heir]
                    )
            for trial in trials.values():
                trial.generation = None
            return trials

        after = self.tenure.write(work)
        for number, copy_name in copies.items():
            unnamed = before[number].checkpoint if after[number].checkpoint == copy_name else copy_name
            await _tidy(self.storage.backend.remove, layout.trial_folder(after[number].id) / (unnamed or ""))

    def _load(self, sweep_id: str) -> ActiveSweep | None:
        try:
            return self.tenure.read(lambda session: ActiveSweep(queries.sweep(session, sweep_id)))
        except ValidationError as error:
            self.fail(sweep_id, f"its stored file cannot be read: {error}")
            return None


async def _tidy(remove: Callable[..., None], *arguments: Any) -> None:
    try:
        await asyncio.to_thread(remove, *arguments)
    except OSError as error:
        log.warning("An old checkpoint could not be removed: %s", error)
