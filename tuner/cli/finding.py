"""Resolves a command-line argument to a sweep or a trial."""

import re
from contextlib import suppress

from tuner.client.client import Client
from tuner.client.sweep import Sweep, SweepTrial
from tuner.errors import NotFoundError, TunerError


def newest() -> Sweep:
    for found in Client().sweeps(limit=1):
        return found.refresh()  # a list may leave out its best trial's files
    raise NotFoundError("the service has no sweeps yet: submit one with `tuner submit FILE`")


def best_or_trial(text: str, *, newest: bool = True) -> SweepTrial:
    found = Client().find(text, newest=newest)
    if chosen := found.best() if isinstance(found, Sweep) else found:
        return chosen
    raise NotFoundError(f"sweep {text} has no best trial: name one of its trials, as {found.id}/0")


def completions(prefix: str) -> list[tuple[str, str]]:
    """Return shell completions with their descriptions.

    Names with special characters are left out, because the shell could interpret them.
    """
    words: dict[str, str] = {}
    with suppress(TunerError):
        for match in Client(timeout=2, retries=0).lookup(prefix):
            name = match["name"] if re.fullmatch(r"[\w./-]+", match["name"]) else ""
            for word in filter(None, (match["id"], name)):
                if word.startswith(prefix):
                    words.setdefault(word, f"{name} {match['state']}".strip())
    return list(words.items())
