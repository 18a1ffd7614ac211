"""The keys that configure training methods. Their numeric settings can be swept like parameters."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from tuner.runtime.methods import Methods, SyncType
from tuner.spec import domains
from tuner.spec.parameters import Parameter
from tuner.spec.section import InvalidKeyError, Section


@dataclass(frozen=True)
class _Range:
    description: str
    minimum: float
    maximum: float = 2**53
    whole: bool = False

    def allows(self, value: Any) -> bool:
        if type(value) not in (int, float) or not self.minimum <= value <= self.maximum:
            return False
        return not self.whole or value == int(value)

    def checked(self, given: Any) -> float | Parameter | None:
        if isinstance(given, dict | Parameter):
            return self._swept(Parameter.model_validate(given))
        if isinstance(given, list):
            raise ValueError("to sweep it, write {values: [...]}")
        if given is None:
            return None
        if not self.allows(given):
            raise ValueError(f"must be {self.description}, not {given!r}")
        return int(given) if self.whole else float(given)

    def _swept(self, parameter: Parameter) -> Parameter:
        if parameter.parameters or parameter.when:
            key = "when" if parameter.when else "parameters"
            raise InvalidKeyError(
                key, message="is not allowed here: every trial needs one number for this setting"
            )
        values = parameter.choices
        if values is None:
            if self.whole and (parameter.step is None or parameter.step % 1):
                raise ValueError(f"must be {self.description}: use whole bounds, `values`, or a whole `q`")
            bounds = domains.bounds(parameter)
            values = [domains.nearest(parameter, end) if math.isfinite(end) else end for end in bounds]
        for value in values:
            if not self.allows(value):
                raise ValueError(f"must be {self.description}, and could be {value!r}")
        return parameter


def _setting(allowed: _Range) -> tuple[Any, ...]:
    return (
        PlainValidator(allowed.checked, json_schema_input_type=float | Parameter | None),
        PlainSerializer(lambda value: value.model_dump() if isinstance(value, Parameter) else value),
    )


_ABOVE_0 = math.ulp(0.0)
_Steps = Annotated[Any, *_setting(_Range("a whole number, 0 or more", 0, whole=True))]
_Count = Annotated[Any, *_setting(_Range("a whole number, 1 or more", 1, whole=True))]
_Fraction = Annotated[Any, *_setting(_Range("above 0 and at most 1", _ABOVE_0, 1))]
_Positive = Annotated[Any, *_setting(_Range("a number above 0", _ABOVE_0))]


class Sync(Section):
    KEYS_OF: ClassVar = {
        "all_reduce": (),
        "local_sgd": ("period", "warmup_steps", "clip_norm"),
        "ok_topk": ("density", "warmup_steps"),
    }

    type: SyncType = "all_reduce"
    period: _Count = Field(default=None, description="The replicas are averaged once in this many steps.")
    density: _Fraction = Field(
        default=None, description="The fraction of the gradient's entries that is sent."
    )
    warmup_steps: _Steps = Field(default=None, description="The number of initial steps that use all-reduce.")
    clip_norm: _Positive = Field(default=None, description="Each replica's gradient is clipped to this norm.")

    @model_validator(mode="after")
    def _check_keys_match_type(self) -> Self:
        takes = self.KEYS_OF[self.type]
        for key, value in self:
            if value is not None and key not in ("type", *takes):
                types = " or ".join(kind for kind, keys in self.KEYS_OF.items() if key in keys)
                raise InvalidKeyError(key, message=f"not a key of {self.type}: it belongs to type: {types}")
            if value is None and key in takes:
                setattr(self, key, getattr(Methods, key))
        return self


class AdaptiveBatch(Section):
    max: _Count = Field(description="The batch doubles up to this many samples.")
    efficiency: _Fraction = Field(
        default=Methods.efficiency,
        description="The batch doubles when the doubled batch would keep this statistical efficiency.",
    )

    @model_validator(mode="after")
    def _check_not_null(self) -> Self:
        for key, value in self:
            if value is None:
                raise InvalidKeyError(key, message="must be a number, not null")
        return self


class MethodKeys(Section):
    """The keys of a sweep file that `run_local` also accepts."""

    shards: int = Field(
        default=4, ge=1, le=1024, description="The number of parts that each batch is split into."
    )
    sync: Sync = Field(default_factory=Sync)
    shard_optimizer: bool = Field(default=False, description="Shard the optimizer's state (ZeRO stage 1).")
    noise_scale: bool = Field(default=False, description="Adds the gradient noise scale to every report.")
    adaptive_batch: AdaptiveBatch | None = None

    @property
    def swept_settings(self) -> dict[str, Parameter]:
        """The settings that are swept. Each becomes a parameter of the trial, named by its dotted key."""
        return {name: value for name, value in self._settings() if isinstance(value, Parameter)}

    def methods(self, params: Mapping[str, Any]) -> Methods:
        values = {
            name.partition(".")[2]: params[name] if isinstance(value, Parameter) else value
            for name, value in self._settings()
        }
        values |= {key: int(values[key]) for key in ("period", "warmup_steps", "max") if key in values}
        return Methods(
            sync=values.pop("type"),
            max_batch=values.pop("max", None),
            shard_optimizer=self.shard_optimizer,
            noise_scale=self.noise_scale or self.adaptive_batch is not None,
            **values,
        )

    def _settings(self) -> Iterator[tuple[str, Any]]:
        for name, section in (("sync", self.sync), ("adaptive_batch", self.adaptive_batch)):
            yield from ((f"{name}.{key}", value) for key, value in section or () if value is not None)

    @model_validator(mode="after")
    def _check_compatible(self) -> Self:
        if self.shard_optimizer and self.sync.type == "local_sgd":
            message = "cannot be combined with local_sgd, where each replica needs a full optimizer state"
            raise InvalidKeyError("shard_optimizer", message=message)
        for key in ("adaptive_batch", "noise_scale"):
            if getattr(self, key) and self.shards == 1:
                message = "needs `shards` of 2 or more: noise is measured between the shards' gradients"
                raise InvalidKeyError(key, message=message)
            if getattr(self, key) and self.sync.type != "all_reduce":
                message = f"needs the whole batch's gradient, which {self.sync.type} never computes"
                raise InvalidKeyError(key, message=f"{message}: remove it, or use all_reduce")
        return self
