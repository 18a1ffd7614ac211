"""The base class of the sweep file's sections, and helpers for their error messages."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict

IGNORED = "Accepted for W&B compatibility, and ignored."


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class InvalidKeyError(ValueError):
    """Raised by a section's validator, to report an error at a key inside that section."""

    def __init__(self, *path: str | int, message: str) -> None:
        super().__init__(message)
        self.path = path


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown word: the closest known word, or else the list of known words."""
    options = list(known)
    if not options:
        return "there are none"
    close = get_close_matches(word.lower(), options, n=1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of {', '.join(options)}"
