"""Holds the objects and values that were passed to `trial.track`, and saves and restores their state."""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tuner.errors import TrainingError
from tuner.training.state import hashes, unsupported
from tuner.training.state.buffers import Buffers
from tuner.training.state.values import TrackedState, restore_into, signature


class Tracked:
    def __init__(self) -> None:
        self.state = TrackedState()
        self._objects: dict[str, Any] = {}
        self._initial_values: dict[str, Any] = {}

    def add(self, objects: Mapping[str, Any]) -> None:
        for name, obj in objects.items():
            if name in vars(self.state):
                raise TrainingError(f"{name!r} is tracked already: choose another name")
            _check_trackable(name, obj)
            (self._objects if _is_stateful(obj) else self._initial_values)[name] = obj
            setattr(self.state, name, obj)

    def remove(self, names: Iterable[str]) -> None:
        """Only for objects with state dicts, outside the loop."""
        for name in names:
            del self._objects[name], vars(self.state)[name]

    def freeze(self) -> None:
        """Index the parameters and buffers as the step loop starts. The modules' structure is then fixed."""
        for name, module in self.modules.items():
            if any(map(nn.parameter.is_lazy, module.state_dict().values())):
                raise TrainingError(f"{name!r} has lazy layers: pass one batch through it before trial.steps")
        self._parameter_names: dict[Tensor, str] = {
            parameter: f"{name}.{key}"
            for name, module in self.modules.items()
            for key, parameter in module.named_parameters()
        }
        self._parameter_names |= {
            v: n for n, v in self._initial_values.items() if isinstance(v, Tensor) and v.requires_grad
        }
        self.buffers = Buffers(self.layers)
        for obj in self._objects.values():
            if isinstance(obj, torch.amp.GradScaler):
                # A GradScaler creates its scale on first use. Force that now, because a worker without a
                # shard never calls scale().
                obj.scale(torch.zeros((), device=obj._device if obj.is_enabled() else "cpu"))

    @property
    def stateful(self) -> Mapping[str, Any]:
        """The tracked objects that have state dicts."""
        return self._objects

    @property
    def modules(self) -> dict[str, nn.Module]:
        return {name: obj for name, obj in self._objects.items() if isinstance(obj, nn.Module)}

    @property
    def layers(self) -> list[nn.Module]:
        """The tracked modules and all their submodules, without duplicates."""
        return list(dict.fromkeys(layer for module in self.modules.values() for layer in module.modules()))

    @cached_property
    def optimizers(self) -> list[Optimizer]:
        """The tracked optimizers, and the optimizers that tracked objects wrap.

        An LR scheduler's optimizer does not count, because the scheduler's state dict does not include it.
        """
        return list(dict.fromkeys(each for obj in self._objects.values() for each in _optimizers_in(obj)))

    def holds_optimizer(self, obj: object) -> bool:
        """Whether the object is an optimizer, or wraps one."""
        return bool(_optimizers_in(obj))

    def has(self, obj: object) -> bool:
        return any(obj is tracked for tracked in self._objects.values())

    def parameters(self) -> list[Tensor]:
        """Return every tensor that can receive a gradient, in the same order on all workers."""
        return [*self._parameter_names, *self._optimizer_only_parameters()]

    def names(self) -> list[str]:
        return [
            self._parameter_names.get(p, f"optimized tensor {i}") for i, p in enumerate(self.parameters())
        ]

    def checksums(self, exclude: Container[int] = ()) -> dict[str, int]:
        """Return a checksum for each parameter, by name, except for the parameter indices in `exclude`."""
        named = enumerate(zip(self.names(), self.parameters(), strict=True))
        included = {name: parameter for i, (name, parameter) in named if i not in exclude}
        return dict(zip(included, hashes.on_device(list(included.values())), strict=True))

    def signatures(self) -> dict[str, Any]:
        return {name: signature(value) for name, value in self._values()}

    def digest(self) -> str | None:
        return hashes.digest(self.modules)

    def state_dicts(self) -> dict[str, Any]:
        """Return the state dict or value of each tracked name, without copying it."""
        state_dicts = {name: obj.state_dict() for name, obj in self._objects.items()}
        return state_dicts | {n: v.detach() if isinstance(v, Tensor) else v for n, v in self._values()}

    def extra_state(self) -> dict[str, Any]:
        """Return the state that the next step depends on but that state dicts leave out."""
        indices = {parameter: index for index, parameter in enumerate(self.parameters())}
        return {
            "groups": [
                [[indices[p] for p in group["params"]] for group in o.param_groups] for o in self.optimizers
            ],
            "training": [layer.training for layer in self.layers],
            "requires_grad": [parameter.requires_grad for parameter in self.parameters()],
            "buffers": self.buffers.current(),
            "loose": [parameter.detach() for parameter in self._optimizer_only_parameters()],
            "rebound": [
                name for name, value in self._values() if value is not self._initial_values.get(name)
            ],
        }

    def add_groups(self, details: Mapping[str, Any]) -> None:
        """Call this before `restore`."""
        for optimizer, groups in zip(self.optimizers, details.get("groups", ()), strict=False):
            self._add_groups(optimizer, groups[len(optimizer.param_groups) :])

    def restore(self, contents: Mapping[str, Any], details: Mapping[str, Any]) -> None:
        """Load the state that `state_dicts()` and `extra_state()` returned."""
        if missing := self._objects.keys() - contents.keys():
            raise TrainingError(f"{sorted(missing)} were not tracked when this trial last ran")
        self.buffers.reset(details["buffers"])
        for name, saved in contents.items():
            if name in self._objects:
                with _keeping_containers(self.optimizers):
                    self._objects[name].load_state_dict(loadable(self._objects[name], saved))
            elif name in details["rebound"] or name not in self._initial_values:
                setattr(self.state, name, saved)
            else:
                setattr(self.state, name, restore_into(self._initial_values[name], saved))
        for parameter, saved in zip(self._optimizer_only_parameters(), details["loose"], strict=True):
            parameter.data.copy_(saved)
        for layer, training in zip(self.layers, details["training"], strict=True):
            layer.training = training
        for parameter, trainable in zip(self.parameters(), details["requires_grad"], strict=True):
            parameter.requires_grad = trainable

    def _add_groups(self, optimizer: Optimizer, groups: list[list[int]]) -> None:
        """Recreate the parameter groups that the user added with `add_param_group` in the step loop."""
        parameters = self.parameters()
        for indices in groups:
            if max(indices, default=0) >= len(parameters):
                raise TrainingError(
                    "add_param_group was given a tensor that is not tracked, so no other process can find "
                    "it: make it before the loop, and pass it or its module to trial.track"
                )
            optimizer.add_param_group({"params": [parameters[index] for index in indices]})

    def _optimizer_only_parameters(self) -> list[Tensor]:
        """Return the tensors that an optimizer updates but that no tracked module holds."""
        optimized = (p for optimizer in self.optimizers for p in parameters_of(optimizer))
        return list(
            dict.fromkeys(parameter for parameter in optimized if parameter not in self._parameter_names)
        )

    def _values(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self.state).items():
            if name not in self._objects:
                yield name, value
            elif value is not self._objects[name]:
                raise TrainingError(f"state.{name} was replaced: change it in place, with load_state_dict")


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def update_groups(groups: list[dict[str, Any]], saved: list[dict[str, Any]]) -> None:
    for group, settings in zip(groups, saved, strict=False):
        restore_into(group, dict(settings))
    groups += saved[len(groups) :]


