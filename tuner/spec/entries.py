"""What a trial runs: a function, named by `entrypoint`, or a script, named by `program` and `command`."""

import posixpath
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from tuner.runtime import macros
from tuner.spec.section import InvalidKeyError, Section, suggest

_OUTSIDE = (
    "is outside the uploaded folder: upload the project's root, as with `root: ..`, and give its path from "
    "there"
)


class EntryKeys(Section):
    entrypoint: str | None = Field(default=None, description="train.py:train, or package.module:function.")
    program: str | None = Field(
        default=None, min_length=1, description="A script to run instead of an `entrypoint`."
    )
    command: list[str | int | float | bool] | None = Field(
        default=None, min_length=1, description="The command that runs the script, as a list."
    )

    @property
    def target(self) -> str:
        return self.entrypoint or self.program or ""

    @property
    def script_command(self) -> tuple[str, ...]:
        """The command that runs the script, or an empty tuple if the trial is a function."""
        return () if self.entrypoint else tuple(map(str, self.command or macros.DEFAULT_COMMAND))

    @property
    def entry_key(self) -> str:
        return "entrypoint" if self.entrypoint else "program"

    @property
    def entry_file(self) -> str | None:
        """The file that the uploaded code must contain, or None for a module or an installed program."""
        source = self.entrypoint.rpartition(":")[0] if self.entrypoint else self.program or ""
        if not self.entrypoint and (
            source.startswith("/") or not any("${program}" in word for word in self.script_command)
        ):
            return None
        return (
            posixpath.normpath(source)
            if source.endswith((".py",) if self.entrypoint else (".py", ".sh"))
            else None
        )

    @field_validator("entrypoint")
    @classmethod
    def _check_entrypoint(cls, entrypoint: str | None) -> str | None:
        if entrypoint is None:
            return None
        source, _, function = entrypoint.rpartition(":")
        is_file = source.endswith(".py")
        if not function.isidentifier() or not (is_file or all(map(str.isidentifier, source.split(".")))):
            script = (
                f". To run it as a script, write program: {entrypoint}" if entrypoint.endswith(".py") else ""
            )
            raise ValueError(f"must name a function, as train.py:train or package.module:function{script}")
        if is_file:
            source = posixpath.normpath(source)
            if source.startswith(("/", "../")):
                raise ValueError(_OUTSIDE)
        return f"{source}:{function}"

    @field_validator("program")
    @classmethod
    def _check_program(cls, program: str | None) -> str | None:
        if program and posixpath.normpath(program).startswith("../"):
            raise ValueError(_OUTSIDE)
        return program

    @field_validator("command", mode="before")
    @classmethod
    def _check_command(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError("must be a list with one argument on each line, since no shell splits it")
        for index, word in enumerate(command if isinstance(command, list) else ()):
            if not isinstance(word, str | int | float):
                raise InvalidKeyError(index, message="must be one argument: put it in quotes")
            for name in macros.macro_names(str(word)):
                is_whole = word == f"${{{name}}}"
                if name in macros.MULTI_ARGUMENT_MACROS and not is_whole:
                    raise InvalidKeyError(
                        index, message=f"${{{name}}} gives several arguments, so it needs a line of its own"
                    )
                if (
                    is_whole
                    and name not in (known := macros.SINGLE_ARGUMENT_MACROS + macros.MULTI_ARGUMENT_MACROS)
                    and ":" not in name
                ):
                    raise InvalidKeyError(index, message=f"unknown macro: {suggest(name, known)}")
        return command

    @model_validator(mode="after")
    def _check_function_or_script(self) -> Self:
        if self.entrypoint and (self.program or self.command):
            key = "program" if self.program else "command"
            raise InvalidKeyError(key, message="is for a script, and cannot be combined with `entrypoint`")
        if not (self.entrypoint or self.program or self.command):
            raise InvalidKeyError(
                "entrypoint",
                message="the file names nothing to run. A W&B file for `wandb.agent(function=...)` has no "
                "program: add `program: train.py`, or for a function `entrypoint: train.py:train`",
            )
        if not self.target and any("${program}" in word for word in self.script_command):
            raise InvalidKeyError("program", message="is required by ${program} in `command`")
        return self
