"""Loads a sweep from a file, a text or a dict, and reports every validation error with its key and line."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tuner.errors import InputError, Mistake, SpecError
from tuner.runtime import macros
from tuner.runtime.methods import Methods
from tuner.spec import domains, messages, reader
from tuner.spec.distributions import EXPONENT_BOUNDS
from tuner.spec.methods import MethodKeys
from tuner.spec.reader import Document
from tuner.spec.sweep import SweepSpec


@dataclass(frozen=True)
class Loaded:
    spec: SweepSpec
    warnings: list[str]


def load(sweep: str | os.PathLike[str] | Mapping[str, Any], *, run_cap: int | None = None) -> Loaded:
    if isinstance(sweep, Mapping):
        return load_dict(sweep, run_cap=run_cap)
    return load_file(Path(sweep), run_cap=run_cap)


def load_file(path: Path, *, run_cap: int | None = None) -> Loaded:
    try:
        with path.open("rb") as file:
            content = file.read(reader.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the sweep file {path}: {error.strerror}") from error
    return load_text(content, run_cap=run_cap)


def load_dict(data: Mapping[str, Any], *, run_cap: int | None = None) -> Loaded:
    def to_json_value(value: Any) -> Any:
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        raise TypeError(f"{value!r} cannot be written as JSON")

    try:
        text = json.dumps(dict(data), default=to_json_value)
    except (TypeError, ValueError) as error:
        raise SpecError([Mistake("", f"a sweep can hold only plain data: {error}")]) from error
    return load_text(text, run_cap=run_cap)


def load_text(content: bytes | str, *, run_cap: int | None = None, code: str | None = None) -> Loaded:
    document = reader.read(content)
    if document.data is None:
        raise SpecError([Mistake("", "the sweep file is empty")])
    if not isinstance(document.data, dict):
        raise SpecError([Mistake("", "a sweep file is a mapping with `entrypoint`, `method` and so on")])
    overrides = {key: value for key, value in (("run_cap", run_cap), ("code", code)) if value is not None}
    try:
        spec = SweepSpec.model_validate(document.data | overrides)
    except ValidationError as invalid:
        found = [document.error_at(*each) for each in messages.all_errors(document.data | overrides, invalid)]
        raise SpecError(sorted(found, key=lambda error: error.line or 0)) from None
    return Loaded(spec, document.warnings + list(_warnings(spec, document)))


def load_methods(keys: Mapping[str, Any]) -> Methods:
    """Validate the training-method keys of a single trial that runs outside a sweep."""
    try:
        checked = MethodKeys.model_validate(keys)
    except ValidationError as invalid:
        explained = map(messages.explain, invalid.errors())
        raise SpecError([Mistake(".".join(map(str, path)), text) for path, text in explained]) from None
    if swept := checked.swept_settings:
        raise SpecError(
            [Mistake(name, "must be one number, because a single trial cannot sweep it") for name in swept]
        )
    return checked.methods({})


def missing_entry_file(spec: SweepSpec, code: Path) -> Mistake | None:
    """Return an error if `code`, a folder or one file, lacks the file that the sweep runs."""
    if not spec.entry_file:
        return None
    found = code.name == spec.entry_file if code.is_file() else (code / spec.entry_file).is_file()
    message = (
        f"there is no file {spec.entry_file} in {code.absolute()}. To upload another folder, pass --code"
    )
    return None if found else Mistake(spec.entry_key, message)


def _warnings(spec: SweepSpec, document: Document) -> Iterator[str]:
    if len(spec.first_points) > spec.trial_count:
        message = f"only the first {spec.trial_count} will run, since that is the `run_cap`"
        yield str(document.error_at(("try_first",), message))
    if spec.early_terminate and spec.early_terminate.strict is not None:
        yield str(document.error_at(("early_terminate", "strict"), "has no effect here"))
    if (
        spec.script_command
        and spec.parameters
        and not any(
            name.startswith("args") for word in spec.script_command for name in macros.macro_names(word)
        )
    ):
        yield str(document.error_at(("command",), "passes no parameters to the script: add ${args}"))
    if spec.pbt and spec.trial_count == 1:
        yield str(
            document.error_at(("run_cap",), "is the size of the population, and pbt needs at least 2 trials")
        )
    for leaf in spec.space.leaves:
        path, parameter, name = spec.path_of(leaf), leaf.parameter, leaf.parameter.distribution
        if name in EXPONENT_BOUNDS:
            low, high = domains.bounds(parameter)
            message = (
                f"{name} takes natural logarithms as bounds, so values run from {low:.4g} to {high:.4g}. "
                f"To give the values themselves, use {name}_values"
            )
            yield str(document.error_at(path, message))
        if len(domains.distinct(parameter.values)) < len(parameter.values):
            effect = "a grid runs it once" if spec.method == "grid" else "it will be drawn more often"
            yield str(document.error_at((*path, "values"), f"a choice is repeated; {effect}"))
