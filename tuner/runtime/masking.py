"""Removes secrets' values from what a trial says."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import quote

from tuner.runtime.protocol import Ended, Event, Inexact, Reported, Warned

MASK = "***"

_MIN_PART_LENGTH = 6  # a shorter line of a secret, or a shorter number, is as likely to be something else


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        self._texts = sorted({text for value in values for text in _spellings(value)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._texts)) or "(?!)")
        self._numbers = {int(t) for t in self._texts if t.isdecimal() and _MIN_PART_LENGTH <= len(t) < 300}
        self._held = ""

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._texts else text

    def stream(self, text: str, *, is_last: bool = False) -> str:
        """Mask the next piece of a log. An end that may be the start of a value waits for the next piece."""
        if not self._texts:
            return text
        text = self._held + text
        starts = range(max(0, len(text) - len(self._texts[0])), 0 if is_last else len(text))
        cut = next((at for at in starts if self._begins_a_value(text[at:])), len(text))
        cut = next((m.start() for m in self._pattern.finditer(text) if m.start() < cut < m.end()), cut)
        self._held = text[cut:]
        return self.text(text[:cut])

    def event(self, event: Event) -> Event:
        match event:
            case _ if not self._texts:
                return event
            case Ended(error=str(error)):
                return replace(event, error=self.text(error))
            case Warned(text) | Inexact(text):
                return type(event)(self.text(text))
            case Reported(metrics=metrics):
                numbers = {*self._numbers, *map(float, self._numbers)}
                return replace(event, metrics={n: v for n, v in metrics.items() if v not in numbers})
        return event

    def _begins_a_value(self, end: str) -> bool:
        return any(len(text) > len(end) and text.startswith(end) for text in self._texts)


def _spellings(value: str) -> set[str]:
    """The value as it is, as Python, JSON, a URL and a shell write it, and each of its lines."""
    whole = value.strip()
    quoted = shlex.quote(whole)
    spellings = {whole, repr(whole)[1:-1], json.dumps(whole)[1:-1], quote(whole, safe="", errors="replace")}
    spellings.add(repr(whole + '"')[1:-2])  # inside a text that has both kinds of quotes
    spellings.add(quoted if quoted == whole else quoted[1:-1])
    return spellings | {line for line in map(str.strip, whole.splitlines()) if len(line) >= _MIN_PART_LENGTH}
