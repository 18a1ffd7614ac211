"""The sweep file's keys and the rules between them."""

import posixpath
from itertools import count, takewhile
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tuner.errors import Mistake
from tuner.resources import Resources
from tuner.spec.parameters import Parameter, key_path, leaves
from tuner.spec.section import KeyMistake, Section

MAX_TRIALS = 10**9
_LAST_RUNG = 10**9


class Metric(Section):
    name: str = Field(min_length=1)
    goal: Literal["minimize", "maximize"] = "minimize"


class EarlyTerminate(Section):
    type: Literal["hyperband"]
    min_iter: int | None = Field(default=None, ge=1, le=_LAST_RUNG)
    max_iter: int | None = Field(default=None, ge=2, le=_LAST_RUNG)
    s: int | None = Field(default=None, ge=1, le=100)
    eta: float = Field(default=3, ge=1.1, le=1000)

    @model_validator(mode="after")
    def _has_rungs(self) -> Self:
        if self.min_iter and (self.max_iter or self.s):
            raise KeyMistake("min_iter", message="give either `min_iter`, or `max_iter` with `s`")
        if not self.min_iter and not (self.max_iter and self.s):
            key = "s" if self.max_iter else "min_iter"
            raise KeyMistake(key, message="is required: give either `min_iter`, or `max_iter` with `s`")
        return self

    @property
    def rungs(self) -> list[int]:
        """The counts of reports at which a trial is judged, in rising order."""
        if self.max_iter and self.s:
            marks = [self.max_iter / self.eta**i for i in range(1, self.s + 1)]
        else:
            rising = ((self.min_iter or 1) * self.eta**i for i in count())
            marks = list(takewhile(lambda mark: mark <= _LAST_RUNG, rising))
        return sorted({max(1, int(mark)) for mark in marks})


class Workers(Section):
    min: int = Field(default=1, ge=1)
    max: int = Field(default=1, ge=1, description="Defaults to `shards`.")
    cpus: int = Field(default=1, ge=1, le=1024)
    gpus: int = Field(default=0, ge=0, le=64)

    @property
    def each(self) -> Resources:
        return Resources(self.cpus, self.gpus)

    @property
    def device(self) -> str:
        """A worker sees only its own GPUs, so its first is always number 0."""
        return "cuda:0" if self.gpus else "cpu"

    def shortage(self, slots: int, gpus: int | None, workers: int | None = None) -> Mistake | None:
        """Why a trial could never run: at its least size, or at `workers`. `gpus` may be unknown yet."""
        needed = self.each * (workers or self.min)
        if needed.cpus > slots:
            key, lack = "cpus", f"{needed.cpus} slots, and the service has {slots} (see --slots)"
        elif gpus is not None and needed.gpus > gpus:
            key, lack = "gpus", f"{needed.gpus} GPUs, and the service has {gpus}"
        else:
            return None
        key = "workers" if workers else "workers.min" if self.min > 1 else f"workers.{key}"
        return Mistake(key, f"a trial would need {lack}")


class Sync(Section):
    type: Literal["all_reduce"] = "all_reduce"


class SweepSpec(Section):
    name: str | None = Field(default=None, min_length=1, max_length=200)
    description: str | None = None
    project: str | None = None
    entity: str | None = None
    entrypoint: str
    code: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    method: Literal["grid", "random"]
    metric: Metric | None = None
    run_cap: int | None = Field(default=None, ge=1, le=MAX_TRIALS)
    seed: int = 0
    parameters: dict[str, Parameter] = Field(default={})
    early_terminate: EarlyTerminate | None = None
    workers: Workers = Field(default_factory=Workers)
    shards: int = Field(default=4, ge=1, le=1024)
    sync: Sync = Field(default_factory=Sync)
    shard_optimizer: bool = False

    @property
    def entry_file(self) -> str | None:
        """The entrypoint's file within the code, or None if it names a module."""
        source = self.entrypoint.rpartition(":")[0]
        return source if source.endswith(".py") else None

    @property
    def rungs(self) -> list[int]:
        return self.early_terminate.rungs if self.early_terminate else []

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump(mode="json").items() if value is not None}

    @field_validator("name", "project", "entity", mode="before")
    @classmethod
    def _numbers_are_labels_too(cls, label: Any) -> Any:
        return str(label) if type(label) is int else label

    @field_validator("entrypoint")
    @classmethod
    def _names_a_function(cls, entrypoint: str) -> str:
        source, _, function = entrypoint.rpartition(":")
        is_file = source.endswith(".py")
        if not function.isidentifier() or not (is_file or all(map(str.isidentifier, source.split(".")))):
            raise ValueError("must name a function, as train.py:train or package.module:function")
        if is_file:
            source = posixpath.normpath(source)
            if source.startswith(("/", "../")):
                raise ValueError("the file must be in the sweep file's folder, or below it")
        return f"{source}:{function}"

    @field_validator("shard_optimizer")
    @classmethod
    def _optimizer_is_whole(cls, sharded: bool) -> bool:
        if sharded:
            raise ValueError("this version cannot shard optimizers: set it to false")
        return sharded

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if "max" not in self.workers.model_fields_set:
            self.workers.max = self.shards
        for key in ("min", "max"):
            if getattr(self.workers, key) > self.shards:
                message = f"is above `shards` ({self.shards}), and every worker needs a shard: raise `shards`"
                raise KeyMistake("workers", key, message=message)
        if self.workers.min > self.workers.max:
            raise KeyMistake("workers", "min", message=f"is above `max` ({self.workers.max})")
        if self.early_terminate and not self.metric:
            raise KeyMistake("metric", message="is required by `early_terminate`")
        if self.method == "random" and not self.run_cap:
            raise KeyMistake("run_cap", message="is required by a random search: add it, or pass --run-cap")
        for names, parameter in leaves(self.parameters):
            if (
                self.method == "grid"
                and parameter.choices is None
                and parameter.distribution != "int_uniform"
            ):
                message = f"a grid cannot run through {parameter.distribution}"
                raise KeyMistake(*key_path(names), message=f"{message}: list `values`, or use method: random")
        return self
