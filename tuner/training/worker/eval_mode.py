"""Notices a model that goes on training in eval mode, as after a `test()` that calls `model.eval()`."""

from collections.abc import Iterator

from torch import nn

from tuner.training.state.tracking import Tracked


class EvalModeCheck:
    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._watched: dict[str, nn.Module] | None = None

    def warnings(self) -> Iterator[str]:
        """Call this at the end of each shard. It warns once for each module."""
        if self._watched is None:
            self._watched = {name: each for name, each in self._tracked.modules.items() if each.training}
        for name in [name for name, module in self._watched.items() if not module.training]:
            module = self._watched.pop(name)
            if self._is_trained(module) and any(map(_depends_on_mode, module.modules())):
                yield (
                    f"`{name}` began in training mode, and is now trained in eval mode, which turns off "
                    f"dropout and batch statistics. If that is not meant, call `{name}.train()` after "
                    "evaluating, or evaluate with trial.evaluate"
                )

    def _is_trained(self, module: nn.Module) -> bool:
        groups = (group for optimizer in self._tracked.optimizers for group in optimizer.param_groups)
        optimized = {parameter for group in groups for parameter in group["params"]}
        return any(parameter.requires_grad and parameter in optimized for parameter in module.parameters())


def _depends_on_mode(layer: nn.Module) -> bool:
    code = getattr(type(layer).forward, "__code__", None)
    return code is None or "training" in code.co_names
