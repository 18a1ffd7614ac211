"""The way in to a service."""

import uuid
from collections.abc import Mapping
from itertools import islice
from typing import Any, Self

from tuner.client.handles import Sweep, SweepTrial, route
from tuner.client.submission import StrPath, Submission
from tuner.client.transport import Transport
from tuner.settings import Settings


class Client:
    """Without `url` and `token`, it uses TUNER_URL and TUNER_TOKEN, or else the service in TUNER_HOME."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 60) -> None:
        self._transport = Transport(url, token, Settings.from_environment(), timeout)

    @property
    def url(self) -> str:
        return self._transport.url

    def submit(
        self, sweep: StrPath | Mapping[str, Any], code: StrPath | None = None, *, run_cap: int | None = None
    ) -> Sweep:
        """Submit a sweep file with its folder as the code, or a dict with `code`, a folder or one file."""
        return self.send(Submission.prepare(sweep, code, run_cap))

    def send(self, submission: Submission) -> Sweep:
        """The second half of `submit`, for a caller that wants mistakes found before a service exists."""
        spec = submission.spec.to_json()
        if submission.archive is not None:
            headers = {"Content-Type": "application/zip"}
            spec |= self._transport.json("POST", "/code", content=submission.archive, headers=headers)
        data = self._transport.json(
            "POST", "/sweeps", json=spec, headers={"Idempotency-Key": uuid.uuid4().hex}
        )
        return Sweep(self._transport, data)

    def sweep(self, sweep_id: str) -> Sweep:
        return Sweep(self._transport, self._transport.json("GET", route("sweeps", sweep_id)))

    def sweeps(self, limit: int | None = None) -> list[Sweep]:
        """Newest first."""
        items = self._transport.items("/sweeps", **({"limit": limit} if limit else {}))
        return [Sweep(self._transport, data) for data in islice(items, limit)]

    def trial(self, trial_id: str) -> SweepTrial:
        return SweepTrial(self._transport, self._transport.json("GET", route("trials", trial_id)))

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
