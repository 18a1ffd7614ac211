"""The route that finds a sweep or a trial by name or id prefix."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from tuner.db.reading import lookup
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
    """Find sweeps and trials by id, name or id prefix. `SWEEP/3` means trial 3 of that sweep.

    For shell completion, sweeps whose name only starts with the text come last, with `fits` false.
    """
    with service.database.reading() as session:
        return views.Listing(items=list(map(Match.model_validate, lookup.matches(session, text))), next=None)
