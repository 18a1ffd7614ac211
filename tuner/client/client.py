"""`Client`, the entry point of the SDK."""

import uuid
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal, Self, overload
from urllib.parse import quote

from tuner.client import uploads
from tuner.client.handles import route
from tuner.client.submission import StrPath, Submission, with_function_as_files
from tuner.client.sweep import Sweep, SweepTrial
from tuner.client.transport import Transport
from tuner.errors import InputError, Mistake, NotFoundError, SpecError
from tuner.settings import Settings
from tuner.spec import loading
from tuner.spec.sweep import SweepSpec


class Client:
    """A connection to an Elastic Tuner service. Creating a client sends no request.

    If no URL is set and no service runs on TUNER_HOME, as after `tuner run`, methods that only read use the
    database in TUNER_HOME directly. That needs the `server` extra.

    Every method that sends a request, here and on `Sweep` and `SweepTrial`, can raise `AuthenticationError`
    if the token is wrong, `UnreachableError` if the service does not answer, and `ServiceError` if the
    service fails. With a read-only token, every method but those that only fetch raises `ForbiddenError`.

    Args:
        url: The service's URL. The default is TUNER_URL, then the service that runs on TUNER_HOME, then
            http://127.0.0.1:8470.
        token: The access token. The default is TUNER_TOKEN. For a service on this machine, the token in
            TUNER_HOME is the last fallback.
        timeout: The timeout of each request, in seconds.
        retries: How often a failed request is retried. A request is retried only if that is safe.

    Raises:
        InputError: The URL, the token or a `TUNER_*` variable is malformed.

    Example:
        >>> with tuner.Client() as client:
        ...     best = client.submit("sweep.yaml").wait().best()
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 60, retries: int = 4
    ) -> None:
        self._transport = Transport(url, token, Settings.from_environment(), timeout, retries)

    @property
    def url(self) -> str:
        """The base URL of the service, which is also the URL of its status page.

        Example:
            >>> tuner.Client("localhost:8470").url
            'http://localhost:8470'
        """
        return self._transport.url

    def submit(
        self,
        sweep: StrPath | Mapping[str, Any],
        code: StrPath | None = None,
        *,
        run_cap: int | None = None,
        idempotency_key: str | None = None,
    ) -> Sweep:
        """Upload the code and submit a sweep. This returns without waiting for any trial.

        Args:
            sweep: The path of a sweep file, or a dict with the same keys. A dict's `entrypoint` may be a
                function, which is sent with what it refers to.
            code: The folder or the single file to upload. The default is the sweep's `root`, and then the
                sweep file's folder. For a dict without `root`, no folder is uploaded by default.
            run_cap: The number of trials. It overrides the sweep's `run_cap`.
            idempotency_key: If an earlier call used this key, that call's sweep is returned and no new
                sweep is created.

        Returns:
            The submitted sweep.

        Raises:
            SpecError: The sweep is invalid, the code lacks the file that the sweep runs, a secret is not
                set, the function cannot be pickled, or the service is too small for one trial.
            TooLargeError: The code exceeds the upload limit.
            InputError: A file cannot be read, or the key was already used for a different sweep.

        Example:
            >>> sweep = client.submit("sweep.yaml", run_cap=20)
        """
        return self.send(Submission.prepare(sweep, code, run_cap, is_local=self._is_local), idempotency_key)

    def validate(self, sweep: StrPath | Mapping[str, Any], *, run_cap: int | None = None) -> list[str]:
        """Check a sweep without submitting it. The code is neither uploaded nor checked.

        Args:
            sweep: The path of a sweep file, or a dict with the same keys.
            run_cap: The number of trials. It overrides the sweep's `run_cap`.

        Returns:
            The service's warnings about settings that are valid but probably unintended.

        Raises:
            SpecError: The sweep is invalid.
            InputError: The file cannot be read.

        Example:
            >>> client.validate("sweep.yaml")
            []
        """
        keys, pickled = with_function_as_files(sweep)
        return self._validate(loading.load(keys, None, pickled, run_cap=run_cap).spec)

    def send(self, submission: Submission, idempotency_key: str | None = None) -> Sweep:
        """Upload and submit a sweep that has already been validated and packed. Most callers want `submit`.

        `tuner run` uses this to report an invalid sweep file before it starts a service.

        Args:
            submission: The result of `Submission.prepare`.
            idempotency_key: The same as in `submit`.

        Returns:
            The submitted sweep.

        Raises:
            SpecError: The service is too small for one trial, or it lacks the sweep's `code`.
            InputError: The key was already used for a different sweep.

        Example:
            >>> from tuner.client.submission import Submission
            >>> sweep = client.send(Submission.prepare("sweep.yaml", code=None, run_cap=None))
        """
        spec = submission.spec.to_json() | ({"secrets": submission.secrets} if submission.secrets else {})
        if study := submission.spec.study:
            spec["study"] |= {"trials": [each.model_dump() for each in study.trials], "ranges": study.ranges}
        if submission.spec.python:  # so that nothing is uploaded to a service that cannot run it
            self._validate(submission.spec)
        if submission.archive is not None:
            spec["code"] = uploads.send(self._transport, submission.archive)
        once = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex)}
        data = self._transport.json("POST", "/sweeps", json=spec, headers=once, repeatable=True)
        return Sweep(self._transport, data)

    def sweep(self, sweep_id: str) -> Sweep:
        """Fetch a sweep by its id. To use a name or an id prefix, call `find`.

        Args:
            sweep_id: The sweep's full id.

        Returns:
            The sweep.

        Raises:
            NotFoundError: No sweep has this id.

        Example:
            >>> sweep = client.sweep("3f9a1c07b2de")
        """
        return Sweep(self._transport, self._transport.json("GET", route("sweeps", sweep_id)))

    def sweeps(
        self,
        limit: int | None = None,
        *,
        search: str = "",
        state: str | None = None,
        owner: str | None = None,
    ) -> list[Sweep]:
        """List sweeps, newest first.

        Args:
            limit: The maximum number of sweeps. By default, all are returned.
            search: Words that must each occur in the sweep's name, id, owner, project, entity or
                description. Case is ignored.
            state: Return only sweeps in this state.
            owner: Return only sweeps that were submitted with the token of this name.

        Returns:
            The matching sweeps.

        Raises:
            InputError: `state` is not the name of a state.

        Example:
            >>> running = client.sweeps(state="running")
        """
        wanted = {"limit": limit, "q": search, "state": state, "owner": owner, "few_files": True}
        items = self._transport.items("/sweeps", **{key: value for key, value in wanted.items() if value})
        return [Sweep(self._transport, data) for data in islice(items, limit)]

    def trial(self, trial_id: str) -> SweepTrial:
        """Fetch a trial by its id. To use an id prefix or `SWEEP/NUMBER`, call `find`.

        Args:
            trial_id: The trial's full id.

        Returns:
            The trial.

        Raises:
            NotFoundError: No trial has this id.

        Example:
            >>> trial = client.trial("b41e77c09a35")
        """
        return SweepTrial(self._transport, self._transport.json("GET", route("trials", trial_id)))

    @overload
    def find(self, text: str, kind: Literal["sweep"], *, newest: bool = False) -> Sweep: ...

    @overload
    def find(self, text: str, kind: Literal["trial"], *, newest: bool = False) -> SweepTrial: ...

    @overload
    def find(self, text: str, kind: None = None, *, newest: bool = False) -> Sweep | SweepTrial: ...

    def find(
        self, text: str, kind: Literal["sweep", "trial"] | None = None, *, newest: bool = False
    ) -> Sweep | SweepTrial:
        """Fetch the one sweep or trial that `text` identifies.

        Args:
            text: An id, an id prefix, a sweep's name, or `SWEEP/NUMBER` for a trial.
            kind: "sweep" or "trial", to accept only that kind.
            newest: If several sweeps have the name, use the newest.

        Returns:
            The sweep or the trial.

        Raises:
            NotFoundError: Nothing matches.
            InputError: More than one sweep or trial matches.

        Example:
            >>> trial = client.find("spirals/3", "trial")
        """
        matches = self.lookup(self._with_newest_id(text) if newest else text)
        found = [match for match in matches if match["fits"] and kind in (None, match["kind"])]
        if not found:
            raise NotFoundError(
                f"there is no {kind or 'sweep or trial'} {text!r}: `tuner list` shows the ids"
            )
        if len(found) > 1:
            listed = ", ".join(f"{match['id']} ({match['name']}, {match['state']})" for match in found[:5])
            more = ", ..." if len(found) > 5 else ""
            raise InputError(f"{text!r} matches more than one sweep or trial, so give an id: {listed}{more}")
        return (self.sweep if found[0]["kind"] == "sweep" else self.trial)(found[0]["id"])

    def lookup(self, text: str) -> list[dict[str, Any]]:
        """List the sweeps and trials that `text` could refer to. Shell completion uses this.

        Args:
            text: Anything that `find` accepts, or the start of a sweep's name.

        Returns:
            A dict for each match, with `kind`, `id`, `name`, `state` and `fits`. `fits` is False if `text`
            is only the start of the sweep's name, which `find` does not accept.

        Example:
            >>> [match["name"] for match in client.lookup("spi")]
            ['spirals']
        """
        return list(self._transport.json("GET", "/lookup", params={"text": text})["items"])

    def cluster(self) -> dict[str, Any]:
        """Fetch the service's capacity and its current use.

        Returns:
            A dict with the counts `slots`, `free_slots` and `gpus`, with `gpus_in_use`, which may be a
            fraction, with `memory`, the most bytes that trials could take, or None on a Ray cluster, with
            `ready`, which says whether sweeps can run, and with `holders`, which lists the
            trials that occupy slots, each with its `workers`, `slots` and `gpus`.

        Example:
            >>> client.cluster()["free_slots"]
            2
        """
        return dict(self._transport.json("GET", "/cluster"))

    def create_token(self, name: str, *, read_only: bool = False) -> dict[str, Any]:
        """Create a named access token.

        Args:
            name: Up to 64 letters, digits and `._+-`, starting with a letter or a digit. The name is
                recorded as the owner of each sweep that the token submits.
            read_only: If True, the token can read everything and change nothing.

        Returns:
            A dict with `name`, `read_only`, `created_at` and the secret `token`. The service stores only a
            hash of the secret, so it cannot be fetched again.

        Raises:
            ForbiddenError: This client does not use the service's own token.
            ConflictError: A token with this name exists.
            InputError: The name is invalid.

        Example:
            >>> secret = client.create_token("dashboard", read_only=True)["token"]
        """
        return dict(self._transport.json("POST", "/tokens", json={"name": name, "read_only": read_only}))

    def tokens(self) -> list[dict[str, Any]]:
        """List the named tokens, without their secrets.

        Returns:
            A dict for each token, with `name`, `read_only` and `created_at`, sorted by name.

        Raises:
            ForbiddenError: This client does not use the service's own token.

        Example:
            >>> [token["name"] for token in client.tokens()]
            ['dashboard']
        """
        return list(self._transport.items("/tokens"))

    def revoke_token(self, name: str) -> None:
        """Revoke a named token. It stops working immediately.

        Args:
            name: The token's name.

        Raises:
            ForbiddenError: This client does not use the service's own token.
            NotFoundError: No named token has this name.

        Example:
            >>> client.revoke_token("dashboard")
        """
        self._transport.json("DELETE", route("tokens", name))

    def close(self) -> None:
        """Close the client's connections. Leaving a `with` block does the same.

        Sweeps keep running, but the `Sweep` and `SweepTrial` objects of this client can send no more
        requests.

        Example:
            >>> client.close()
        """
        self._transport.close()

    def _validate(self, spec: SweepSpec) -> list[str]:
        found = self._transport.json("POST", "/sweeps/validate", json=spec.to_json(), repeatable=True)
        if found["errors"]:
            raise SpecError([Mistake(**error) for error in found["errors"]])
        return list(found["warnings"])

    def _with_newest_id(self, text: str) -> str:
        """Replace a sweep's name, in `NAME` or `NAME/NUMBER`."""
        name, slash, number = text.rpartition("/")
        for start, rest in [(text, "")] + [(name, slash + number)] * bool(name and number.isdecimal()):
            for match in self.lookup(start):  # the newest comes first
                if match["kind"] == "sweep" and match["fits"] and start in (match["name"], match["id"]):
                    return str(match["id"]) + rest
        return text

    def _is_local(self) -> bool:
        return uploads.is_local(self._transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
