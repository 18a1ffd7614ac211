"""Turns pydantic's errors into messages about the sweep file, and finds the errors that pydantic skips."""

import json
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError

from tuner.spec.methods import AdaptiveBatch, Sync
from tuner.spec.parameters import Parameter
from tuner.spec.policies import Constraint, EarlyTerminate, Metric, Pbt
from tuner.spec.reader import KeyPath
from tuner.spec.section import InvalidKeyError, Section, suggest
from tuner.spec.surroundings import Origin
from tuner.spec.sweep import SweepSpec, Workers

_SECTIONS: dict[str | int, type[Section]] = {
    "metric": Metric,
    "metrics": Metric,
    "constraints": Constraint,
    "early_terminate": EarlyTerminate,
    "pbt": Pbt,
    "workers": Workers,
    "sync": Sync,
    "adaptive_batch": AdaptiveBatch,
    "parameters": Parameter,
    "origin": Origin,
}

_EXPECTED_TYPES = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}
_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "unknown key",
    "too_short": "cannot be empty",
    "string_too_short": "cannot be empty",
}

# Valid values that replace an invalid key, so that the rest of the file can be checked. An invalid key that
# is not listed here is removed.
_PLACEHOLDERS: dict[str | int, dict[str, Any]] = {
    "method": {"method": "random", "run_cap": 1, "pbt": None},
    "metric": {"metric": {"name": "metric"}},
    "metrics": {"metric": {"name": "metric"}},
    "run_cap": {"run_cap": 1},
    "shards": {"shards": 1024},
    **{
        key: {"entrypoint": "a:b", "program": None, "command": None}
        for key in ("entrypoint", "program", "command")
    },
}
_MAX_PASSES = 30


def all_errors(data: dict[str, Any], invalid: ValidationError) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and the message of every error in the file.

    Pydantic checks rules between keys only when each key is valid, and stops at the first rule that fails.
    So this replaces the invalid keys and validates again, until no new error appears.
    """
    data, is_space_changed = dict(data), False
    seen: set[KeyPath] = set()
    for _ in range(_MAX_PASSES):
        found = [each for each in map(explain, invalid.errors()) if each[0] not in seen]
        # After a parameter has been replaced, errors in keys that refer to parameters may be spurious.
        yield from (
            each for each in found if not (is_space_changed and {"when", "try_first", "mutate"} & {*each[0]})
        )
        seen.update(path for path, _ in found)
        for path, _ in found:
            is_space_changed |= path[:1] == ("parameters",)
            _replace_invalid(data, path)
        try:
            SweepSpec.model_validate(data)
        except ValidationError as further:
            if not found:
                return
            invalid = further
        else:
            return


def _replace_invalid(data: dict[str, Any], path: KeyPath) -> None:
    key = path[0] if path else ""
    if key == "parameters" and len(path) > 1 and isinstance(data.get("parameters"), dict):
        data["parameters"] = data["parameters"] | {path[1]: {"value": 0}}
        return
    data.pop(str(key), None)
    data.update(_PLACEHOLDERS.get(key, {}))
    if key not in SweepSpec.model_fields:  # do not also report a misspelt key as missing
        for meant in get_close_matches(str(key).lower(), SweepSpec.model_fields, n=1):
            data.update({} if meant in data else _PLACEHOLDERS.get(meant, {}))


def explain(error: Mapping[str, Any]) -> tuple[KeyPath, str]:
    path: KeyPath = error["loc"]
    kind, given = error["type"], error["input"]
    section = _SECTIONS.get(path[0], SweepSpec) if len(path) > 1 else SweepSpec
    if section in (Sync, AdaptiveBatch) and len(path) > 2:
        section = Parameter  # a swept setting
    is_parameter = isinstance(given, dict) and not given.keys().isdisjoint(Parameter.model_fields)
    if (
        path[:1] == ("parameters",)
        and len(path) > 1
        and len(path) % 2
        and path[-1] != "parameters"
        and is_parameter
    ):
        return path, f"is indented under {path[-2]!r}: unindent it, or nest it under a `parameters` key"
    if kind == "value_error":
        cause = error["ctx"]["error"]
        path += cause.path if isinstance(cause, InvalidKeyError) else ()
    if kind == "extra_forbidden":
        return path, f"unknown key: {suggest(str(path[-1]), section.model_fields)}"
    if kind == "literal_error":
        options = get_args(section.model_fields[str(path[-1])].annotation)
        options = get_args(options[0]) or options  # the key may also be None
        if path == ("method",) and given in ("hyperband", "asha"):
            return path, f"{given} stops trials early: use method: random, and add `early_terminate`"
        return path, f"{given!r} is not supported: {suggest(str(given), options)}"
    return path, in_plain_words(error)


def in_plain_words(error: Mapping[str, Any]) -> str:
    """The message for an error of any pydantic model, to follow the key's name."""
    kind = error["type"]
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind in _EXPECTED_TYPES:
        given = json.dumps(error["input"], ensure_ascii=False, default=str)
        return f"must be {_EXPECTED_TYPES[kind]}, not {given[:60]}"
    message = _MESSAGES.get(kind, str(error["msg"]))
    return message.replace("Input should", "must").replace("String should", "must")
