"""Routes that manage named tokens."""

from datetime import datetime

from fastapi import APIRouter, Depends
from pydantic import BaseModel, ConfigDict, Field

from tuner.db.access import tokens
from tuner_api import views
from tuner_api.access import require_admin
from tuner_api.context import Service

router = APIRouter(prefix="/tokens", dependencies=[Depends(require_admin)])


class Wanted(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}$")
    read_only: bool = False


class Token(views.View):
    name: str
    read_only: bool
    created_at: datetime


class NewToken(Token):
    token: str = Field(description="The secret. Only this response contains it.")


@router.post("", status_code=201)
def create_token(service: Service, wanted: Wanted) -> NewToken:
    with service.database.writing() as session:
        row, secret = tokens.create(session, wanted.name, wanted.read_only)
    return NewToken(name=row.name, read_only=row.read_only, created_at=row.created_at, token=secret)


@router.get("")
def list_tokens(service: Service) -> views.Listing[Token]:
    with service.database.reading() as session:
        return views.Listing(items=list(map(Token.model_validate, tokens.every(session))), next=None)


@router.delete("/{name}", status_code=204)
def revoke_token(service: Service, name: str) -> None:
    """Revoke a token. The token and the browser sessions that signed in with it stop working immediately."""
    with service.database.writing() as session:
        tokens.revoke(session, name)
