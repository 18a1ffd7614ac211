"""Checks a `metric.pattern`, which will be matched against every line that a script prints."""

import re
import time
from collections.abc import Iterator
from itertools import pairwise

# A sound pattern takes microseconds on each of the texts that are tried.
_MAX_PROCESSOR_SECONDS = 0.1
_LENGTHS = (*range(1, 32), 40, 50, 64, 80, 100)
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\d*,?\d*\}|.", re.DOTALL)
_REPEATS = re.compile(r"[*+]|\{\d*,?\d*\}")


def check_groups(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if groups != 1:
        fix = "write the others as (?:...)" if groups else "as in 'val_acc: ([0-9.]+)'"
        raise ValueError(f"must have one group, around the number, and has {groups}: {fix}")


def slow_part(pattern: str) -> str | None:
    """Return a part of the pattern that backtracks without end on some line, if one is found."""
    for part in [*_repeated_groups(pattern), pattern]:
        try:
            compiled = re.compile(part if part == pattern else f"{part}(?!)")  # fails, so all ways are tried
        except re.error:  # it refers to another group
            continue
        pieces = {"0", "0.", "a", "a ", " ", *part, *re.findall(r"\w+", part)}
        starts = {"", re.match(r"[\w :=]*", part)[0]}  # type: ignore[index]
        if any(_is_slow(compiled, start, piece) for start in starts for piece in pieces):
            return part
    return None


def _repeated_groups(pattern: str) -> Iterator[str]:
    """Yield each group with the repetition that follows it, unless nothing after it can fail to match."""
    tokens, starts = list(_TOKEN.finditer(pattern)), []
    for token, following in pairwise(tokens):
        if token[0] == "(":
            starts.append(token.start())
        elif token[0] == ")" and starts:
            start, rest = starts.pop(), pattern[following.end() :]
            if _REPEATS.fullmatch(following[0]) and rest.strip(")") and not rest.startswith("+"):
                yield pattern[start : following.end()]


def _is_slow(compiled: re.Pattern[str], start: str, piece: str) -> bool:
    for length in _LENGTHS:
        began = time.thread_time()
        compiled.search(f"{start}{piece * length}\0")
        if time.thread_time() - began > _MAX_PROCESSOR_SECONDS:
            return True
    return False
