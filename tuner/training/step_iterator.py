"""The iterator that `trial.steps` returns. It ends the step loop as soon as a `for` statement leaves it.

Python closes a generator when nothing refers to it. That is too late if a variable or a progress bar holds
the iterator, because the code after the loop must run on one worker.
"""

import dis
import inspect
import sys
import traceback
from collections.abc import Generator, Iterator
from types import FrameType

from tuner.errors import TrainingError
from tuner.training.step import Step


class StepIterator(Iterator[Step]):
    def __init__(self, loop: Generator[Step, None, None]) -> None:
        self._loop = loop
        self._was_left = False

    def __iter__(self) -> Iterator[Step]:
        if self._was_left:
            raise TrainingError(
                "this trial.steps loop has been left with `break`, and cannot go on. Use one `for` "
                "statement, and tell phases apart by step.epoch"
            )
        return _Pass(self)

    def __next__(self) -> Step:
        return next(self._loop)

    def close(self) -> None:
        self._loop.close()

    def pass_ended(self, frame: FrameType) -> None:
        """`frame` has dropped its iterator. The loop stays open if the user's code may go on with it."""
        if inspect.getgeneratorstate(self._loop) != inspect.GEN_SUSPENDED:
            return
        stack = [each for each, _ in traceback.walk_stack(frame) if not _is_generator(each)]
        variables = [(each, name) for each in stack for name, value in each.f_locals.items() if value is self]
        if (variables or _is_generator(frame)) and not any(_may_read(*each) for each in variables):
            self._was_left = True
            self.close()


class _Pass(Iterator[Step]):
    """What one `for` statement iterates over."""

    def __init__(self, steps: StepIterator) -> None:
        self._steps = steps

    def __next__(self) -> Step:
        return next(self._steps)

    def __del__(self) -> None:
        if frame := sys._getframe().f_back:
            self._steps.pass_ended(frame)


def _is_generator(frame: FrameType) -> bool:
    """Progress bars iterate in a generator of their own."""
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def _may_read(frame: FrameType, name: str) -> bool:
    """Return whether the frame may come to this variable again, further on or in an enclosing loop."""
    instructions = list(dis.get_instructions(frame.f_code))
    later_jumps = (i.argval for i in instructions if i.opcode in dis.hasjrel and i.offset >= frame.f_lasti)
    first = min([frame.f_lasti + 1, *later_jumps])
    return name in frame.f_code.co_cellvars or any(
        each.offset >= first and "LOAD" in each.opname and name in _names(each.argval)
        for each in instructions
    )


def _names(argument: object) -> tuple[object, ...]:
    """From Python 3.13, one instruction can load two variables."""
    return argument if isinstance(argument, tuple) else (argument,)
