"""The way in to a service."""

import uuid
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal, Self, overload
from urllib.parse import quote

from tuner.client.handles import Sweep, SweepTrial, route
from tuner.client.submission import StrPath, Submission
from tuner.client.transport import Transport
from tuner.errors import InputError, Mistake, NotFoundError, SpecError
from tuner.settings import Settings
from tuner.spec import loading


class Client:
    """Without `url` and `token`, it uses TUNER_URL and TUNER_TOKEN, or else the service in TUNER_HOME.

    `timeout` is for each request. One that fails is sent up to `retries` times more, where that is safe.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 60, retries: int = 4
    ) -> None:
        self._transport = Transport(url, token, Settings.from_environment(), timeout, retries)

    @property
    def url(self) -> str:
        return self._transport.url

    def submit(
        self,
        sweep: StrPath | Mapping[str, Any],
        code: StrPath | None = None,
        *,
        run_cap: int | None = None,
        idempotency_key: str | None = None,
    ) -> Sweep:
        """Submit a sweep file with its folder as the code, or a dict with `code`, a folder or one file.

        With the `idempotency_key` of an earlier call, it returns that call's sweep.
        """
        return self.send(Submission.prepare(sweep, code, run_cap), idempotency_key)

    def validate(self, sweep: StrPath | Mapping[str, Any], *, run_cap: int | None = None) -> list[str]:
        """The service's warnings about a sweep. Its mistakes are raised, as a SpecError."""
        spec = loading.load(sweep, run_cap=run_cap).spec
        found = self._transport.json("POST", "/sweeps/validate", json=spec.to_json(), repeatable=True)
        if found["errors"]:
            raise SpecError([Mistake(**error) for error in found["errors"]])
        return list(found["warnings"])

    def send(self, submission: Submission, idempotency_key: str | None = None) -> Sweep:
        """The second half of `submit`, for a caller that wants mistakes found before a service exists."""
        spec = submission.spec.to_json()
        if submission.archive is not None:
            headers = {"Content-Type": "application/zip"}
            spec |= self._transport.json(
                "POST", "/code", content=submission.archive, headers=headers, repeatable=True
            )
        once = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex)}
        data = self._transport.json("POST", "/sweeps", json=spec, headers=once, repeatable=True)
        return Sweep(self._transport, data)

    def sweep(self, sweep_id: str) -> Sweep:
        return Sweep(self._transport, self._transport.json("GET", route("sweeps", sweep_id)))

    def sweeps(
        self,
        limit: int | None = None,
        *,
        search: str = "",
        state: str | None = None,
        owner: str | None = None,
    ) -> list[Sweep]:
        """Newest first. Each word of `search` must be in the name, id, owner or labels."""
        wanted = {"limit": limit, "q": search, "state": state, "owner": owner}
        items = self._transport.items("/sweeps", **{key: value for key, value in wanted.items() if value})
        return [Sweep(self._transport, data) for data in islice(items, limit)]

    def trial(self, trial_id: str) -> SweepTrial:
        return SweepTrial(self._transport, self._transport.json("GET", route("trials", trial_id)))

    @overload
    def find(self, text: str, kind: Literal["sweep"]) -> Sweep: ...

    @overload
    def find(self, text: str, kind: Literal["trial"]) -> SweepTrial: ...

    @overload
    def find(self, text: str, kind: None = None) -> Sweep | SweepTrial: ...

    def find(self, text: str, kind: Literal["sweep", "trial"] | None = None) -> Sweep | SweepTrial:
        """By id, the start of an id, a sweep's name, or `SWEEP/3` for a trial. It must fit only one."""
        found = [match for match in self.lookup(text) if match["fits"] and kind in (None, match["kind"])]
        if not found:
            raise NotFoundError(
                f"there is no {kind or 'sweep or trial'} {text!r}: `tuner list` shows the ids"
            )
        if len(found) > 1:
            listed = ", ".join(f"{match['id']} ({match['name']}, {match['state']})" for match in found[:5])
            raise InputError(
                f"{text!r} fits more than one, so give an id: {listed}{', ...' * (len(found) > 5)}"
            )
        return (self.sweep if found[0]["kind"] == "sweep" else self.trial)(found[0]["id"])

    def lookup(self, text: str) -> list[dict[str, Any]]:
        """What `text` fits or begins: `kind`, `id`, `name`, `state` and `fits`."""
        return list(self._transport.json("GET", "/lookup", params={"text": text})["items"])

    def cluster(self) -> dict[str, Any]:
        """`slots`, `free_slots`, `ready` and `holders`."""
        return dict(self._transport.json("GET", "/cluster"))

    def create_token(self, name: str, *, read_only: bool = False) -> dict[str, Any]:
        """The secret is under "token", and is never given again. This needs the service's own token."""
        return dict(self._transport.json("POST", "/tokens", json={"name": name, "read_only": read_only}))

    def tokens(self) -> list[dict[str, Any]]:
        return list(self._transport.items("/tokens"))

    def revoke_token(self, name: str) -> None:
        self._transport.json("DELETE", route("tokens", name))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
