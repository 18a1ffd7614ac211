"""A trial's list of files: those that it gave to `trial.save`, and those that it has left in its folders."""

from sqlalchemy.orm import Session

from tuner.db.tables import TrialRow
from tuner.db.writing import writes
from tuner.runtime.protocol import Kept, Stored
from tuner.spec.sweep import SweepSpec
from tuner.states import State


def saved(trial: TrialRow, spec: SweepSpec) -> list[str]:
    """A function's other files have None for a checksum. Before format 0003 there were none of those."""
    checksums = trial.file_checksums or {}
    return [] if spec.script_command else [name for name in trial.files if checksums.get(name, 0) is not None]


def note_stored(trial: TrialRow, stored: Stored) -> None:
    trial.files = trial.files | {stored.name: stored.size}
    trial.file_checksums = (trial.file_checksums or {}) | {stored.name: stored.checksum}


def note_kept(session: Session, trial: TrialRow, spec: SweepSpec, kept: Kept) -> None:
    """Call this once the trial has its new state. One that is queued keeps its files when it next stops."""
    names, checksums = saved(trial, spec), trial.file_checksums or {}
    trial.files = {name: trial.files[name] for name in names} | kept.files
    trial.file_checksums = {name: checksums[name] for name in names if name in checksums} | {
        name: kept.checksums.get(name) for name in kept.files
    }
    if kept.problem and trial.state is not State.QUEUED:
        writes.add_event(session, trial, "files_left", kept.problem)
        writes.add_warning(session, trial.sweep_id, f"trial {trial.number}: {kept.problem}")