@contextmanager
def _keeping_containers(optimizers: list[Optimizer]) -> Iterator[None]:
    """Loading gives an optimizer new groups and a new `state`. Copy them back into the old ones.

    A wrapping optimizer or a variable of the user's may still refer to the old ones.
    """
    before = [
        (vars(each), name, vars(each).get(name)) for each in optimizers for name in ("param_groups", "state")
    ]
    yield
    for own, name, old in before:
        if old is not None and own[name] is not old:
            (update_groups if name == "param_groups" else restore_into)(old, own[name])
            own[name] = old


def loadable(obj: Any, state: Any) -> Any:
    """A quantized weight's scales are saved under keys below its own, which its layer cannot load.

    Such a weight is frozen, so set-up has made the same scales.
    """
    if isinstance(obj, nn.Module):
        frozen = {name for name, p in obj.named_parameters(remove_duplicate=False) if not p.requires_grad}
        for key in list(state):
            if any(key[:end] in frozen for end, letter in enumerate(key) if letter == "."):
                del state[key]
    return state


def _optimizers_in(obj: object) -> list[Optimizer]:
    wrapped = () if isinstance(obj, LRScheduler) else getattr(obj, "__dict__", {}).values()
    return [item for item in (obj, *wrapped) if isinstance(item, Optimizer)]


def _is_stateful(obj: Any) -> bool:
    return hasattr(obj, "state_dict") and hasattr(obj, "load_state_dict")


def _check_trackable(name: str, obj: Any) -> None:
    unsupported.check_not_wrapped(name, obj.modules() if isinstance(obj, nn.Module) else [obj])
    if not _is_stateful(obj):
        items = obj.values() if isinstance(obj, dict) else obj if isinstance(obj, list | tuple) else ()
        if any(map(_is_stateful, items)):
            raise TrainingError(
                f"{name!r} is a {type(obj).__name__} of objects with state dicts: "
                "track each under its own name, or put modules in an nn.ModuleList"
            )
        signature(obj)  # raises now, and not at the first checkpoint, if the value cannot be pickled
