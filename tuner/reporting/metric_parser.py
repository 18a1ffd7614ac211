"""Finds the metrics in a line that a script has printed."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tuner.metrics import Metrics
from tuner.reporting.reports import MAX_METRICS, MAX_NAME_LENGTH

_NAME = r"[^\W\d][\w./@-]*(?:\([\w./@%-]+\))?"
_NUMBER = r"(?i:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))"
# How torch, NumPy, JAX, TensorFlow and the standard library print one number.
_WRAPPER = r"(?:tensor|[aA]rray|tf\.Tensor|Decimal|(?:np|numpy)\.(?:float|u?int)\d+)"
_VALUE = rf"(?:{_WRAPPER}\()?(?P<open>\[+ ?|['\"])?(?P<number>{_NUMBER})%?(?(open) ?[\]'\"])"
_END = r"[.:]?(?:[\s;|)\]]|,(?!\d)|$)"
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MAPPING_START = re.compile(r"\{|(?:OrderedDict|defaultdict|Counter)\(")
_TENSORFLOW_SCALAR = re.compile(rf"<tf\.Tensor: [^<>]*numpy=({_NUMBER})>")
_OBJECT = re.compile(r"<\w[^<>]*>")  # such as grad_fn=<MeanBackward0>, which is not Python
_INNER_MAPPING_START = re.compile(r"""\{\s*['"]|OrderedDict\(\[""")
_SPLIT = re.compile(
    r"\b(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|eval(?:uation)?|dev|best)\b(?!\.py)", re.I
)
_ARGUMENTS = "Namespace("  # printed argparse arguments are not metrics


class MetricParser:
    """Parses `name=value` pairs, JSON objects and printed dicts.

    The sweep's own metric is recognized whatever characters its name has, including spaces.
    """

    def __init__(self, metric: str | None) -> None:
        names = f"{re.escape(metric)}|{_NAME}" if metric else _NAME
        # The pattern does not match --lr=0.1, epoch=1/10, took=3s, size=1,024 or version=1.2.3.
        self._pair = re.compile(rf"(?<![^\s,;:|(\[])(?P<name>{names}) ?= ?{_VALUE}(?={_END})")
        self._metric = metric or ""
        # As Keras writes it. "val loss: 0.3" gives another metric than `loss`, so no word may come before.
        self._colon = re.compile(
            rf"(?:^|[-,;|(\[\]\d:%>]\s|[|(\[\t]|\s\s)\s*{re.escape(self._metric)}\s*:\s*{_VALUE}(?={_END})"
        )
        self._mention = re.compile(
            rf"(?<![\w./@-]){re.escape(self._metric)}['\"]?(?:\s*[:=][^,]{{0,40}}?|\s+)(?:-?\.?\d|nan\b)"
        )

    def may_hold_metrics(self, text: str) -> bool:
        """A quick test, which lets most lines of a long log pass unparsed."""
        return "=" in text or "{" in text or "Dict(" in text or bool(self._metric and self._metric in text)

    def metrics(self, line: str) -> Metrics:
        line = visible(line)
        if _MAPPING_START.match(line):
            found = _numbers_in(_parse_mapping(line), "")
        elif line.startswith(_ARGUMENTS):
            return {}
        else:
            found = ((pair["name"], float(pair["number"])) for pair in self._pair.finditer(line))
        return _usable(found)

    def inner_dict(self, line: str) -> tuple[str, Metrics]:
        """Read a line such as `epoch 3 val: {'loss': 0.3}`. Returns `val` here, and the dict's metrics."""
        line = visible(line)
        if line.startswith(_ARGUMENTS) or not (start := _INNER_MAPPING_START.search(line)):
            return "", {}
        text = line[start.start() : line.rfind("}" if start[0][0] == "{" else ")") + 1]
        return split_in(line[: start.start()]), _usable(_numbers_in(_parse_mapping(text), ""))

    def value_after_colon(self, line: str) -> float | None:
        """Return the value of the sweep's metric in a line such as `loss: 0.3 - val_acc: 0.9`."""
        found = list(self._colon.finditer(visible(line))) if self._metric and self._metric in line else []
        return float(found[0]["number"]) if len(found) == 1 else None

    def mentions_metric(self, line: str) -> bool:
        """Return whether a person would read a value of the sweep's metric in this line."""
        line = visible(line)
        return bool(self._metric and not line.startswith(_ARGUMENTS) and self._mention.search(line))


def split_in(text: str) -> str:
    """The last word that says which data or model a result is of, such as `val`, in lower case."""
    return "".join(_SPLIT.findall(text)[-1:]).lower()


def visible(line: str) -> str:
    """The line as a terminal shows it. A progress bar rewrites its line with carriage returns."""
    return _COLOURS.sub("", line).rstrip().rpartition("\r")[2].strip()


def _usable(found: Iterator[tuple[str, float]]) -> Metrics:
    named = (
        (name, value) for name, value in found if name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
    )
    return dict(islice(named, MAX_METRICS))


def _parse_mapping(line: str) -> object:
    """Parse the line as JSON, or as a dict that Python has printed. Return None if it is neither."""
    for read in (json.loads, _from_python, _from_python_with_objects):
        with suppress(ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError):
            return read(line)
    return None


def _from_python_with_objects(line: str) -> object:
    return _from_python(_OBJECT.sub("None", _TENSORFLOW_SCALAR.sub(r"\1", line)))


def _from_python(line: str) -> object:
    with warnings.catch_warnings(action="ignore"):
        return _value_of(ast.parse(line, mode="eval").body)


def _value_of(node: ast.expr | None, in_array: bool = False) -> object:
    """Return a number, a text or a dict, and None for anything else. Nothing is evaluated."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _value_of(operand), int | float):
            return -number
        case ast.List([only]) if in_array:
            return _value_of(only, in_array)
        case ast.Dict(keys, values):
            return {_value_of(key): _value_of(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("OrderedDict"), [ast.List(items)]):
            pairs = (item.elts for item in items if isinstance(item, ast.Tuple))
            return {_value_of(key): _value_of(value) for key, value in pairs}
        case ast.Call(ast.Name("OrderedDict" | "defaultdict" | "Counter"), [*_, mapping]):
            return _value_of(mapping)
        case ast.Call(ast.Name("Fraction"), [above, below]):
            return ast.literal_eval(above) / ast.literal_eval(below)
        case ast.Call(function, [first, *_]) if re.fullmatch(_WRAPPER, ast.unparse(function)):
            return _value_of(first, in_array=True)
    return None


def _numbers_in(mapping: object, prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in mapping.items() if isinstance(mapping, dict) else ():
        if type(value) is float or (type(value) is int and abs(value) < 1e308):
            yield f"{prefix}{key}", value
        elif isinstance(value, str) and re.fullmatch(_NUMBER, value):
            yield f"{prefix}{key}", float(value)
        else:
            yield from _numbers_in(value, f"{prefix}{key}.")
