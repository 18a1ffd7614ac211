"""Refuses the combinations of search settings that cannot work."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tuner.spec.reader import KeyPath
from tuner.spec.section import InvalidKeyError

if TYPE_CHECKING:
    from tuner.spec.sweep import SweepSpec

Conflict = tuple[KeyPath, str]


def check(spec: "SweepSpec") -> None:
    for conflicts in (_of_objectives, _with_pbt, _with_repeatable):
        for path, message in conflicts(spec):
            raise InvalidKeyError(*path, message=message)


def _of_objectives(spec: "SweepSpec") -> Iterator[Conflict]:
    for key, listed in (("metrics", spec.metrics), ("constraints", spec.constraints)):
        names = [each.name for each in listed or ()]
        for index in (index for index, name in enumerate(names) if name in names[:index]):
            yield (key, index, "name"), "is listed twice"
    for index, metric in enumerate(spec.objectives[1:], 1):
        for key in (key for key in ("target", "pattern") if getattr(metric, key) is not None):
            yield ("metrics", index, key), "works only for the first of the `metrics`"
    if spec.constraints and not spec.metric:
        yield ("metric",), "is required by `constraints`"
    if spec.warm_start and spec.method != "bayes":
        yield ("warm_start",), f"needs method: bayes, because a {spec.method} search learns from no results"


def _with_pbt(spec: "SweepSpec") -> Iterator[Conflict]:
    if spec.method != "pbt":
        return
    cannot = "cannot be combined with method: pbt, "
    if spec.repeats > 1:
        yield ("repeats",), cannot + "whose trials change their parameters"
    if spec.promotes:
        key = "type" if spec.stops_by_auto else "promote"
        yield ("early_terminate", key), cannot + "whose generations wait for every trial that is suspended"
    if spec.repeatable and spec.early_terminate:
        yield ("early_terminate",), cannot + "in a `repeatable` sweep: remove it"


def _with_repeatable(spec: "SweepSpec") -> Iterator[Conflict]:
    if not spec.repeatable:
        return
    cannot = "cannot be combined with `repeatable`, because "
    for key in (key for key in ("time_budget", "trial_timeout") if getattr(spec, key)):
        yield (key,), cannot + "what it ends depends on the clock"
    if spec.metric and spec.metric.target is not None:
        path: KeyPath = ("metrics", 0, "target") if spec.metrics else ("metric", "target")
        yield path, cannot + "how many trials start before it depends on timing"
    if spec.allows_nondeterminism:
        yield ("deterministic",), "must be true in a `repeatable` sweep, or its trials' results may vary"
