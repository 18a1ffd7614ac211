"""The layers, parameters and hooks of modules. Of changes to those, only pruning is restored."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn
from torch.nn.utils import prune

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Structure:
    """Create it as the step loop begins."""

    def __init__(self, layers: Mapping[str, nn.Module]) -> None:
        self._layers = layers
        self._pruned = {path: _pruned(layer) for path, layer in self._layers.items()}
        self._initial = {path: _describe(layer) for path, layer in self._layers.items()}
        self._hooks = {path: _hooks(layer) for path, layer in self._layers.items()}

    def changed_layer(self) -> str | None:
        """Return the path of a layer that a new process would build differently, if there is one."""
        layers = self._layers.items()
        return next((p for p, layer in layers if not self._fits(p) or _hooks(layer) != self._hooks[p]), None)

    def pruned(self) -> list[tuple[str, str]]:
        """Return the layer and the name of each parameter that `torch.nn.utils.prune` has masked since."""
        layers = self._layers.items()
        return [
            (path, name) for path, layer in layers for name in sorted(_pruned(layer) - self._pruned[path])
        ]

    def prune(self, parameters: Iterable[tuple[str, str]]) -> None:
        """Give the parameters masks, whose values the state dict then restores."""
        for path, name in parameters:
            prune.identity(self._layers[path], name)

    def _fits(self, path: str) -> bool:
        layer = self._layers[path]
        return _describe(layer) == self._initial[path] and self._pruned[path] <= _pruned(layer)


def _hooks(layer: nn.Module) -> int:
    return sum(len(getattr(layer, hooks)) for hooks in HOOKS) - len(_pruned(layer))


def _pruned(layer: nn.Module) -> set[str]:
    names = (name.removesuffix("_mask") for name in layer._buffers.keys() if name.endswith("_mask"))  # noqa: SIM118
    return {name for name in names if f"{name}_orig" in layer._parameters}


def _shape(parameter: nn.Parameter) -> Any:
    return None if nn.parameter.is_lazy(parameter) else parameter.shape


def _describe(layer: nn.Module) -> Any:
    pruned = _pruned(layer)
    return (
        {name: id(child) for name, child in layer._modules.items()},
        {
            id(parameter): _shape(parameter)
            for parameter in layer._parameters.values()
            if parameter is not None
        },
        {*layer._buffers.keys()} - layer._non_persistent_buffers_set - {f"{name}_mask" for name in pruned},
    )
