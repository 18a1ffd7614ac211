"""Running code around the user's own `optimizer.step()`, and what an optimizer must be like for that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.optim import LBFGS, Optimizer

from tuner.errors import TrainingError

Around = Callable[[Optimizer], AbstractContextManager[None]]


def surround(optimizer: Optimizer, around: Around, hooks: ExitStack, *, innermost: bool = False) -> None:
    """Each step runs within `around`, and so do the hooks that it has already, unless `innermost`.

    A step within a step does not: a subclass's call of its parent, or one that `around` makes itself.
    """
    depth, stack = 0, ExitStack()

    def before(*_: Any) -> None:
        nonlocal depth
        depth += 1
        if depth == 1:
            stack.enter_context(around(optimizer))

    def after(*_: Any) -> None:
        nonlocal depth
        if depth == 1:
            stack.close()
        depth -= 1

    pre = hooks.enter_context(optimizer.register_step_pre_hook(before))
    post = hooks.enter_context(optimizer.register_step_post_hook(after))
    first: Any = post if innermost else pre  # optimizers have no `prepend`
    first.hooks_dict_ref().move_to_end(first.id, last=False)


def is_wrapper(optimizer: Optimizer) -> bool:
    return any(isinstance(value, Optimizer) for value in vars(optimizer).values())


def require_separable(optimizer: Optimizer, hooks: ExitStack, setting: str, instead: str) -> None:
    """All that it remembers must lie in `state`, by parameter, so that it can be split or swapped."""

    def refusal(why: str) -> TrainingError:
        return TrainingError(
            f"{setting} cannot work with {type(optimizer).__name__}, which {why}. "
            f"Set {instead}, or use an optimizer such as SGD or AdamW"
        )

    def no_closure(_: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if any(map(callable, [*args[1:], *kwargs.values()])):
            raise refusal("is given a closure here")

    @contextmanager
    def keeps_state_apart(_: Optimizer) -> Iterator[None]:
        before = _numbers(optimizer)
        yield
        if before != _numbers(optimizer) or not all(isinstance(key, Tensor) for key in optimizer.state):
            raise refusal("keeps state that all its parameters share")

    if isinstance(optimizer, LBFGS):
        raise refusal("treats all its parameters as one vector")
    if is_wrapper(optimizer):
        raise refusal("wraps another optimizer")
    hooks.enter_context(optimizer.register_step_pre_hook(no_closure))
    surround(optimizer, keeps_state_apart, hooks, innermost=True)


def _numbers(optimizer: Optimizer) -> list[tuple[str, str]]:
    return [
        (key, repr(value))
        for group in optimizer.param_groups
        for key, value in group.items()
        if isinstance(value, int | float)
    ]
