"""A trial's working directory: making its own, keeping the files that it leaves, and noting shared ones."""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from tuner.artifacts import layout, mirroring
from tuner.runtime import trainers
from tuner.runtime.channel import PipeChannel
from tuner.runtime.protocol import Ended, Launch, Outcome, Warned, Wrote
from tuner.runtime.startup import tuner_hooks

MAX_KEPT_FILES, MAX_KEPT_BYTES = 200, 2**30

_MAX_WATCHED_FILES = 3000
_MAX_NAME_BYTES = 1000
# Python and W&B write here in every trial, and never read another's files.
_HOUSEKEEPING = {"__pycache__", "wandb"}

Version = tuple[int, int]  # a file's size and modification time


class WorkingDirectory:
    def __init__(self, launch: Launch, channel: PipeChannel) -> None:
        assert launch.scratch is not None
        self._launch, self._channel, self._job = launch, channel, launch.job
        self._shared = launch.code.resolve()
        self._writes = launch.scratch / "writes"
        self._before: dict[str, Version] = {}
        self.path = self._own = self._shared
        if launch.has_own_folder:
            assert launch.job.folder is not None
            self._own = layout.own_working_directory(self._shared, launch.job.folder)
            self.path = self._own if self._job.leads else Path(f"{self._own}.{os.getpid()}")

    def prepare(self) -> None:
        """A trial that resumes finds its folder as it left it. A follower starts with a mirror of that."""
        if self._launch.has_own_folder:
            self._channel.write_to_storage(self._fill)
            os.environ.setdefault("WANDB_DIR", str(self._shared))  # its offline runs outlast the trial
        elif self._job.leads:
            self._before = self._versions()
        originals = (self._shared, self._own, self._launch.program.local_folder)
        os.environ[tuner_hooks.FOLDER_VARIABLE] = str(self.path)
        os.environ[tuner_hooks.ORIGINALS_VARIABLE] = "\n".join(map(str, filter(None, originals)))
        os.environ[tuner_hooks.WRITES_VARIABLE] = str(self._writes)
        os.environ[trainers.ID_VARIABLE] = self._job.folder.name if self._job.folder else ""

    def finish(self, ended: Ended) -> None:
        """The folder of a trial that may yet resume stays. A suspended one may be pruned without resuming."""
        if not self._job.leads:
            return
        self._report_writes()
        if self._launch.has_own_folder and ended.outcome in (Outcome.COMPLETED, Outcome.PRUNED):
            self._keep_new_files()
            self._remove_folders(with_own=True)
        elif self._launch.has_own_folder and ended.rung:
            self._keep_new_files(as_copies=True)
            self._remove_folders(with_own=False)

    def _fill(self) -> None:
        assert self._job.folder is not None
        if self._job.leads:
            self._remove_folders(with_own=not self._job.checkpoint)
            if not self._job.checkpoint:
                shutil.rmtree(self._job.folder / layout.FILES, ignore_errors=True)
            for name, version in new_files(self._shared, self._own):
                if _version(copy := self._job.folder / layout.FILES / name) == version:  # from a suspension
                    copy.unlink()
        self.path.mkdir(exist_ok=True)
        for source in dict.fromkeys([self._own, self._shared]):
            if source != self.path:
                mirroring.mirror(source, self.path, lambda path: path == self._shared / "wandb")

    def _remove_folders(self, *, with_own: bool) -> None:
        followers = [name for name in os.listdir(self._own.parent) if name.startswith(f"{self._own.name}.")]  # noqa: PTH208
        for name in followers + [self._own.name] * with_own:
            shutil.rmtree(self._own.parent / name, ignore_errors=True)

    def _versions(self) -> dict[str, Version]:
        return dict(islice(_files_in(self._shared), _MAX_WATCHED_FILES))

    def _report_writes(self) -> None:
        entries = os.fsdecode(self._writes.read_bytes()).split("\0")[:-1] if self._writes.exists() else []
        own, is_own_folder = [], self._launch.has_own_folder
        for kind, path in ((entry[0], Path(entry[1:])) for entry in entries[:_MAX_WATCHED_FILES]):
            name = os.path.relpath(path, self.path)
            if is_own_folder and path.resolve().is_relative_to(self.path):
                if kind == tuner_hooks.REPLACED and (self._shared / name).exists():
                    self._channel.send(Warned(_starts_from_a_file(name)))
            elif not _HOUSEKEEPING & {*name.split(os.sep)} and not name.endswith(".lock"):  # noqa: PTH206
                own.append(name)
        after = {} if is_own_folder else self._versions()
        is_whole = len(self._before) < _MAX_WATCHED_FILES  # else a file may be new only to the listing
        changed = [n for n, now in after.items() if self._before.get(n, None if is_whole else now) != now]
        if own or changed:
            self._channel.send(Wrote(tuple(own), tuple(n for n in changed if not n.endswith(".lock"))))

    def _keep_new_files(self, *, as_copies: bool = False) -> None:
        assert self._job.folder is not None
        files, size, left_out = 0, 0, []
        for name, version in new_files(self._shared, self.path):
            if (self._job.folder / layout.FILES / name.partition("/")[0]).is_file():  # it has saved that name
                continue
            is_named_well = name.isprintable() and "\\" not in name and len(name.encode()) < _MAX_NAME_BYTES
            if is_named_well and files < MAX_KEPT_FILES and size + version[0] <= MAX_KEPT_BYTES:
                keep = partial(self._channel.move_in, self.path / name, name, as_copy=as_copies)
                self._channel.write_to_storage(keep)
                files, size = files + 1, size + version[0]
            else:
                left_out.append(name)
        if left_out:
            limits = f"{MAX_KEPT_FILES} files and {MAX_KEPT_BYTES >> 30} GiB, with printable names"
            print(f"Not kept: {', '.join(map(ascii, left_out[:20]))}{', ...' * (len(left_out) > 20)}")
            self._channel.send(
                Warned(f"a trial left more files than are kept ({limits}). Its log names the others")
            )


def new_files(code: Path, mirror: Path) -> Iterator[tuple[str, Version]]:
    """Yield the files that a trial has written in its mirror of the code."""
    for name, version in _files_in(mirror):
        if not (mirror / name).is_symlink() and version != _version(code / name):
            yield name, version


def _starts_from_a_file(name: str) -> str:
    return (
        f"a trial read the project's own `{name}` and then replaced it. If the code resumes from that file, "
        "every trial starts from an earlier run's weights: move it out of the project"
    )


def _files_in(top: Path) -> Iterator[tuple[str, Version]]:
    """Yield each file's relative path and version, the shallowest first. No link to a folder is followed."""
    folders = deque([""])
    while folders:
        prefix = folders.popleft()
        with suppress(OSError):  # another trial has removed it
            for entry in sorted(os.scandir(top / prefix), key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    folders += [] if entry.name in _HOUSEKEEPING else [f"{prefix}{entry.name}/"]
                elif entry.is_file() and (version := _version(entry)):
                    yield prefix + entry.name, version


def _version(file: "Path | os.DirEntry[str]") -> Version | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns
    return None
