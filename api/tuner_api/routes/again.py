"""Routes that run trials again, or further: retry, rerun, replay and fork."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from tuner.artifacts import layout
from tuner.db.derived import forks, replays, reruns
from tuner.db.reading import queries
from tuner.db.tables import TrialRow
from tuner.db.writing import requests, retries
from tuner.errors import ConflictError
from tuner_api import secrets, views
from tuner_api.access import Authorised
from tuner_api.context import Context, Service
from tuner_api.routes import code as uploads

router = APIRouter()


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Retry(_Body):
    code: uploads.Digest = None


class Rerun(_Body):
    top: int = Field(default=3, ge=1, le=1000, description="The number of configurations.")
    repeats: int = Field(default=5, ge=1, le=1000, description="The number of trials of each.")


class Fork(_Body):
    params: dict[str, JsonValue] = Field(
        default={}, description="The new values. Nested names may be dotted."
    )


@router.post("/sweeps/{sweep_id}/retry")
def retry_sweep(service: Service, sweep_id: str, retry: Retry | None = None) -> views.Sweep:
    """Run the failed trials again, and those that the sweep stopped short of.

    With other code, they all run that, from the beginning.
    """
    code = uploads.checked_for_sweep(service, sweep_id, retry.code if retry else None)
    with service.database.writing() as session:
        return views.Sweep.of(session, retries.of_sweep(session, sweep_id, code))


@router.post("/trials/{trial_id}/retry")
def retry_trial(service: Service, trial_id: str, retry: Retry | None = None) -> views.Trial:
    """Run a failed trial again: from its last checkpoint, or with other code from the beginning."""
    with service.database.reading() as session:
        sweep_id = queries.trial(session, trial_id).sweep_id
    code = uploads.checked_for_sweep(service, sweep_id, retry.code if retry else None)
    with service.database.writing() as session:
        return views.Trial.model_validate(retries.of_trial(session, trial_id, code))


@router.post("/sweeps/{sweep_id}/rerun", status_code=201)
def rerun_sweep(
    service: Service, caller: Authorised, sweep_id: str, rerun: Rerun | None = None
) -> views.Sweep:
    """Return a new sweep of the best configurations, on fresh seeds and without early stopping."""
    rerun, values = rerun or Rerun(), secrets.of_sweep(service, sweep_id)
    with secrets.stored(service, values) as sealed, service.database.writing() as session:
        row = reruns.request(session, sweep_id, rerun.top, rerun.repeats, caller.name, sealed)
        return views.Sweep.of(session, row)


@router.post("/trials/{trial_id}/replay", status_code=201)
def replay_trial(service: Service, caller: Authorised, trial_id: str) -> views.Trial:
    """Run a finished trial again, and return the rerun. Its `replay` holds the result once it has ended."""
    with service.database.reading() as session:
        source = replays.fork_source(session, trial_id)
    with (
        _copied(service, source) as copy,
        secrets.stored(service, secrets.of_trial(service, trial_id)) as sealed,
        service.database.writing() as session,
    ):
        return views.Trial.model_validate(replays.request(session, trial_id, caller.name, sealed, copy))


@router.post("/trials/{trial_id}/fork", status_code=201)
def fork_trial(service: Service, caller: Authorised, trial_id: str, fork: Fork | None = None) -> views.Sweep:
    """Return a new sweep of one trial, which goes on from this trial's last state."""
    with service.database.reading() as session:
        params = forks.changed_params(session, trial_id, fork.params if fork else {})
        source = forks.source(session, trial_id)
    with (
        _copied(service, source) as copy,
        secrets.stored(service, secrets.of_trial(service, trial_id)) as sealed,
        service.database.writing() as session,
    ):
        assert copy is not None
        return views.Sweep.of(session, forks.request(session, copy, params, caller.name, sealed))


@contextmanager
def _copied(service: Context, source: forks.Source | None) -> Iterator[forks.Copy | None]:
    """The copy is made outside any transaction. It is removed again unless a trial has got it."""
    if source is None:
        yield None
        return
    trial_id = requests.new_id()
    try:
        name = service.storage.copy_checkpoint(source.trial_id, source.checkpoint, trial_id, source.step)
    except FileNotFoundError:
        message = "has just replaced its checkpoint, or the storage has lost it: try again"
        raise ConflictError(f"trial {source.trial_id} {message}") from None
    try:
        yield forks.Copy(source, trial_id, name)
    finally:
        with service.database.reading() as session:
            is_used = session.get(TrialRow, trial_id) is not None
        if not is_used:
            service.storage.backend.remove_folder(layout.trial_folder(trial_id))
