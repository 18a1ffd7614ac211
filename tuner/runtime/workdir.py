"""Gives a trial's process its working directory, and keeps what it has left there once it is gone."""

import os
import shutil
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.artifacts import layout
from tuner.artifacts.backends import Folder
from tuner.runtime import trainers
from tuner.runtime.launch import Launch
from tuner.runtime.masking import Masker
from tuner.runtime.protocol import Kept
from tuner.workspace import changes, keeping, unpacking, view
from tuner.workspace.folders import Folders, Record, entries, remove, temporary_folder


def folders_of(launch: Launch) -> Folders:
    assert launch.job.folder is not None
    local = launch.origin and launch.origin.local_folder
    project = local.resolve() if local else None
    code, trial = launch.code.resolve(), launch.job.folder.resolve()
    # Nothing is mounted over /, which is the folder of a program that a container starts.
    return Folders(code, project if project and project.parents else None, trial, launch.has_own_folder)


def prepare(launch: Launch, folders: Folders) -> None:
    """A trial that resumes finds its folder as it left it. This may be repeated."""
    job = launch.job
    if job.leads and launch.has_run:
        if not launch.resumes:
            keeping.discard(folders)
            layout.drop_files(Folder(folders.trial), Path(), keep=())
        elif folders.has_own:
            changes.settle(folders)
        remove(*folders.of_followers())
        replace(Record.read(folders.trial), is_kept=False).write(folders.trial)
    if job.leads:
        folders.outputs.mkdir(parents=True, exist_ok=True)


def enter(launch: Launch, folders: Folders, parent: socket.socket) -> Path:
    """Returns the working directory."""
    assert launch.scratch is not None
    job = launch.job
    follower = None if job.leads else job.process
    request = view.Request(folders, _real_folders(launch, folders), follower, syncs=job.is_resumable)
    shown = trainers.view = view.enter(request, parent)
    outputs = folders.outputs if job.leads else launch.scratch / "outputs"
    if launch.is_elastic and launch.has_own_folder:  # a Trainer's files are restored with its checkpoint
        outputs = shown.path
    outputs.mkdir(exist_ok=True)
    os.environ[trainers.OUTPUT_VARIABLE] = str(outputs)
    os.environ[trainers.FOLDER_VARIABLE] = str(shown.path)
    os.environ[trainers.SHARED_VARIABLE] = "\n".join(launch.share if launch.has_own_folder else ["."])
    os.environ[trainers.ID_VARIABLE] = folders.trial.name
    return shown.path


def keep(launch: Launch, saved: Collection[str]) -> Kept:
    """For a leader whose processes are all gone. `saved` are the names that it has given to `trial.save`."""
    folders, masker = folders_of(launch), Masker(launch.secrets.values())
    try:
        if launch.job.storage:
            Folder(launch.job.storage).check_mounted()
        found = changes.settle(folders) if folders.has_own else changes.Changes()
        if launch.has_run:
            layout.drop_files(Folder(folders.trial), Path(), keep=saved)
        left = keeping.find(folders, found.files, saved, masker.text)
    except OSError as error:
        return Kept(problem=_where_they_are(folders, "its files", error), has_folder=True)
    kept, failed = Kept(has_folder=True), []
    for file in left:
        try:
            masker.file(path := keeping.put(file, folders))
            kept.files[file.name] = path.stat().st_size
            if file.is_output and launch.command:  # a replay compares these
                kept.checksums[file.name] = keeping.checksum(path)
        except (OSError, RecursionError) as error:  # the second for folders nested a thousand deep
            failed.append((file.name, error))
    if failed:
        what = f"`{failed[0][0][-100:]}`" + f" and {len(failed) - 1:,} more" * (len(failed) > 1)
        return replace(kept, problem=masker.text(_where_they_are(folders, what, failed[0][1])))
    if not (left or found.files or found.folders or found.deleted or entries(folders.outputs)):
        keeping.discard(folders)
        return Kept()
    keeping.sync(folders, kept.files)
    with suppress(OSError):  # the folder then stays
        replace(Record.read(folders.trial), is_kept=True).write(folders.trial)
    return kept


def remove_followers_folder(launch: Launch, process: int) -> None:
    own = folders_of(launch).of_follower(process)
    remove(own, temporary_folder(own))


def _where_they_are(folders: Folders, what: str, error: Exception) -> str:
    places = [folders.own] * folders.has_own + [folders.outputs]
    cause = getattr(error, "strerror", None) or error
    return f"{what} could not be stored ({cause}). Look in {' and '.join(map(str, places))}"


def _real_folders(launch: Launch, folders: Folders) -> dict[str, Path]:
    """Those of `share`, and the service's own, if they lie in the project."""
    if launch.shared_root and not folders.local:
        for name in (name for name in launch.share if (folders.code / name).is_dir()):
            if not (launch.shared_root / name).exists():
                shutil.copytree(folders.code / name, launch.shared_root / name, dirs_exist_ok=True)
        view.shared_folders(launch.share, folders.code)  # a view shows only the names that a layer has
    real = view.shared_folders(launch.share, folders.local or launch.shared_root or folders.code)
    if not (project := folders.local):
        return real
    storage = launch.job.storage or folders.trial
    home = storage.parent if storage.name == "storage" else None
    ours = [home, storage, unpacking.outermost(folders.code), launch.scratch, launch.cache]
    of_libraries = [Path(sys.prefix), Path.home() / ".cache"]
    for path in (each.resolve() for each in [*ours, *of_libraries] if each):
        if project in path.parents and path.is_dir():
            inner = path.relative_to(project)
            if not any(map(inner.is_relative_to, real)):
                real[str(inner)] = path
    return real
