"""Loads a sweep from a file, a text or a dict, and reports every validation error with its key and line."""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from tuner.errors import InputError, Mistake, SpecError
from tuner.runtime.methods import Methods
from tuner.spec import doubts, messages, objectives, patterns, reader, slips
from tuner.spec.methods import MethodKeys
from tuner.spec.sweep import SweepSpec

# Says whether the code of the sweep with these keys has an Optuna objective.
HasObjective = Callable[[Mapping[str, Any]], bool]

_NOTHING_TO_SEARCH = "is required by method: bayes, which has nothing to search without it"
_IF_OBJECTIVE = ". If the function is an Optuna objective, whose code was not found, add `optuna: true`"


@dataclass(frozen=True)
class Loaded:
    spec: SweepSpec
    warnings: list[str]
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # if the sweep gave their values
    imports_gpu_framework: bool = False  # as the service has found, if the sweep does not state its GPUs


def load(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    upload: Path | None = None,
    files: Mapping[str, bytes] | None = None,
    **overrides: Any,
) -> Loaded:
    """`files` are uploaded with a dict."""
    if not isinstance(sweep, Mapping):
        return load_file(Path(sweep), upload, **overrides)

    def has_objective(keys: Mapping[str, Any]) -> bool:
        folder = upload or (Path(root) if isinstance(root := keys.get("root"), str) else None)
        return objectives.is_in((files or {}).values()) or bool(folder and objectives.is_in_path(folder))

    return load_text(as_json(sweep), has_objective, **overrides)


def load_file(path: Path, upload: Path | None = None, **overrides: Any) -> Loaded:
    """`upload` is the folder that is uploaded in place of the file's `root`."""
    try:
        with path.open("rb") as file:
            content = file.read(reader.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the sweep file {path}: {error.strerror}") from error
    document = _read(content)
    keys = document.data
    if isinstance(keys.get("secrets"), dict):
        message = "must list only names, because this file is uploaded: export the values in your shell"
        raise SpecError([document.error_at(("secrets",), message)])
    root = upload or path.parent / str(keys.get("root") or ".").replace("\0", "")
    for key in ("entrypoint", "program"):
        if isinstance(entry := keys.get(key), str) and entry.startswith("../"):  # from the file's folder
            keys[key] = Path(os.path.relpath(path.parent / entry, root)).as_posix()
    return _validate(document, overrides, lambda _: objectives.is_in_path(root))


def load_dict(data: Mapping[str, Any], **overrides: Any) -> Loaded:
    return load_text(as_json(data), **overrides)


def as_json(data: Mapping[str, Any]) -> str:
    def to_json_value(value: Any) -> Any:
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        raise TypeError(f"{value!r} cannot be written as JSON")

    try:
        return json.dumps(dict(data), default=to_json_value)
    except (TypeError, ValueError) as error:
        raise SpecError([Mistake("", f"a sweep can hold only plain data: {error}")]) from error


def as_yaml(data: Mapping[str, Any]) -> str:
    """Write a sweep as a file that loads again. Any text that could be taken for a slip is quoted."""

    def quoted(value: Any) -> Any:
        if isinstance(value, dict):
            return {quoted(key): quoted(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(quoted, value))
        needs_quotes = isinstance(value, str) and not slips.is_ordinary(value)
        return DoubleQuotedScalarString(value) if needs_quotes else value

    file = io.StringIO()
    YAML().dump(quoted(dict(data)), file)
    return file.getvalue()


def load_text(
    content: bytes | str, has_objective: HasObjective = lambda _: False, **overrides: Any
) -> Loaded:
    """`overrides` replace the file's keys of the same names, unless they are None."""
    return _validate(_read(content), overrides, has_objective)


def _read(content: bytes | str) -> reader.Document:
    document = reader.read(content)
    if document.data is None:
        raise SpecError([Mistake("", "the sweep file is empty")])
    if not isinstance(document.data, dict):
        raise SpecError([Mistake("", "a sweep file is a mapping with `entrypoint`, `method` and so on")])
    return document


def _validate(document: reader.Document, overrides: Mapping[str, Any], has_objective: HasObjective) -> Loaded:
    keys = document.data | {key: value for key, value in overrides.items() if value is not None}
    entrypoint = keys.get("entrypoint")
    is_asked = isinstance(entrypoint, str) and "optuna" not in keys and _differs_for_objective(keys)
    if is_asked and (has_objective(keys) or objectives.is_in_installed(entrypoint)):
        keys["optuna"] = True
    try:
        spec = SweepSpec.model_validate(keys)
    except ValidationError as invalid:
        raise _refusal(document, messages.all_errors(keys, invalid)) from None
    if document.slips:
        raise _refusal(document, ())
    if spec.method == "bayes" and not (spec.space.leaves or spec.optuna):  # a stored sweep may be so
        raise _refusal(
            document, [(("parameters",), _NOTHING_TO_SEARCH + _IF_OBJECTIVE * bool(spec.entrypoint))]
        )
    if spec.metric and spec.metric.pattern and (part := patterns.slow_part(spec.metric.pattern)):
        message = f"`{part}` can backtrack without end: write it so that a text can match in only one way"
        raise SpecError([document.error_at(("metric", "pattern"), message)])
    warnings = document.warnings + [str(document.error_at(*each)) for each in doubts.of(spec)]
    return Loaded(spec, warnings, keys["secrets"] if isinstance(keys.get("secrets"), dict) else {})


def _differs_for_objective(keys: Mapping[str, Any]) -> bool:
    """Other sweeps learn that they have one when their first trial asks for a parameter."""
    is_bayes = keys.get("method") == "bayes"
    needs_metric = is_bayes or any(map(keys.get, ("early_terminate", "constraints", "pbt")))
    lacks = (is_bayes and not keys.get("parameters")) or (
        needs_metric and not {"metric", "metrics"} & {*keys}
    )
    return lacks or any(map(keys.get, ("try_first", "warm_start", "repeatable")))


def _refusal(document: reader.Document, errors: Iterable[tuple[reader.KeyPath, str]]) -> SpecError:
    """A slip explains the errors at and under its key."""
    slipped = {path for path, _ in document.slips}
    others = [
        (path, text) for path, text in errors if all(path[: n + 1] not in slipped for n in range(len(path)))
    ]
    found = [document.error_at(*each) for each in [*document.slips, *others]]
    return SpecError(sorted(found, key=lambda error: error.line or 0))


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
