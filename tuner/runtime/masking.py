"""Removes secrets' values from what a trial says, and from the names and the text of its files."""

import base64
import codecs
import json
import os
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

from tuner.artifacts.atomic import write_atomically
from tuner.runtime import protocol
from tuner.runtime.launch import Job
from tuner.runtime.protocol import Event

MASK = "***"

_MIN_DISTINCT_LENGTH = 6  # a shorter text or number is as likely to be something else
_CHUNK_BYTES = 2**18

_T = TypeVar("_T")


class _BinaryFile(Exception):
    pass


class Masker:
    """In logs, errors and warnings, every occurrence of a value is masked.

    Programs read names and files, so there a secret such as `1` must not replace what only looks like it:
    short values, and digits inside a longer number, stay. So do the names of metrics that the `job` states.
    """

    def __init__(self, values: Iterable[str], job: Job | None = None) -> None:
        self._texts = sorted({text for value in values for text in _spellings(value)}, key=len, reverse=True)
        distinct = [text for text in self._texts if len(text) >= _MIN_DISTINCT_LENGTH]
        self._in_messages = _any_of(map(re.escape, self._texts))
        self._in_data = _any_of(
            rf"(?<!\d)(?<!\d\.){text}(?!\d)" if text.isdecimal() else re.escape(text) for text in distinct
        )
        whole_numbers = {int(text) for text in distinct if text.isdecimal() and len(text) < 300}
        self._numbers = {*whole_numbers, *map(float, whole_numbers)}
        self._stated = job.stated_names if job else []
        self._held = ""

    def text(self, text: str) -> str:
        """Mask a name or a path. No part of a path becomes empty, `.` or `..`."""
        return self._in_data.sub(MASK, text) if self._occurs_in(text) else text

    def metrics(self, given: _T) -> _T:
        """Mask metrics' names, alone, in a list or as keys, and drop a metric whose value is a secret."""
        if not self._texts:
            return given
        masked: Any = given
        if isinstance(given, str) and not self._is_stated(given):
            masked = self.text(given)
        elif isinstance(given, list | tuple):
            masked = type(given)(map(self.metrics, given))
        elif isinstance(given, dict):
            masked = {
                self.metrics(name): value
                for name, value in given.items()
                if not (isinstance(value, int | float) and value in self._numbers) or self._is_stated(name)
            }
        return cast(_T, masked)

    def stream(self, text: str, *, is_last: bool = False) -> str:
        """Mask the next piece of a log. An end that may be the start of a value waits for the next piece."""
        text = self._held + text
        unfinished = () if is_last else (_start_at_end(text, value) for value in self._texts)
        cut = min(unfinished, default=len(text))
        if self._occurs_in(text):
            cut = next(
                (m.start() for m in self._in_messages.finditer(text) if m.start() < cut < m.end()), cut
            )
        self._held = text[cut:]
        return self._message(text[:cut])

    def event(self, event: Event) -> Event:
        """The name of a file is masked before the file is stored, since the event says where that is."""
        match event:
            case _ if not self._texts:
                return event
            case protocol.Ended(error=str(error)):
                return replace(event, error=self._message(error))
            case protocol.Warned(text):
                return replace(event, text=self._message(text))
            case (
                protocol.Inexact(reason)
                | protocol.Tied(reason)
                | protocol.Declined(_, reason)
                | protocol.Blocked(str(reason))
            ):
                return replace(event, reason=self._message(reason))
            case protocol.Reported():
                return replace(event, metrics=self.metrics(event.metrics))
            case protocol.Attributes(values):
                return replace(event, values=self._data(values))
            case protocol.Suggested(name, of_range, value):
                return protocol.Suggested(*self._data([name, of_range, value]))
        return event

    def file(self, path: Path) -> bool:
        """Replace a text file that holds a value with a masked copy, and return whether it did.

        A file is binary if it has a NUL byte, or does not begin as UTF-8. A link's target is never changed.
        """
        try:
            if not self._texts or None not in self._parts_of(path):
                return False
            with write_atomically(path) as copy:
                os.fchmod(copy.fileno(), stat.S_IMODE(path.stat().st_mode))
                for part in self._parts_of(path):
                    copy.write((MASK if part is None else part).encode(errors="surrogateescape"))
        except _BinaryFile:
            return False
        return True

    def _parts_of(self, path: Path) -> Iterator[str | None]:
        """Yield a file's text in order, with None for each value."""
        text, start = "", 0
        for chunk in _text_of(path):
            kept = min(start, 2)  # what the pattern looks back at
            text, start = text[start - kept :] + chunk, kept
            # A value that begins after this may go on in the next chunk.
            settled = len(text) - len(self._texts[0]) if chunk else len(text)
            for found in self._in_data.finditer(text, start) if self._occurs_in(text) else ():
                if found.start() >= settled:
                    break
                yield from (text[start : found.start()], None)
                start = found.end()
            if start < settled:
                yield text[start:settled]
                start = settled

    def _data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(name): self._data(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._data, value))
        return self.text(value) if isinstance(value, str) else value

    def _message(self, text: str) -> str:
        return self._in_messages.sub(MASK, text) if self._occurs_in(text) else text

    def _occurs_in(self, text: str) -> bool:
        """Many times quicker than a pattern."""
        return any(value in text for value in self._texts)

    def _is_stated(self, name: str) -> bool:
        """A part counts too, since `loss.min` is computed from `loss`."""
        return any(name in stated for stated in self._stated)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")


def _start_at_end(text: str, value: str) -> int:
    """Where the text ends in an unfinished value, or else its length."""
    at = text.find(value[0], max(0, len(text) - len(value) + 1))
    while at >= 0 and not value.startswith(text[at:]):
        at = text.find(value[0], at + 1)
    return at if at >= 0 else len(text)


def _text_of(path: Path) -> Iterator[str]:
    """Yield a file's chunks, and last an empty one. Raises `_BinaryFile`."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while data := file.read(_CHUNK_BYTES):
            if b"\0" in data:
                raise _BinaryFile
            try:
                yield from filter(None, [decoder.decode(data)])
            except UnicodeDecodeError:
                raise _BinaryFile from None
            decoder.errors = "surrogateescape"
    decoder.errors = "surrogateescape"
    yield from filter(None, [decoder.decode(b"", final=True)])
    yield ""


def _spellings(value: str) -> set[str]:
    """The value as it is, and as Python, JSON, YAML, CSV, a URL, a shell and base64 write it."""
    whole = value.strip()
    data, quoted = whole.encode(errors="replace"), shlex.quote(whole)
    spellings = {whole, repr(whole)[1:-1], quoted if quoted == whole else quoted[1:-1]}
    spellings.add(repr(whole + '"')[1:-2])  # inside a text that has both kinds of quotes
    spellings |= {json.dumps(whole, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}
    spellings |= {whole.replace(mark, mark * 2) for mark in "'\""}
    spellings |= {quote(data), quote(data, safe=""), quote_plus(data)}
    parts = [*map(str.strip, whole.splitlines()), *_in_base64(data)]
    return (spellings | {part for part in parts if len(part) >= _MIN_DISTINCT_LENGTH}) - {""}


def _in_base64(data: bytes) -> Iterator[str]:
    """Alone, and at each alignment inside a longer text such as `user:password`.

    There, a character at either end may also have bits of the neighbouring byte, and is left out.
    """
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        for before, first in enumerate((0, 2, 3)):
            yield encode(bytes(before) + data).decode()[first : (before + len(data)) * 4 // 3]
    yield from base64.encodebytes(data).decode().split()  # the `base64` command breaks its lines
