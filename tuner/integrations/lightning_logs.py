"""Makes what a `training_step` logs in each shard count as one call for the whole batch."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuner.integrations import patching


class Call(NamedTuple):
    receiver: Any  # a torchmetrics object, or None for `self.log`
    method: str  # for `self.log`, the hook that has called it
    args: tuple[Any, ...]
    options: dict[str, Any]
    result: Any = None


def is_metric(obj: object) -> bool:
    library = sys.modules["torchmetrics"]
    return issubclass(type(obj), (library.Metric, library.MetricCollection))


class Recorder:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._names = list(inspect.signature(module.log).parameters)
        self._calls: list[Call] = []
        self._is_in_metric = False
        self._log = torch.compiler.disable(self._record_log)
        self._methods: list[tuple[Any, dict[str, Any]]] = []

    def watch(self, layers: Sequence[Any]) -> None:
        for metric in filter(is_metric, layers):
            methods = {name: self._recording(metric, name) for name in ("forward", "update", "reset")}
            self._methods.append((metric, methods))

    @contextmanager
    def recording(self) -> Iterator[list[Call]]:
        self._calls = []
        with ExitStack() as stack:
            stack.enter_context(patching.replaced(self._module, log=self._log))
            for metric, methods in self._methods:
                stack.enter_context(patching.replaced(metric, **methods))
            yield self._calls

    def replay(self, calls: Sequence[list[Call]], sizes: Sequence[int]) -> None:
        """`calls` has those of each shard. Each shard's n-th call of a kind belongs with the others'."""
        groups: dict[Any, list[tuple[Call, int]]] = defaultdict(list)
        for of_shard, size in zip(calls, sizes, strict=True):
            counts: dict[Any, int] = defaultdict(int)
            for call in of_shard:
                kind = id(call.receiver), call.method, call.options.get("name")
                counts[kind] += 1
                groups[kind, counts[kind]].append((call, size))
        for group in groups.values():
            (self._log_once if group[0][0].receiver is None else _update_once)(*zip(*group, strict=True))

    def _record_log(self, *args: Any, **options: Any) -> None:
        options |= dict(zip(self._names, args, strict=False))
        self._calls.append(Call(None, self._module._current_fx_name, (), _detached(options)))

    def _recording(self, metric: Any, name: str) -> Callable[..., Any]:
        method = getattr(metric, name)

        def call(*args: Any, **options: Any) -> Any:
            if self._is_in_metric:
                return method(*args, **options)
            self._is_in_metric = True
            try:
                result = method(*args, **options)
            finally:
                self._is_in_metric = False
            self._calls.append(Call(metric, name, _detached(args), _detached(options), _detached(result)))
            return result

        return torch.compiler.disable(call)  # type: ignore[no-any-return]

    def _log_once(self, calls: Sequence[Call], sizes: Sequence[int]) -> None:
        options, values = dict(calls[-1].options), [call.options["value"] for call in calls]
        weights = [call.options.get("batch_size") or size for call, size in zip(calls, sizes, strict=True)]
        if all(isinstance(value, int | float) or _is_one_number(value) for value in values):
            how = options.get("reduce_fx", "mean")
            how = how.lower() if isinstance(how, str) else how.__name__
            combine = {"sum": sum, "min": min, "max": max}.get(how)
            options["value"] = combine(values) if combine else weighted_mean(values, weights)  # type: ignore[operator]
        with patching.replaced(self._module, _current_fx_name=calls[-1].method):
            self._module.log(**options | {"batch_size": sum(weights)})


def weighted_mean(values: Sequence[Any], weights: Sequence[float]) -> Any:
    """It is computed in double precision, so that the mean of equal values is that value."""
    first, total = values[0], sum(weights)
    exact = [value.double() if isinstance(value, Tensor) else value for value in values]
    mean: Any = sum(value * weight for value, weight in zip(exact, weights, strict=True)) / total
    if not isinstance(first, Tensor):
        return first if len(set(values)) == 1 else mean
    return mean.to(torch.promote_types(first.dtype, torch.float32))


def _update_once(calls: Sequence[Call], sizes: Sequence[int]) -> None:
    last = calls[-1]
    method = getattr(last.receiver, last.method)
    arguments = [[*call.args, *call.options.values()] for call in calls]
    columns = list(zip(*arguments, strict=False))
    if len(set(map(len, arguments))) == 1 and all(_can_be_joined(column) for column in columns):
        joined = [torch.cat(column) for column in columns]
        method(*joined[: len(last.args)], **dict(zip(last.options, joined[len(last.args) :], strict=True)))
        return
    for call in calls:
        method(*call.args, **call.options)
    if all(isinstance(call.result, Tensor) and call.result.shape == last.result.shape for call in calls):
        last.receiver._forward_cache = weighted_mean([call.result for call in calls], sizes)


def _can_be_joined(values: Sequence[Any]) -> bool:
    return all(isinstance(v, Tensor) and v.dim() and v.shape[1:] == values[0].shape[1:] for v in values)


def _is_one_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1


def _detached(value: Any) -> Any:
    if type(value) is dict:
        return {key: _detached(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    return value.detach().clone() if isinstance(value, Tensor) else value
