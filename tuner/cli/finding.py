"""The sweep or trial that an argument stands for."""

import re
from contextlib import suppress

from tuner.client.client import Client
from tuner.client.handles import Sweep, SweepTrial
from tuner.errors import NotFoundError, TunerError


def newest() -> Sweep:
    for found in Client().sweeps(limit=1):
        return found
    raise NotFoundError("the service has no sweeps yet: submit one with `tuner submit FILE`")


def best_or_trial(text: str) -> SweepTrial:
    found = Client().find(text)
    if chosen := found.best() if isinstance(found, Sweep) else found:
        return chosen
    raise NotFoundError(f"sweep {text} has no best trial: name one of its trials, as {found.id}/0")


def completions(begun: str) -> list[tuple[str, str]]:
    """Each with its description. The shell gets no text of users' that it could read as anything else."""
    words: dict[str, str] = {}
    with suppress(TunerError):
        for match in Client(timeout=2, retries=0).lookup(begun):
            name = match["name"] if re.fullmatch(r"[\w./-]+", match["name"]) else ""
            for word in filter(None, (match["id"], name)):
                if word.startswith(begun):
                    words.setdefault(word, f"{name} {match['state']}".strip())
    return list(words.items())
