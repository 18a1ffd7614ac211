"""Taking over another trial's state under new parameters, as population-based training does.

A restored optimizer or scheduler would bring the old learning rate back. So the settings that set-up
gave the donor are compared with those it gives now, and each difference is carried into the state.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

Path = tuple[Any, ...]
Settings = dict[Path, Any]


def settings_in(value: Any, path: Path = ()) -> Settings:
    """Every single number, text or flag within tracked state."""
    return dict(_leaves(value, path))


def adapted(state: Mapping[str, Any], theirs: Settings, ours: Settings) -> dict[str, Any]:
    """The donor's state, with our set-up's settings in place of its own."""
    now = settings_in(state)
    changed = {path for path in theirs.keys() & ours.keys() & now.keys() if theirs[path] != ours[path]}
    new = {path: _carried(now[path], theirs[path], ours[path]) for path in changed}
    for path in changed:
        # Under a warm-up that starts from 0, set-up leaves the same `lr` whatever the rate.
        rate = (*path[:-1], "lr")
        if path[-1] == "initial_lr" and rate in now and rate not in changed and theirs[path]:
            new[rate] = now[rate] * (ours[path] / theirs[path])
    result: dict[str, Any] = _replaced(state, new, ())
    return result


def _carried(now: Any, theirs: Any, ours: Any) -> Any:
    """A setting that training has moved, as a schedule moves a rate, keeps its ratio to where it began."""
    if now == theirs:
        return ours
    is_scalable = isinstance(now, float) and all(isinstance(each, int | float) for each in (theirs, ours))
    return now * (ours / theirs) if is_scalable and theirs else now


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif isinstance(value, Tensor):
        if value.dim() == 0 and value.is_floating_point():
            yield path, value.item()
    elif value is None or isinstance(value, int | float | str):
        yield path, value


def _replaced(value: Any, new: Settings, path: Path) -> Any:
    if path in new:
        return value.new_tensor(new[path]) if isinstance(value, Tensor) else new[path]
    if not any(other[: len(path)] == path for other in new):
        return value
    if isinstance(value, tuple):
        items = [_replaced(item, new, (*path, index)) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    # In place, which keeps the container's type and a state dict's metadata. It was loaded for this alone.
    for key in list(value) if isinstance(value, Mapping) else range(len(value)):
        value[key] = _replaced(value[key], new, (*path, key))
    return value
