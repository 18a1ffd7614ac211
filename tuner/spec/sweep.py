"""The sweep file's keys and the rules between them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, PlainValidator, field_serializer, field_validator, model_validator

from tuner import sizes
from tuner.errors import Mistake
from tuner.machine import Origin
from tuner.metrics import DEFAULT_METRIC, MAX_OBJECTIVES, Bound
from tuner.resources import Resources, exact_gpus, plain_gpus
from tuner.runtime import macros
from tuner.runtime.launch import Job, Launch
from tuner.spec import combinations, first_points
from tuner.spec.durations import Duration
from tuner.spec.entries import EntryKeys
from tuner.spec.lattice import Lattice
from tuner.spec.methods import MethodKeys
from tuner.spec.objectives import Study
from tuner.spec.parameters import Parameter, key_path
from tuner.spec.policies import (
    RECOMMENDED_STOPPING,
    Constraint,
    EarlyTerminate,
    EarlyTerminateOrFalse,
    Metric,
    Pbt,
)
from tuner.spec.section import IGNORED, InvalidKeyError, Section
from tuner.spec.space import Leaf, Point, Space
from tuner.spec.surroundings import SurroundingKeys
from tuner.suggesting import ranges
from tuner.suggesting.ranges import Range

MAX_TRIALS = 10**9
MIN_GPU_FRACTION = 0.01  # each worker's CUDA context alone takes hundreds of MB

_USE_STEPS = "give a function that uses trial.steps as `entrypoint`"
_SEARCH_KEYS = ("early_terminate", "pbt", "repeats", "time_budget", "try_first", "warm_start")
_WANDB_LABEL = re.compile(r"[^/\\#?%:\0]{1,128}")  # wandb.init refuses any other
_GRID_DISTRIBUTIONS = ("constant", "categorical", "int_uniform", "q_uniform")

Bytes = Annotated[int, PlainValidator(sizes.parse, json_schema_input_type=int | str)]


@lru_cache
def _worker_size(cpus: int, gpus: float) -> Resources:
    return Resources(cpus, exact_gpus(gpus))


class Workers(Section):
    min: int = Field(default=1, ge=1)
    max: int = Field(default=1, ge=1, description="Defaults to `shards`.")
    cpus: int = Field(default=1, ge=1, le=1024)
    gpus: float = Field(
        default=0,
        ge=0,
        le=64,
        description="A whole number of GPUs for each worker, or a fraction of one. By default 1 if the code "
        "imports a GPU framework and the service has GPUs.",
        json_schema_extra={"anyOf": [{"type": "integer"}, {"minimum": MIN_GPU_FRACTION, "maximum": 1}]},
    )
    memory: Bytes | None = Field(
        default=None,
        description="What one worker needs, such as 4GiB. By default it is learnt from the sweep's trials.",
    )

    @field_validator("gpus")
    @classmethod
    def _check_gpus(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            choices = f"{math.floor(gpus)} or {math.ceil(gpus)}"
            raise ValueError(f"{gpus} is neither a whole number nor a fraction of one GPU: use {choices}")
        if 0 < gpus < MIN_GPU_FRACTION:
            raise ValueError(f"{gpus} is below the smallest fraction, {MIN_GPU_FRACTION}. For no GPU, use 0")
        return gpus

    @field_serializer("gpus")
    def _keep_whole_numbers_whole(self, gpus: float) -> int | float:
        return gpus if gpus % 1 else int(gpus)

    @property
    def states_gpus(self) -> bool:
        return "gpus" in self.model_fields_set

    @property
    def each(self) -> Resources:
        """The resources of one worker."""
        return _worker_size(self.cpus, self.gpus)

    @property
    def device(self) -> str:
        """The torch device. A worker sees only its own GPUs, so its first GPU is always number 0."""
        return "cuda:0" if self.gpus else "cpu"

    def capacity_error(
        self, nodes: Sequence[Resources], workers: int | None = None, *, gpus_known: bool = True
    ) -> Mistake | None:
        """Return an error if these nodes are too small for a trial with `workers` workers, or by default with
        `min`.
        """
        each, count = self.each if gpus_known else Resources(self.cpus), workers or self.min
        needed, total = each * count, sum(nodes, Resources(0))
        if needed.cpus > total.cpus:
            key, lack = "cpus", f"{needed.cpus} slots, and the service has {total.cpus} (see --slots)"
        elif (gpus := each.gpus_for(count)) > total.gpus:
            key, lack = "gpus", f"{gpus} GPUs, and the service has {total.gpus}"
            if each.gpu_units:
                need = f"{gpus} GPU{'s' * (gpus > 1)} for {count} x {self.gpus}, each on one GPU"
                lack = f"{need}, and the service has {total.gpus}"
        elif (room := sum(node.room_for(each) for node in nodes)) < count:
            size = f"{each.cpus} slots and {plain_gpus(each.gpus)} GPUs"
            key, lack = "cpus", f"{count} x {size}, each on one node, and the nodes have room for {room}"
        else:
            return None
        key = "workers" if workers else "workers.min" if self.min > 1 else f"workers.{key}"
        return Mistake(key, f"a trial would need {lack}")

    def memory_error(self, total: int, workers: int | None = None) -> Mistake | None:
        """The same for one machine, on which trials may take `total` bytes."""
        if not self.memory or (count := workers or self.min) * self.memory <= total:
            return None
        needed = f"{count} x " * (count > 1) + sizes.display(self.memory)
        lack = f"a trial would need {needed} of memory, and the service has {sizes.display(total)}"
        return Mistake("workers" if workers else "workers.memory", lack)


class SweepSpec(MethodKeys, SurroundingKeys, EntryKeys):
    name: str | None = Field(default=None, min_length=1, max_length=200)
    description: str | None = None
    project: str | None = None
    entity: str | None = None
    code: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    method: Literal["grid", "random", "bayes", "pbt"]
    metric: Metric | None = None
    metrics: list[Metric] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_OBJECTIVES,
        description="Several objectives, in place of `metric`.",
    )
    constraints: list[Constraint] | None = Field(
        default=None, max_length=100, description="Bounds on a trial's last values."
    )
    run_cap: int | None = Field(default=None, ge=1, le=MAX_TRIALS)
    repeats: int = Field(default=1, ge=1, le=1000, description="The number of trials of each configuration.")
    warm_start: list[str] | None = Field(
        default=None, max_length=20, description="The sweeps, by name or id, whose results the search knows."
    )
    repeatable: bool = Field(
        default=False, description="The trials, prunings and best do not depend on slots, timing or crashes."
    )
    seed: int = 0
    parameters: dict[str, Parameter] = Field(default={})
    try_first: list[dict[str, Any]] | None = Field(default=None, max_length=100_000)
    early_terminate: EarlyTerminateOrFalse | None = Field(
        default=None, description="With false, not even an objective that calls `should_prune` is stopped."
    )
    optuna: bool | None = Field(
        default=None,
        description="The `entrypoint` is an Optuna objective. This is set when its code shows that.",
    )
    study: Study | None = Field(default=None, description="`tuner.optimize` sets this.")
    pbt: Pbt | None = None
    max_concurrent: int | None = Field(default=None, ge=1)
    time_budget: Duration | None = None
    trial_timeout: Duration | None = None
    retries: int = Field(default=0, ge=0, le=100)
    max_failures: int = Field(default=10, ge=1)
    priority: float = Field(default=1, ge=0.001, le=1000)
    keep_checkpoints: int | None = Field(
        default=None,
        ge=1,
        le=MAX_TRIALS,
        description="This many of the best ended trials keep their checkpoints. By default 20 do, and the "
        "whole Pareto front. Without a metric, all do.",
    )
    requirements: list[str] | None = Field(
        default=None, max_length=200, description="Packages that pip installs for the trials."
    )
    workers: Workers = Field(default_factory=Workers)
    elastic: bool = Field(
        default=False,
        description="Let a program that trains a PyTorch model in one process gain and lose workers. A "
        "Lightning or Hugging Face Trainer also gets checkpoints.",
    )
    resumable: bool = Field(
        default=False,
        description="The program saves and loads its own checkpoints. It is stopped with SIGTERM, and "
        "started again with its folder and its reports as it left them.",
    )
    preload: bool = Field(
        default=True, description="Trials start with the third-party imports that they have in common."
    )
    deterministic: bool = Field(
        default=True,
        description="With false, a trial on a GPU may use operations that have no deterministic version.",
    )
    controller: dict[str, Any] | None = Field(default=None, description=IGNORED)
    apiVersion: str | int | float | None = Field(default=None, description=IGNORED)
    kind: str | None = Field(default=None, description=IGNORED)

    @property
    def allows_nondeterminism(self) -> bool:
        """`deterministic: false` has no effect on processors."""
        return not self.deterministic and self.workers.gpus > 0

    @property
    def rungs(self) -> Sequence[int]:
        return self.early_terminate.rungs if self.early_terminate else []

    @property
    def stopping_if_asked(self) -> EarlyTerminate | None:
        """The rule that the sweep takes on once an objective calls `should_prune`."""
        # A repeatable search must know its rungs from the start, and PBT's generations wait for every trial.
        is_possible = self.method != "pbt" and (self.optuna or not self.repeatable)
        return RECOMMENDED_STOPPING if self.early_terminate is None and is_possible else None

    @property
    def objectives(self) -> list[Metric]:
        return self.metrics or ([self.metric] if self.metric else [])

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return tuple(constraint.bound for constraint in self.constraints or ())

    @property
    def metric_names(self) -> list[str]:
        """The objectives, and then the other metrics that have constraints."""
        return list(dict.fromkeys([*(m.name for m in self.objectives), *(b.name for b in self.bounds)]))

    @property
    def promotes(self) -> bool:
        return bool(self.early_terminate and self.early_terminate.promote) or self.stops_by_auto

    @property
    def stops_by_auto(self) -> bool:
        return bool(self.early_terminate and self.early_terminate.type == "auto")

    @property
    def waits_at_rungs(self) -> bool:
        """Whether a trial's verdict may depend on results that are still to come."""
        return self.promotes or self.repeatable or self.repeats > 1

    @cached_property
    def space(self) -> Space:
        return Space(self.parameters | self.swept_settings)

    def space_with(self, asked: Mapping[str, Range] | None) -> Space:
        """With the parameters that the sweep's objective has asked for."""
        more = {name: Parameter(**ranges.as_parameter(each)) for name, each in (asked or {}).items()}
        return Space(self.parameters | self.swept_settings | more) if more else self.space

    def path_of(self, leaf: Leaf) -> tuple[str, ...]:
        """Return the path of the leaf's key in the sweep file."""
        is_setting = leaf.names[0] in self.swept_settings
        return tuple(leaf.label.split(".")) if is_setting else key_path(leaf.names)

    @cached_property
    def grid(self) -> Lattice | None:
        return Lattice.of(self.space, drawable=False) if self.method == "grid" else None

    @cached_property
    def first_points(self) -> list[Point]:
        is_grid, is_objective = self.method == "grid", bool(self.optuna)
        return first_points.checked(
            self.space, self.try_first or [], for_grid=is_grid, for_objective=is_objective
        )

    @cached_property
    def first_in_grid(self) -> list[int]:
        """The indexes of the grid's points that `try_first` takes, in ascending order."""
        pairs = zip(self.first_points, self.try_first or [], strict=True)
        stated = (point for point, entry in pairs if not self.space.asked(entry))
        return sorted({*map(self.grid.index, stated)}) if self.grid else []

    @property
    def grid_size(self) -> int | None:
        """Without the points that its objective adds."""
        return self.grid.size + len(self.first_points) - len(self.first_in_grid) if self.grid else None

    @property
    def grid_trials(self) -> int | None:
        return self.grid_size and self.grid_size * self.repeats

    @property
    def trial_count(self) -> int:
        return min(limit for limit in (self.run_cap, self.grid_trials) if limit)

    def launch(self, job: Job, code: Path) -> Launch:
        objectives = tuple(metric.objective for metric in self.objectives)
        labels = {"WANDB_PROJECT": self.project, "WANDB_ENTITY": self.entity}
        for_wandb = {name: label for name, label in labels.items() if label and _WANDB_LABEL.fullmatch(label)}
        job = replace(job, states_shards="shards" in self.model_fields_set)
        return Launch(
            replace(job, is_resumable=self.resumable, objectives=objectives),
            self.target,
            self.entry_file,
            None,
            code,
            self.script_command,
            preload=self.preload,
            has_own_folder=self.workdir == "trial",
            origin=Origin(origin.machine, origin.folder, bool(origin.job))
            if (origin := self.origin)
            else None,
            env=for_wandb | (self.env or {}),
            is_elastic=self.elastic,
            share=self.share or (),
        )

    def for_new_sweep(self, name: str, code: str | None, **keys: Any) -> "SweepSpec":
        """Return a sweep that runs trials as this one does, but without its search and its early stopping."""
        kept = {key: value for key, value in self.to_json().items() if key not in _SEARCH_KEYS}
        kept |= {"early_terminate": False} if self.optuna else {}
        kept |= {"study": self.study.model_dump(include={"name", "attributes"})} if self.study else {}
        for metric in filter(None, [kept.get("metric"), *kept.get("metrics", ())]):
            metric.pop("target", None)
        kept.get("origin", {}).pop(
            "file", None
        )  # `tuner run --resume` must not take it for that file's sweep
        return SweepSpec.model_validate(kept | {"name": name[:200], "code": code} | keys)

    def to_json(self) -> dict[str, Any]:
        """Return the sweep as JSON, without keys that are None.

        Inside parameters, None is a value and is kept.
        """
        dumped = self.model_dump(mode="json")
        kept = self.model_dump(mode="json", exclude_none=True)
        kept |= {key: dumped[key] for key in ("parameters", "try_first") if dumped[key] is not None}
        if self.elastic and "shards" not in self.model_fields_set:  # stating it changes how BatchNorm runs
            del kept["shards"]
        if not self.workers.states_gpus:
            del kept["workers"]["gpus"]
        return dict(
            sorted(kept.items(), key=lambda item: (item[0] != "name", item[0] in MethodKeys.model_fields))
        )

    @field_validator("name", "project", "entity", mode="before")
    @classmethod
    def _convert_number_to_text(cls, label: Any) -> Any:
        return str(label) if type(label) is int else label

    @field_validator("warm_start", mode="before")
    @classmethod
    def _convert_to_names(cls, sweeps: Any) -> Any:
        listed = [sweeps] if type(sweeps) in (str, int) else sweeps
        return list(map(cls._convert_number_to_text, listed)) if isinstance(listed, list) else listed

    @field_validator("requirements")
    @classmethod
    def _check_requirements(cls, requirements: list[str] | None) -> list[str] | None:
        for index, requirement in enumerate(requirements or ()):
            try:
                Requirement(requirement)
                if not requirement.isprintable():
                    raise InvalidRequirement
            except InvalidRequirement:
                message = f"{requirement!r} must name one package, as timm==1.0.9 or name @ URL"
                raise InvalidKeyError(index, message=message) from None
        return requirements

    def _check_script(self) -> None:
        for key in (key for key in ("min", "max") if getattr(self.workers, key) > 1):
            fix = f"add `elastic: true` if it trains a PyTorch model, or {_USE_STEPS}"
            raise InvalidKeyError(
                "workers", key, message=f"must be 1, since a script runs on one worker: {fix}"
            )
        self._check_no_method("a script")

    def _check_elastic(self) -> None:
        is_python = macros.python_words(self.script_command) and (self.entry_file or "").endswith(".py")
        if self.script_command and not is_python:
            raise InvalidKeyError(
                "command" if self.command else "program",
                message="must give a Python file in the uploaded folder to ${interpreter}, because an "
                "`elastic` script runs inside the trial's workers. It needs no launcher such as torchrun",
            )
        self._check_no_method("an `elastic` program")

    def _check_resumable(self) -> None:
        if self.workdir == "shared":
            message = "needs `workdir: trial`, or each trial would resume from another's checkpoint"
            raise InvalidKeyError("resumable", message=message)
        self._check_no_method("a `resumable` program")

    def _check_no_method(self, user: str) -> None:
        if self.method == "pbt" and (self.resumable or not self.elastic):
            fix = f"add `elastic: true` if it has a Lightning or Hugging Face Trainer, or {_USE_STEPS}"
            message = f"needs the service's checkpoints, so {user} cannot use it: "
            raise InvalidKeyError(
                "method", message=message + ("remove `resumable`" if self.resumable else fix)
            )
        chosen = {"sync": self.sync.type != "all_reduce"}
        chosen |= {
            key: bool(getattr(self, key)) for key in ("shard_optimizer", "noise_scale", "adaptive_batch")
        }
        for key in filter(chosen.get, chosen):
            raise InvalidKeyError(
                key, message=f"needs control of the training loop, so {user} cannot use it: {_USE_STEPS}"
            )

    @model_validator(mode="after")
    def _take_first_objective(self) -> Self:
        """A stored sweep has both keys."""
        if self.metrics and self.metric not in (None, self.metrics[0]):
            raise InvalidKeyError("metrics", message="replaces `metric`: list that one first under it")
        self.metric = self.metrics[0] if self.metrics else self.metric
        return self

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.elastic:
            self._check_elastic()
        elif self.script_command:
            self._check_script()
        if self.resumable:
            self._check_resumable()
        if not self.script_command and self.metric and self.metric.pattern:
            message = "reads a script's output, and a function reports with trial.report: remove it"
            raise InvalidKeyError("metric", "pattern", message=message)
        if "max" not in self.workers.model_fields_set:
            self.workers.max = 1 if self.script_command and not self.elastic else self.shards
        for key in ("min", "max"):
            if getattr(self.workers, key) > self.shards:
                message = f"is above `shards` ({self.shards}), and every worker needs a shard: raise `shards`"
                raise InvalidKeyError("workers", key, message=message)
        if self.workers.min > self.workers.max:
            raise InvalidKeyError("workers", "min", message=f"is above `max` ({self.workers.max})")
        return self

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for name in sorted(self.parameters.keys() & self.swept_settings.keys()):
            raise InvalidKeyError(
                "parameters", name, message="is also the name of a swept setting: rename it"
            )
        if self.optuna and not self.entrypoint:
            raise InvalidKeyError("optuna", message="is for a function: name the objective as `entrypoint`")
        if self.optuna and (self.early_terminate or self.constraints or self.method in ("bayes", "pbt")):
            self.metric = self.metric or Metric(name=DEFAULT_METRIC)
        if self.early_terminate and not self.metric:
            raise InvalidKeyError("metric", message="is required by `early_terminate`")
        if self.method in ("bayes", "pbt") and not self.metric:
            raise InvalidKeyError("metric", message=f"is required by method: {self.method}")
        if self.method != "grid" and not self.run_cap:
            message = f"is required by a {self.method} search: give the number of trials"
            raise InvalidKeyError("run_cap", message=message)
        if self.method == "pbt":
            self.pbt = self.pbt or Pbt()
            if any(leaf.label == "sync.warmup_steps" for leaf in self.pbt.mutated(self.space)):
                message = "cannot name sync.warmup_steps, since a finished warm-up cannot begin again"
                raise InvalidKeyError("pbt", "mutate", message=message)
        elif self.pbt:
            raise InvalidKeyError("pbt", message="has no effect unless `method` is pbt")
        for leaf in self.space.leaves:
            if self.method == "grid" and leaf.parameter.distribution not in _GRID_DISTRIBUTIONS:
                message = f"a grid cannot enumerate {leaf.parameter.distribution}"
                fix = "list `values`, or use method: random"
                raise InvalidKeyError(*self.path_of(leaf), message=f"{message}: {fix}")
        combinations.check(self)
        # The engine computes both of these later. Computing them now reports their errors at submission.
        Lattice.of(self.space, drawable=True)
        _ = self.first_points
        if self.trial_count > MAX_TRIALS:
            message = f"the grid has over {MAX_TRIALS:,} points: shrink it, or set `run_cap`"
            raise InvalidKeyError("parameters", message=message)
        return self
