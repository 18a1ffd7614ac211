"""Writes an objective's choices and attributes as JSON, which is how they are stored and shown."""

import ast
import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def as_json(value: Any, when_text: Callable[[Any], object] = lambda _: None) -> Any:
    """What JSON cannot hold becomes text, and is passed to `when_text`. NaN becomes "NaN"."""

    def convert(part: Any) -> Any:
        if hasattr(part, "tolist") and not isinstance(part, type):  # NumPy's and torch's values
            return part.tolist()
        when_text(part)
        return text_of(part)

    try:
        text = json.dumps(value, default=convert, ensure_ascii=False)
    except (TypeError, ValueError):  # a dict has other keys than JSON allows, or holds itself
        text = json.dumps(convert(value), ensure_ascii=False)
    return json.loads(text.encode(errors="replace"), parse_constant=str)


def with_numbers(value: Any) -> Any:
    """Give NaN and the infinities their type again."""
    if isinstance(value, list):
        return list(map(with_numbers, value))
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


def text_of(value: Any) -> str:
    """It is the same in every process."""
    if isinstance(name := getattr(value, "__qualname__", None), str):
        return f"{getattr(value, '__module__', None) or 'builtins'}.{name}"
    return _ADDRESS.sub("", repr(value))


def key(value: Any) -> str:
    """Tells 1, 1.0 and true apart."""
    return json.dumps(value, sort_keys=True)


def labels(choices: Sequence[Any]) -> list[Any]:
    """Objects that would have the same text, such as two lambdas, are told apart by their positions."""
    found: dict[str, Any] = {}
    listed = []
    for position, choice in enumerate(choices):
        first = found.setdefault(key(label := as_json(choice)), choice)
        is_other = first is not choice and isinstance(label, str) and choice == choice and first != choice
        listed.append(f"{label} #{position}" if is_other else label)
    return listed


def restored(label: Any, text: str) -> Any:
    """The choice that has this label and text: a literal, or a name in a loaded module. Nothing is run."""
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    names = text.split(".")
    for count in reversed(range(1, len(names))):
        with suppress(KeyError, AttributeError):
            return reduce(getattr, names[count:], sys.modules[".".join(names[:count])])
    return with_numbers(label)
