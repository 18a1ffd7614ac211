"""Rejects what cannot be resized exactly, and says what to use instead.

That is DDP, FSDP and similar wrappers, which are bound to one process group, and GPU operations that have no
deterministic version.
"""

import traceback
from collections.abc import Iterable
from typing import Any

from tuner.errors import TrainingError

_PLAIN_MODEL = "track the plain model, since trial.steps already distributes the work"
_ZERO = "track a plain optimizer, and set `shard_optimizer: true` in the sweep file"
_LOCAL_SGD = "track a plain optimizer, and set `sync: {type: local_sgd}` in the sweep file"

# The classes are matched by name, because importing them all would take a second.
_ADVICE = {
    "DataParallel": _PLAIN_MODEL,
    "DistributedDataParallel": _PLAIN_MODEL,
    "FullyShardedDataParallel": f"{_PLAIN_MODEL}, and set `shard_optimizer: true` to save memory",
    "FSDPModule": f"{_PLAIN_MODEL}, and set `shard_optimizer: true` to save memory",
    "ZeroRedundancyOptimizer": _ZERO,
    "PostLocalSGDOptimizer": _LOCAL_SGD,
    "ModelAverager": _LOCAL_SGD,
    "PostLocalSGDState": _LOCAL_SGD,
}


def check_not_wrapped(name: str, objects: Iterable[Any]) -> None:
    """Raise TrainingError if `objects`, the object tracked as `name` and its submodules, has a wrapper."""
    for obj in objects:
        if kind := _wrapper_name(obj):
            raise TrainingError(f"{name!r} is wrapped in {kind}: {_ADVICE[kind]}")


def explain(error: Exception) -> TrainingError | None:
    """Return a clearer error if `error` comes from something unsupported, and otherwise None.

    Most wrappers fail in their constructor, before `trial.track` sees them, because a trial has no default
    process group.
    """
    operation, is_nondeterministic, _ = str(error).partition(" does not have a deterministic implementation")
    if is_nondeterministic:
        return TrainingError(
            f"{operation} has no deterministic version on a GPU. Replace that operation, or set "
            "`deterministic: false` in the sweep file to allow results that differ from run to run"
        )
    if not any(words in str(error).lower() for words in ("process group", "value was none")):
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if kind := _wrapper_name(frame.f_locals.get("self")):
            return TrainingError(
                f"{kind} is bound to a process group, and cannot be resized: {_ADVICE[kind]}"
            )
    return None


def _wrapper_name(obj: Any) -> str | None:
    kinds = (kind.__name__ for kind in type(obj).__mro__ if kind.__module__.startswith("torch."))
    return next((kind for kind in kinds if kind in _ADVICE), None)
