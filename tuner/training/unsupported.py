"""PyTorch's own wrappers, which are bound to one process group and so cannot follow a resize."""

import traceback
from collections.abc import Iterable
from typing import Any

from tuner.errors import TrainingError

_PLAIN_MODEL = "track the plain model, since trial.steps spreads the work itself"
_ZERO = "track a plain optimizer, and set `shard_optimizer: true` in the sweep file"
_LOCAL_SGD = "track a plain optimizer, and set `sync: {type: local_sgd}` in the sweep file"

# By name, because importing them all would take a second.
_INSTEAD = {
    "DataParallel": _PLAIN_MODEL,
    "DistributedDataParallel": _PLAIN_MODEL,
    "FullyShardedDataParallel": f"{_PLAIN_MODEL}, and set `shard_optimizer: true` to save memory",
    "FSDPModule": f"{_PLAIN_MODEL}, and set `shard_optimizer: true` to save memory",
    "ZeroRedundancyOptimizer": _ZERO,
    "PostLocalSGDOptimizer": _LOCAL_SGD,
    "ModelAverager": _LOCAL_SGD,
    "PostLocalSGDState": _LOCAL_SGD,
}


def refuse(name: str, things: Iterable[Any]) -> None:
    """`things` are what is tracked under this name, and all within it."""
    for thing in things:
        if kind := _kind(thing):
            raise TrainingError(f"{name!r} is wrapped in {kind}: {_INSTEAD[kind]}")


def explain(error: Exception) -> TrainingError | None:
    """Most never get as far as being tracked, since they find no default process group to be built on."""
    if not any(words in str(error).lower() for words in ("process group", "value was none")):
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if kind := _kind(frame.f_locals.get("self")):
            return TrainingError(
                f"{kind} is bound to a process group, and cannot be resized: {_INSTEAD[kind]}"
            )
    return None


def _kind(thing: Any) -> str | None:
    kinds = (kind.__name__ for kind in type(thing).__mro__ if kind.__module__.startswith("torch."))
    return next((kind for kind in kinds if kind in _INSTEAD), None)
