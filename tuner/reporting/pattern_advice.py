"""Suggests a `metric.pattern` from one line, which must also read that line in every other epoch.

So it holds none of the line's numbers or padding, and of the words before the metric's name only those that
tell it from its namesakes.
"""

import re
from difflib import SequenceMatcher

from tuner.reporting.metric_parser import split_in

_NUMBER = r"[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf(?:inity)?\b)"
_VALUE = re.compile(r"(?<![\w.@])[-+]?(?:\.?\d+\.?\d*(?:e[-+]?\d+)?|nan|inf(?:inity)?)(?![\w.]*\w)", re.I)
_WORD = re.compile(r"[^\W\d](?:[\w/-]|@(?=\d))*")
_RANK = re.compile(r"top[-_ ]?\d+\W*$", re.I)
_MIN_LIKENESS = 0.5
_MAX_LINE_LENGTH, _MAX_PATTERN_LENGTH = 2000, 500


def pattern_for(line: str, metric: str) -> str | None:
    """The number is the one that follows the metric's name, or else the most similar word."""
    line = line[:_MAX_LINE_LENGTH]
    values = list(_VALUE.finditer(line))
    if not values or not (name := _name_in(line[: values[-1].start()], metric)):
        return None
    after = [each for each in values if each.start() >= name.end()]
    chosen = next((each for each in after if _is_value(line[name.end() : each.start()], each[0])), after[-1])
    before = line[: name.start()]
    split = rf"\b{word}\b.*?" if (word := split_in(before)) else ""
    label = "".join(_RANK.findall(before)) + name[0]
    gap = _for_any_epoch(line[name.end() : chosen.start()])
    pattern = rf"(?i){split}(?<![\w/]){_escaped(label)}{gap}({_NUMBER})"
    found = re.search(pattern, line) if len(pattern) <= _MAX_PATTERN_LENGTH else None
    return pattern if found and found.start(1) == chosen.start() else None


def _name_in(text: str, metric: str) -> re.Match[str] | None:
    if whole := re.search(rf"(?<![\w/]){re.escape(metric)}(?![\w/]|@\d)", text, re.I):
        return whole

    def likeness(word: re.Match[str]) -> float:
        return max(_MIN_LIKENESS, SequenceMatcher(None, metric.lower(), word[0].lower()).ratio())

    words = [word for word in _WORD.finditer(text) if not _VALUE.fullmatch(word[0])]
    return max(reversed(words), key=likeness, default=None)


def _is_value(gap: str, number: str) -> bool:
    """In `accuracy after 3 epochs: 54`, 3 is not."""
    return not _WORD.search(gap) or gap.rstrip().endswith((":", "=")) or not number.isdecimal()


def _for_any_epoch(gap: str) -> str:
    """`after 1 epoch` and `after 2 epochs` differ in more than the number."""
    if not re.search(r"(?<![^\W\d])(?<!\d)\d|(?:epoch|step|ep|it|iter)\d", gap, re.I):
        return re.sub(r"\s+", r"\\s*", _escaped(gap.rstrip())) + r"\s*"
    ending = re.search(r"[^\w\s]\s*$|[^\W\d]+\s+$", gap)
    return rf".*?{_escaped(ending[0].strip())}\s*" if ending else r".*?\d\s+"


def _escaped(text: str) -> str:
    return re.escape(text).replace("\\ ", " ").replace("\\\t", "\t")
