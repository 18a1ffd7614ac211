"""Runs code around the user's `optimizer.step()`, and checks that an optimizer is supported."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.optim import LBFGS, Optimizer

from tuner.errors import TrainingError

StepWrapper = Callable[[Optimizer], AbstractContextManager[None]]


def wrap_step(
    optimizer: Optimizer, wrapper: StepWrapper, hooks: ExitStack, *, innermost: bool = False
) -> None:
    """Run every `optimizer.step()` inside the context manager `wrapper(optimizer)`.

    The optimizer's existing hooks also run inside it, unless `innermost` is true. Nested calls of `step` are
    not wrapped again, whether a subclass calls its parent or `wrapper` calls `step` itself.
    """
    depth, stack = 0, ExitStack()

    def before(*_: Any) -> None:
        nonlocal depth
        depth += 1
        if depth == 1:
            stack.enter_context(wrapper(optimizer))

    def after(*_: Any) -> None:
        nonlocal depth
        if depth == 1:
            stack.close()
        depth -= 1

    pre = hooks.enter_context(optimizer.register_step_pre_hook(before))
    post = hooks.enter_context(optimizer.register_step_post_hook(after))
    first: Any = post if innermost else pre  # optimizer hooks have no `prepend` option
    first.hooks_dict_ref().move_to_end(first.id, last=False)


def is_wrapper(optimizer: Optimizer) -> bool:
    return any(isinstance(value, Optimizer) for value in vars(optimizer).values())


def require_per_parameter_state(optimizer: Optimizer, hooks: ExitStack, method: str, instead: str) -> None:
    """Raise TrainingError, now or in a later step, unless the optimizer keeps all its state per parameter.

    Only per-parameter state can be sharded or swapped. `method` and `instead` are the sweep file settings
    that the error names as the cause and as the alternative.
    """

    def unsupported(why: str) -> TrainingError:
        return TrainingError(
            f"{method} cannot work with {type(optimizer).__name__}, which {why}. "
            f"Set {instead}, or use an optimizer such as SGD or AdamW"
        )

    def reject_closure(_: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if any(map(callable, [*args[1:], *kwargs.values()])):
            raise unsupported("is given a closure here")

    @contextmanager
    def check_no_shared_state(_: Optimizer) -> Iterator[None]:
        before = _group_scalars(optimizer)
        yield
        if before != _group_scalars(optimizer) or not all(isinstance(key, Tensor) for key in optimizer.state):
            raise unsupported("keeps state that all its parameters share")

    if isinstance(optimizer, LBFGS):
        raise unsupported("treats all its parameters as one vector")
    if is_wrapper(optimizer):
        raise unsupported("wraps another optimizer")
    hooks.enter_context(optimizer.register_step_pre_hook(reject_closure))
    wrap_step(optimizer, check_no_shared_state, hooks, innermost=True)


def _group_scalars(optimizer: Optimizer) -> list[tuple[str, str]]:
    return [
        (key, repr(value))
        for group in optimizer.param_groups
        for key, value in group.items()
        if isinstance(value, int | float)
    ]
