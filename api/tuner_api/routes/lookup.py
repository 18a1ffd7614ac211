"""Finding a sweep or a trial from what a person would type."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from tuner.db import lookup
from tuner.states import State
from tuner_api import views
from tuner_api.context import Service

router = APIRouter()


class Match(views.View):
    kind: Literal["sweep", "trial"]
    id: str
    name: str
    state: State
    fits: bool


@router.get("/lookup")
def look_up(service: Service, text: Annotated[str, Query(max_length=300)] = "") -> views.Listing[Match]:
    """What has this id or name, or else an id that begins so. `SWEEP/3` is that sweep's trial 3.

    For completion, sweeps whose name only begins so follow, with `fits` false.
    """
    with service.database.reading() as session:
        return views.Listing(items=list(map(Match.model_validate, lookup.matches(session, text))), next=None)
