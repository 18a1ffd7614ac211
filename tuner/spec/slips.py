"""Finds typing slips that are valid YAML, such as `0,001`, which is a text.

Only what is written without quotes is looked at, so quotes, JSON and a stored sweep can hold any text.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

_WITH_VALUES = {"parameters", "try_first", "sync", "adaptive_batch"}
_UNCHECKED = {"name", "description", "project", "entity", "secrets"}  # a message must not quote a secret
_MAX_LENGTH = 300

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTES = "\u201c\u201d\u201e\u2018\u2019\u201a\u00ab\u00bb"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_UNSEEN = "\u00a0\u202f\u2009\u3000\u200b\u200e\u200f\u2060\ufeff"
_TO_ASCII = str.maketrans(_DASHES, "-" * len(_DASHES), _UNSEEN)
_SEPARATOR = r"[\s;,\uff0c\u3001]+"
_TRUTH = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_TUPLE = "YAML has no tuples: write a list, in [ ]"


class Slip(NamedTuple):
    """Without `is_certain`, users may also mean what they have written."""

    path: tuple[str | int, ...]
    message: str
    is_certain: bool


_Found = tuple[str, bool] | None  # a message, and whether the slip is certain


def in_collection(node: MappingNode | SequenceNode, path: tuple[str | int, ...]) -> Iterator[Slip]:
    """Look at the scalars that lie directly in the node. A list gets at most one message."""
    if isinstance(node, SequenceNode):
        if found := _in_list(node, path):
            yield Slip(path, *found)
    elif path and path[0] in _WITH_VALUES and node.flow_style and (found := _cut_in_mapping(node)):
        yield Slip(path, *found)
    else:
        for key, value in node.value:
            where = (*path, key.value)
            if found := _in_characters(key, where) or _in_scalar(value, where) or _truth([value], where):
                yield Slip(where, *found)


def is_ordinary(text: str) -> bool:
    """True for words, paths and macros, which are never taken for a slip."""
    is_word = re.fullmatch(r"(--?)?[A-Za-z_$][\w.:/=${}-]*", text, re.ASCII)
    return bool(is_word) and text != "None" and text.lower() not in _TRUTH


def _in_list(node: SequenceNode, path: tuple[str | int, ...]) -> _Found:
    items: list[Node] = node.value
    has_values = bool(path) and path[0] in _WITH_VALUES
    has_numbers = any(map(_is_number, items))
    found = [_in_scalar(item, path) for item in items]
    if has_values and node.flow_style:
        found[:0] = [_cut_parentheses(items), _cut_numbers(items)]
    if has_values and (has_numbers or len(items) == 1):
        found += [_not_one_choice(_text(item), has_numbers, bool(node.flow_style)) for item in items]
    return max(filter(None, [*found, _truth(items, path)]), key=lambda each: each[1], default=None)


def _in_scalar(node: Node, path: tuple[str | int, ...]) -> _Found:
    if (found := _in_characters(node, path)) or not (text := _text(node)) or not path:
        return found
    if path[0] == "command" and re.match(f"[{_DASHES}]", text):
        return _is_text(text, "that begins with a typographic dash: write - or --"), True
    if path[0] not in _WITH_VALUES:
        return None
    meant = unicodedata.normalize("NFKC", text.translate(_TO_ASCII))
    if meant != text and re.fullmatch(_NUMBER, meant, re.ASCII):
        if re.search("[\u00b2\u00b3\u00b9\u2070-\u2079]", text):
            return _is_text(text, "that is not computed: write the number, as in 1e-3"), True
        return _is_text(text, f"and not a number: write {meant}"), True
    if number := re.fullmatch(rf"({_NUMBER})([,;]|#.*)", text):
        return _is_text(text, f"and not a number: write {number[1]}"), len(number[2]) > 1 or "." in text
    if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(,\d{3})+", text):
        is_certain = bool(re.search(r"^\D?([1-9]\d*|0),0\d|[eE]", text))
        if is_certain or re.match(r"\D?\d,", text):  # `64,128` is a common way to pass a list
            return _is_text(text, f"and not a number: write {_without_commas(text)}"), is_certain
    if re.fullmatch(rf"{_NUMBER} ?%|{_NUMBER}( ?(\*\*?|[/^\u00d7]|x(?=10\^)) ?{_NUMBER})+", text):
        return _is_text(text, "that is not computed: write the number, as in 1e-3"), False
    if re.fullmatch(r"\(.*,.*\)", text):
        return _is_text(text, f"since {_TUPLE}"), False
    if text == "None":
        return _is_text(text, "and not Python's None: write null"), False
    if re.fullmatch(r"[\w.-]+,", text):
        return _is_text(text, "that ends in a comma: remove that"), False
    return None


def _in_characters(node: Node, path: tuple[str | int, ...]) -> _Found:
    """What a word processor or a web page leaves in a key or a value."""
    if not (text := _text(node)) or not path or path[0] in _UNCHECKED:
        return None
    if re.fullmatch(f"[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}]", text):
        return _is_text(text, 'that includes its typographic quotes: write " in their place'), True
    if unseen := re.search(f"^[{_UNSEEN}]|[{_UNSEEN}]$", text):
        return _is_text(text, f"with a {unicodedata.name(unseen[0]).lower()}: remove that"), True
    return None


def _truth(items: Sequence[Node], path: tuple[str | int, ...]) -> _Found:
    """YAML 1.1, which W&B reads, has these as booleans. As a text, `no` is true in Python."""
    if path and path[0] in _WITH_VALUES and items and all(_text(item).lower() in _TRUTH for item in items):
        return _is_text(text := _text(items[0]), f"and not a boolean: write {_TRUTH[text.lower()]}"), False
    return None


def _not_one_choice(text: str, has_numbers: bool, is_in_brackets: bool) -> _Found:
    """For a text that stands among numbers, or alone in its list."""
    parts = re.split(_SEPARATOR, text)
    if len(parts) > 1 and all(re.fullmatch(_NUMBER, part) for part in parts):
        # `[64, 64 64]` is a common way to sweep over lists of layers.
        is_certain = is_in_brackets and not (has_numbers and re.fullmatch(r"[\d ]+", text))
        fix = (
            f"write the list as [{', '.join(parts)}]" if not has_numbers else "put commas between the numbers"
        )
        if parts[1:] == ["000"] * len(parts[1:]):
            fix = f"write {''.join(parts)}"
        return _is_text(text, f"and one choice: {fix}"), is_certain
    if has_numbers and text in ("...", "\u2026"):
        return _is_text(text, "and one choice: list every number, or give `min` and `max`"), True
    if has_numbers and re.match(r"[-+.]?\d", text):
        return _is_text(text, "among numbers: write it as a number"), False
    if not has_numbers and is_in_brackets and len(parts) > 1:
        return _is_text(text, "and the only choice: put commas between the choices"), False
    return None


def _cut_parentheses(items: Sequence[Node]) -> _Found:
    """In brackets or braces, a comma ends a value even inside parentheses or typographic quotes."""
    texts = [_text(item) for item in items]
    for opening, closing, fix in (("(", ")", _TUPLE), ("\u201c", "\u201d", 'Write " for each quote')):
        depths = [
            text.count(opening) - text.count(closing) if len(text) > 1 else -(text == closing)
            for text in texts
        ]
        first = next((index for index, depth in enumerate(depths) if depth > 0), len(depths))
        if any(depth < 0 for depth in depths[first:]):
            return f"a comma ends `{texts[first]}`, so this is several values. {fix}, or quote a text", True
    return None


def _cut_numbers(items: Sequence[Node]) -> _Found:
    """`[0,001, 0,01]` is 0, 1, 0 and 1. `[16,32, 64,128]` is only untidy."""
    joined = [_joined(left, right) for left, right in pairwise(items)]
    is_in_pairs = len(items) % 2 == 0 and len(items) > 2 and all(joined[::2]) and not any(joined[1::2])
    is_in_pairs = is_in_pairs and all(re.match(r"\D?\d,", text) for text in joined[::2])
    has_leading_zero = next((text for text in joined if re.match(r"\D?([1-9]\d*|0),0\d", text)), None)
    if not (text := has_leading_zero or (is_in_pairs and joined[0])):
        return None
    is_certain = bool(has_leading_zero) or all(each.startswith("0,") for each in joined[::2])
    return _is_two_values(text), is_certain


def _cut_in_mapping(node: MappingNode) -> _Found:
    """`{min: 0,001}` has the key `001`, with no value."""
    for (_, before), (key, value) in pairwise(node.value):
        if value.value == "" and (text := _joined(before, key)):
            return _is_two_values(text), True
    return _cut_parentheses([each for pair in node.value for each in pair])


def _joined(left: Node, right: Node) -> str:
    """The two as they are written, if they are digits with nothing but a comma between them."""
    if not (_is_number(left) and _is_number(right)) or right.start_mark.index != left.end_mark.index + 1:
        return ""
    text = f"{left.value},{right.value}"
    return text if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", text) else ""


def _is_two_values(text: str) -> str:
    return f"`{text}` is two values: write {_without_commas(text)}, or put a space after the comma"


def _without_commas(text: str) -> str:
    whole, fraction = text.replace(",", ""), text.replace(",", ".")
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text):
        return fraction
    return whole if text.count(",") > 1 else f"{whole} or {fraction}"


def _is_text(text: str, rest: str) -> str:
    return (
        f"`{text}` is a text{',' * rest.startswith(('and', 'since'))} {rest}. If you mean this text, quote it"
    )


def _text(node: Node) -> str:
    """A short text that is written without quotes. For any other node, an empty one."""
    is_plain = isinstance(node, ScalarNode) and not node.style and str(node.tag).endswith(":str")
    return node.value if is_plain and len(node.value) <= _MAX_LENGTH else ""


def _is_number(node: Node) -> bool:
    return isinstance(node, ScalarNode) and str(node.tag).endswith((":int", ":float"))
