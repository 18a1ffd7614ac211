"""Keeps the files of a trial whose worker was lost, and removes the folder of a trial that has ended."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.artifacts import layout, secrets
from tuner.artifacts.backends import Backend, Folder
from tuner.db.reading import queries
from tuner.db.tables import TrialRow
from tuner.db.writing import files
from tuner.runtime import workdir
from tuner.runtime.launch import Job, Launch
from tuner.spec.sweep import SweepSpec
from tuner.states import UNFINISHED, State
from tuner.workspace import keeping, unpacking
from tuner.workspace.folders import Record


class TrialFolders:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def keep(self, session: Session, trial: TrialRow, spec: SweepSpec) -> None:
        """In place of its worker. With a bucket, the files went with that worker."""
        if not self._exists(trial, spec):
            return
        launch, sealed = self._launch(trial, spec), queries.sweep(session, trial.sweep_id).secrets
        with suppress(OSError):  # the storage is away, and this is tried again when the sweep ends
            values = secrets.unseal(self._backend, sealed) if sealed else {}
            kept = workdir.keep(replace(launch, secrets=values, has_run=True), files.saved(trial, spec))
            files.note_kept(session, trial, spec, kept)

    def left_behind(self, session: Session, sweep_id: str, spec: SweepSpec) -> list[TrialRow]:
        """The ended trials that may have a folder, such as those that were cancelled while paused."""
        is_its = (TrialRow.sweep_id == sweep_id) & TrialRow.state.not_in([*UNFINISHED, State.COMPLETED])
        trials = session.scalars(select(TrialRow).where(is_its)).all()
        if not isinstance(self._backend, Folder):
            return [trial for trial in trials if trial.state is State.CANCELLED and trial.started_at]
        found = [trial for trial in trials if self._exists(trial, spec)]
        for trial in found:
            if not Record.read(self._backend.root / layout.trial_folder(trial.id)).is_kept:
                self.keep(session, trial, spec)
        return found

    def discard(self, trial: TrialRow, spec: SweepSpec, names: Iterable[str]) -> list[str]:
        """Call this after the commit. Returns those of its files' `names` that another trial has too."""
        if not trial.state.ended or (trial.state is State.FAILED and (trial.checkpoint or spec.resumable)):
            return []  # a retry goes on in the folder
        if not isinstance(self._backend, Folder):
            self._backend.remove_folder(layout.trial_folder(trial.id) / layout.WORKING)
            return []
        if not Record.read((folders := workdir.folders_of(self._launch(trial, spec))).trial).is_kept:
            return []
        keeping.discard(folders, with_followers=bool(trial.losses))
        return [name for name in names if keeping.store_once(name, folders)]

    def _exists(self, trial: TrialRow, spec: SweepSpec) -> bool:
        if not isinstance(self._backend, Folder):
            return False
        folders = workdir.folders_of(self._launch(trial, spec))
        return folders.outputs.exists() or (folders.has_own and folders.own.exists())

    def _launch(self, trial: TrialRow, spec: SweepSpec) -> Launch:
        assert isinstance(self._backend, Folder)
        root: Path = self._backend.root
        job = Job(trial.number, trial.seed, {}, 1, folder=root / layout.trial_folder(trial.id), storage=root)
        launch = spec.launch(job, root / layout.working_directory(trial.sweep_id, trial.code, spec.code))
        return replace(launch, code=unpacking.code_folder(launch.code, launch.origin, launch.has_own_folder))
