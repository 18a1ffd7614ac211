"""Everything that a trial asked to have kept, and its snapshot for checkpoints and joining workers."""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tuner.errors import TrainingError
from tuner.training import unsupported
from tuner.training.state import hashes
from tuner.training.state.buffers import Buffers
from tuner.training.values import TrackedState, restore_into, signature


class Tracked:
    def __init__(self) -> None:
        self.state = TrackedState()
        self._objects: dict[str, Any] = {}
        self._first_values: dict[str, Any] = {}

    def add(self, things: Mapping[str, Any]) -> None:
        for name, thing in things.items():
            if name in vars(self.state):
                raise TrainingError(f"{name!r} is tracked already: choose another name")
            _check(name, thing)
            (self._objects if _is_stateful(thing) else self._first_values)[name] = thing
            setattr(self.state, name, thing)

    def freeze(self) -> None:
        """The loop begins: nothing more is added, and the modules keep their structure from here on."""
        for name, module in self.modules.items():
            if any(map(nn.parameter.is_lazy, module.state_dict().values())):
                raise TrainingError(f"{name!r} has lazy layers: pass one batch through it before trial.steps")
        self._named: dict[Tensor, str] = {
            parameter: f"{name}.{key}"
            for name, module in self.modules.items()
            for key, parameter in module.named_parameters()
        }
        self._named |= {
            v: n for n, v in self._first_values.items() if isinstance(v, Tensor) and v.requires_grad
        }
        self.buffers = Buffers(self.layers)
        for thing in self._objects.values():
            if isinstance(thing, torch.amp.GradScaler):
                # It makes its scale on first use, which a worker that holds no shard never gets to.
                thing.scale(torch.zeros((), device=thing._device if thing.is_enabled() else "cpu"))

    @property
    def modules(self) -> dict[str, nn.Module]:
        return {name: thing for name, thing in self._objects.items() if isinstance(thing, nn.Module)}

    @property
    def layers(self) -> list[nn.Module]:
        """The tracked modules and all modules within them, each once."""
        return list(dict.fromkeys(layer for module in self.modules.values() for layer in module.modules()))

    @cached_property
    def optimizers(self) -> list[Optimizer]:
        """The tracked optimizers, and those that tracked objects wrap. A scheduler saves none."""
        found = []
        for thing in self._objects.values():
            wrapped = () if isinstance(thing, LRScheduler) else getattr(thing, "__dict__", {}).values()
            found += [item for item in (thing, *wrapped) if isinstance(item, Optimizer)]
        return list(dict.fromkeys(found))

    def has(self, thing: object) -> bool:
        return any(thing is tracked for tracked in self._objects.values())

    def parameters(self) -> list[Tensor]:
        """Whatever can receive a gradient, in an order that all workers share."""
        return [*self._named, *self._loose()]

    def names(self) -> list[str]:
        return [self._named.get(p, f"optimized tensor {i}") for i, p in enumerate(self.parameters())]

    def checksums(self, but: Container[int] = ()) -> dict[str, int]:
        named = enumerate(zip(self.names(), self.parameters(), strict=True))
        return {name: hashes.checksum(parameter) for i, (name, parameter) in named if i not in but}

    def signatures(self) -> dict[str, Any]:
        return {name: signature(value) for name, value in self._values()}

    def digest(self) -> str | None:
        return hashes.digest(self.modules)

    def contents(self) -> dict[str, Any]:
        """Each tracked name's state dict or value. Nothing is copied."""
        state_dicts = {name: thing.state_dict() for name, thing in self._objects.items()}
        return state_dicts | {n: v.detach() if isinstance(v, Tensor) else v for n, v in self._values()}

    def details(self) -> dict[str, Any]:
        """What state dicts leave out, though the next step depends on it."""
        indices = {parameter: index for index, parameter in enumerate(self.parameters())}
        return {
            "groups": [
                [[indices[p] for p in group["params"]] for group in o.param_groups] for o in self.optimizers
            ],
            "training": [layer.training for layer in self.layers],
            "requires_grad": [parameter.requires_grad for parameter in self.parameters()],
            "buffers": self.buffers.current(),
            "loose": [parameter.detach() for parameter in self._loose()],
            "rebound": [name for name, value in self._values() if value is not self._first_values.get(name)],
        }

    def restore(self, contents: Mapping[str, Any], details: Mapping[str, Any]) -> None:
        if missing := self._objects.keys() - contents.keys():
            raise TrainingError(f"{sorted(missing)} were not tracked when this trial last ran")
        self.buffers.reset(details["buffers"])
        for optimizer, groups in zip(self.optimizers, details.get("groups", ()), strict=False):
            self._add_groups(optimizer, groups[len(optimizer.param_groups) :])
        for name, saved in contents.items():
            if name in self._objects:
                self._objects[name].load_state_dict(saved)
            elif name in details["rebound"] or name not in self._first_values:
                setattr(self.state, name, saved)
            else:
                setattr(self.state, name, restore_into(self._first_values[name], saved))
        for parameter, saved in zip(self._loose(), details["loose"], strict=True):
            parameter.data.copy_(saved)
        for layer, training in zip(self.layers, details["training"], strict=True):
            layer.training = training
        for parameter, trainable in zip(self.parameters(), details["requires_grad"], strict=True):
            parameter.requires_grad = trainable

    def _add_groups(self, optimizer: Optimizer, groups: list[list[int]]) -> None:
        """Those that the loop had added, by `add_param_group`."""
        parameters = self.parameters()
        for indices in groups:
            if max(indices, default=0) >= len(parameters):
                raise TrainingError(
                    "add_param_group was given a tensor that is not tracked, so no other process can find "
                    "it: make it before the loop, and pass it or its module to trial.track"
                )
            optimizer.add_param_group({"params": [parameters[index] for index in indices]})

    def _loose(self) -> list[Tensor]:
        """Tensors that an optimizer updates, though no tracked module holds them."""
        optimized = (p for optimizer in self.optimizers for p in parameters_of(optimizer))
        return list(dict.fromkeys(parameter for parameter in optimized if parameter not in self._named))

    def _values(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self.state).items():
            if name not in self._objects:
                yield name, value
            elif value is not self._objects[name]:
                raise TrainingError(f"state.{name} was replaced: change it in place, with load_state_dict")


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _is_stateful(thing: Any) -> bool:
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")


def _check(name: str, thing: Any) -> None:
    unsupported.refuse(name, thing.modules() if isinstance(thing, nn.Module) else [thing])
    if not _is_stateful(thing):
        items = (
            thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list | tuple) else ()
        )
        if any(map(_is_stateful, items)):
            raise TrainingError(
                f"{name!r} is a {type(thing).__name__} of objects with state dicts: "
                "track each under its own name, or put modules in an nn.ModuleList"
            )
        signature(thing)  # fails now, and not at the first pause, if it cannot be saved
