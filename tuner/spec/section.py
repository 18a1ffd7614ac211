"""What every section of the sweep file shares: strict types, and errors that name a key."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class KeyMistake(ValueError):
    """Raised by a section's validator, to blame a key inside that section."""

    def __init__(self, *path: str | int, message: str) -> None:
        super().__init__(message)
        self.path = path


def suggest(word: str, known: Iterable[str]) -> str:
    """The likely fix for a word that is not one of the known ones."""
    options = list(known)
    if not options:
        return "there are none"
    close = get_close_matches(word.lower(), options, n=1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of {', '.join(options)}"
