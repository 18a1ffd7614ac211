"""Records which SLURM job uses a TUNER_HOME, since file locks may not reach from one node to another."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tuner import slurm
from tuner.errors import ServiceError

FILE = "slurm-job.json"


class _Holder(NamedTuple):
    job: str
    restarts: int
    host: str


_ended: set[_Holder] = set()  # so that SLURM is asked only once


@contextmanager
def held(home: Path) -> Iterator[None]:
    """For the service that has the home's lock on this host."""
    check_is_not_elsewhere(home)
    if _read(home):
        (home / FILE).unlink(missing_ok=True)
    if not (own := _own()):
        yield
        return
    try:
        with open(home / FILE, "x", opener=partial(os.open, mode=0o600)) as file:
            json.dump(own, file)
    except FileExistsError:
        raise ServiceError(
            f"another job has just begun to use {home}. If none has, delete {home / FILE}"
        ) from None
    try:
        yield
    finally:
        if _read(home) == own:
            (home / FILE).unlink()


def check_is_not_elsewhere(home: Path) -> None:
    """A job's service listens only on its node, and no other may open its database meanwhile."""
    holder, own = _read(home), _own()
    if not holder or holder.host == socket.gethostname() or holder in _ended:
        return
    was_requeued = own and own.job == holder.job and own.restarts > holder.restarts
    if was_requeued or not slurm.is_running(holder.job):
        _ended.add(holder)
        return
    raise ServiceError(_in_use(home, holder))


def check_may_join(home: Path) -> None:
    """For a run that has found a service on the home. A job must not use the CPUs of another."""
    if (own := _own()) and (holder := _read(home)) != own:
        raise ServiceError(_in_use(home, holder))


def _in_use(home: Path, holder: _Holder | None) -> str:
    user = f"SLURM job {holder.job} on {holder.host}" if holder else "a service outside this job"
    if _own() or not holder:
        return f"{user} is using {home}: wait for its end, or give this job another TUNER_HOME"
    there = f"srun --jobid {holder.job} --overlap -N 1 -n 1 -w {holder.host}"
    return f"{user} is using {home}: until it ends, put `{there}` before the command"


def _own() -> _Holder | None:
    job = slurm.Job.current()
    return _Holder(job.id, job.restarts, socket.gethostname()) if job else None


def _read(home: Path) -> _Holder | None:
    with suppress(FileNotFoundError, ValueError, TypeError):  # the last two while it is being written
        return _Holder(*json.loads((home / FILE).read_text()))
    return None
