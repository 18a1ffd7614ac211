"""Expands the W&B macros in a script trial's `command` into an argument list. No shell is involved."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError

DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")

_MACRO = re.compile(r"\$\{(\w+|envvar:[^}]*)\}")
_PYTHON = re.compile(r"(\$\{env\} )?(\$\{interpreter\}|python3?)( -u)?")

# These macros expand to several arguments. Each function returns the arguments for one parameter.
_FLAGS: dict[str, Callable[[str, Any], list[str]]] = {
    "args": lambda name, value: [f"--{name}={value}"],
    "args_no_hyphens": lambda name, value: [f"{name}={value}"],
    "args_no_equals": lambda name, value: [f"--{name}", f"{value}"],
    "args_no_boolean_flags": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
    "args_dotted": lambda name, value: hydra_overrides(name, value),
    "args_append_hydra": lambda name, value: [f"+{name}={value}"],
    "args_override_hydra": lambda name, value: [f"++{name}={value}"],
}
# Hydra cannot parse a dict as Python prints it, so a Hydra script gets dotted names from these macros too.
_HYDRA_PREFIXES = {"args_no_hyphens": "", "args_append_hydra": "+", "args_override_hydra": "++"}
_HYDRA_WORD = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z/][a-z0-9_/.-]*", re.IGNORECASE | re.ASCII)
MULTI_ARGUMENT_MACROS = tuple(_FLAGS)
SINGLE_ARGUMENT_MACROS = ("env", "interpreter", "program", "args_json", "args_json_file")


def macro_names(word: str) -> list[str]:
    """Return the names of the macros in one word of a command."""
    return _MACRO.findall(word)


def hydra_overrides(name: str, value: Any) -> list[str]:
    """Return `optim.lr=0.1` for each value in a parameter, written so that Hydra reads the same value."""
    if isinstance(value, dict) and value:
        return [each for key, inner in value.items() for each in hydra_overrides(f"{name}.{key}", inner)]
    return [f"{name}={_hydra_value(value)}"]


def _hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra_value(inner)}" for key, inner in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if _HYDRA_WORD.fullmatch(value):
        return value
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + (m[2] and "\\'"), value) + "'"


def python_words(command: Sequence[str]) -> int:
    """If the command just gives the program to the workers' Python, return its count of words before that."""
    for count, word in enumerate(command):
        if word == "${program}":
            return count if _PYTHON.fullmatch(" ".join(command[:count])) else 0
    return 0


def expand(
    command: Sequence[str],
    program: str,
    params: Mapping[str, Any],
    environment: Mapping[str, str],
    json_file: Path,
    uses_hydra: bool = False,
) -> list[str]:
    """Return the command with its macros expanded.

    There is only one pass, so a parameter value that looks like a macro is not expanded. Unknown macros, such
    as Hydra's own `${name}`, are left as they are.
    """
    single = dict(
        zip(
            SINGLE_ARGUMENT_MACROS,
            ["/usr/bin/env", sys.executable, program, json.dumps(params), str(json_file)],
            strict=True,
        )
    )

    def value(found: re.Match[str]) -> str:
        kind, _, variable = found[1].partition(":")
        if kind != "envvar":
            return single.get(kind, found[0])
        if variable not in environment:
            raise TrainingError(
                f"`command` names the variable {variable}, which is not set where the workers run"
            )
        return environment[variable]

    def flags(macro: str, name: str, value: Any) -> list[str]:
        if uses_hydra and macro in _HYDRA_PREFIXES and isinstance(value, dict):
            return [_HYDRA_PREFIXES[macro] + each for each in hydra_overrides(name, value)]
        return _FLAGS[macro](name, value)

    arguments = []
    for word in command:
        if (whole := _MACRO.fullmatch(word)) and whole[1] in _FLAGS:
            arguments += [flag for pair in params.items() for flag in flags(whole[1], *pair)]
        else:
            arguments.append(_MACRO.sub(value, word))
    return arguments
