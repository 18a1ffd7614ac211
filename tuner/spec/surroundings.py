"""The keys that give a trial its folder and its environment variables."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tuner.spec.section import InvalidKeyError, Section

# They are sent to a fork server in one message.
MAX_VARIABLE_BYTES = 16_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_PATH_BYTES = 255
_SET_ON_SUBMISSION = "The SDK and the command set this."


class Git(Section):
    commit: str = Field(pattern="^[0-9a-f]{40,64}$")
    dirty: bool = Field(description="Whether the repository had changes or new files.")


class Origin(Section):
    machine: str = Field(max_length=100, description="Identifies the submitter's machine.")
    folder: str = Field(max_length=4096, description="The uploaded folder's path there.")
    file: str | None = Field(default=None, max_length=4096, description="The sweep file's path there.")
    job: str | None = Field(
        default=None,
        max_length=100,
        description="The SLURM job that ran it, whose nodes all have the folder.",
    )
    git: Git | None = Field(default=None, description="The state of the repository that holds the folder.")


class SurroundingKeys(Section):
    root: str | None = Field(
        default=None, min_length=1, description="The folder to upload, relative to the sweep file's."
    )
    workdir: Literal["shared", "trial"] = Field(
        default="trial",
        description="Whether each trial has its own view of the project, or all work in one copy of it.",
    )
    share: list[str] | None = Field(
        default=None,
        max_length=100,
        description="Folders of the project that all trials read and write in common, such as downloads.",
    )
    env: dict[str, str] | None = Field(
        default=None,
        description="Environment variables for the trials.",
        json_schema_extra={"additionalProperties": {"type": ["string", "number", "boolean"]}},
    )
    secrets: list[str] | None = Field(
        default=None,
        description="Variables that the trials get from the submitter's environment. Over REST, a mapping of "
        "names to values.",
        json_schema_extra={
            "anyOf": [
                {"type": "array", "items": {"type": "string"}},
                {"type": "object", "additionalProperties": {"type": "string"}},
                {"type": "null"},
            ]
        },
    )
    origin: Origin | None = Field(default=None, description=_SET_ON_SUBMISSION)
    python: str | None = Field(
        default=None,
        pattern=r"^\d+\.\d+$",
        description=f"The version of Python that a pickled function needs. {_SET_ON_SUBMISSION}",
    )

    @field_validator("share", mode="before")
    @classmethod
    def _check_share(cls, share: Any) -> Any:
        names = [share] if isinstance(share, str) else share
        if not isinstance(names, list):
            return names
        names = [str(name) if type(name) is int else name for name in names]
        if not all(isinstance(name, str) for name in names):
            return names
        paths = [PurePosixPath(name.replace("\\", "/")) for name in names]
        for index, (name, path) in enumerate(zip(names, paths, strict=True)):
            if problem := _problem_with_shared(path):
                raise InvalidKeyError(index, message=f"{name!r} {problem}")
        return [str(path) for path in dict.fromkeys(paths) if not {*path.parents} & {*paths}]

    @field_validator("env", mode="before")
    @classmethod
    def _check_env(cls, env: Any) -> Any:
        if isinstance(env, list):
            raise ValueError("must be a mapping, such as {HF_HOME: /data/hf}")
        if not isinstance(env, dict):
            return env
        texts = {name: _as_text(value) for name, value in env.items()}
        _check_variables(texts)
        return texts

    @field_validator("secrets", mode="before")
    @classmethod
    def _keep_only_names(cls, secrets: Any) -> Any:
        """No message quotes what was given, which may be a value."""
        if isinstance(secrets, dict):
            _check_variables(secrets)
            for name in (name for name, value in secrets.items() if not value.strip()):
                raise InvalidKeyError(name, message="is empty")
            return list(secrets)
        if not isinstance(secrets, list | None):
            raise ValueError("must be a list of variables' names, such as [HF_TOKEN]")
        for index, name in enumerate(secrets or ()):
            if problem := _problem_with(name):
                raise InvalidKeyError(index, message=problem)
        return secrets and list(dict.fromkeys(secrets))

    @model_validator(mode="after")
    def _check_each_variable_is_given_once(self) -> Self:
        for name in (name for name in self.secrets or () if name in (self.env or {})):
            raise InvalidKeyError("env", name, message="is also one of the `secrets`: remove it here")
        return self


def _problem_with_shared(path: PurePosixPath) -> str | None:
    if not path.parts:
        return "is the whole project: name folders in it, or use `workdir: shared`"
    if path.is_absolute() or ".." in path.parts or path.parts[0] == "~":
        return "must be a path inside the project, such as data. What lies outside it is shared already"
    if {*"*?"} & {*str(path)}:
        return "must name one folder, without a pattern"
    if not str(path).isprintable() or len(str(path).encode()) > _MAX_PATH_BYTES:
        return f"must be a folder's path, of at most {_MAX_PATH_BYTES} bytes of printable text"
    return None


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _check_variables(variables: Mapping[str, Any]) -> None:
    for name, value in variables.items():
        if problem := _problem_with(name):
            raise InvalidKeyError(name, message=problem)
        if not isinstance(value, str):
            raise InvalidKeyError(name, message="must be text: put it in quotes")
        if "\0" in value:
            raise InvalidKeyError(name, message="cannot hold a NUL character")
    size = sum(len(f"{name}={value}".encode(errors="replace")) + 8 for name, value in variables.items())
    if size > MAX_VARIABLE_BYTES:
        raise ValueError(f"the variables hold over {MAX_VARIABLE_BYTES:,} bytes: put long texts in a file")


def _problem_with(name: Any) -> str | None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return "must be a variable's name, of letters, digits and _"
    if name == "CUDA_VISIBLE_DEVICES":
        return "is set by the service, which assigns the GPUs: ask for them with `workers.gpus`"
    return "is reserved, as are all names that begin with TUNER_" if name.startswith("TUNER_") else None
