"""Names each kind of untracked state, and says what to change in the code."""

import re
from typing import Any

from tuner.runtime.protocol import Suspect
from tuner.training.untracked import objects
from tuner.training.untracked.flow import UNKNOWN, Origin
from tuner.training.untracked.objects import is_a
from tuner.training.untracked.watches import Watch

_DEPENDS_ON_WORKERS = "so it depends on which shards a worker holds"


def for_watch(watch: Watch, value: Any, owner_can_be_tracked: bool) -> Suspect:
    place = watch.place
    is_generator = is_a(value, objects.GENERATORS)
    problem = "carries over from step to step, and is not tracked"
    if watch.origin is Origin.LAST_SHARD:
        problem = f"is left over from the shard loop and affects training, {_DEPENDS_ON_WORKERS}"
        remedy = "Use `step.loss`, or `step.record` and `step.metrics`"
    elif watch.origin is Origin.EARLIER_SHARD and is_generator:
        problem = f"is a private random generator that the shards draw from, {_DEPENDS_ON_WORKERS}"
        remedy = "Draw from the global generators of Python, NumPy or torch, which are seeded for you"
    elif watch.origin is Origin.EARLIER_SHARD:
        problem = f"carries over from shard to shard, {_DEPENDS_ON_WORKERS}"
        remedy = (
            "For a sum, use `step.loss` or `step.record`. Keep a module's state with "
            "`register_buffer`, or set `shards: 1` in the sweep file"
        )
    elif watch.is_counter:
        problem, remedy = "starts again in every new process", "Use `step.index`"
    elif watch.is_hidden:
        problem = "is an iterator, whose position cannot be saved"
        remedy = "Choose its items by `step.index`, or track a loader from `tuner.prepare_data_loader`"
    elif place.is_contents or owner_can_be_tracked:
        remedy = f"Add `{_track(place.owner_name)}` before the loop"
    else:
        track = _track(place.name, "None" if value is UNKNOWN else None)
        remedy = f"Add `state = {track}` before the loop, and use `state.{_keyword(place.name)}` in its place"
    kind = "variable" if value is UNKNOWN else type(value).__name__
    return Suspect(place.name, kind, problem, remedy, is_generator)


def for_structure(path: str) -> Suspect:
    problem = "has gained or lost a layer, a parameter or a hook in the loop"
    return Suspect(
        path, "module", problem, "Build it whole before the loop, and switch parts on by `step.epoch`"
    )


def for_edited_parameter(name: str) -> Suspect:
    problem = f"is changed in place inside the shard loop, {_DEPENDS_ON_WORKERS}"
    return Suspect(name, "Parameter", problem, "Change it after `optimizer.step()`")


def for_max_norm(name: str) -> Suspect:
    problem = f"is changed by `max_norm` in each forward pass, {_DEPENDS_ON_WORKERS}"
    remedy = f"Remove `max_norm`, and add `{name}.data.renorm_(2, 0, max_norm)` after `optimizer.step()`"
    return Suspect(name, "Parameter", problem, remedy)


def for_unsaveable(name: str, value: Any) -> Suspect:
    problem = "changes in the loop, and cannot be pickled"
    return Suspect(
        name, type(value).__name__, problem, "Set it before the loop, or at the start of every step"
    )


def _track(expression: str, value: str | None = None) -> str:
    return f"trial.track({_keyword(expression)}={value or expression})"


def _keyword(expression: str) -> str:
    return str(["value", *re.findall(r"[^\W\d]\w*", expression)][-1])
