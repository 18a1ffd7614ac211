"""The iterator that `trial.steps` returns. It ends the step loop as soon as a `for` statement leaves it.

Python closes a generator when nothing refers to it. That is too late if a variable or a progress bar holds
the iterator, because the code after the loop must run on one worker. So the loop is closed once no running
function can come to such a variable again.

A `for` statement that ends drops its iterator, which is the moment to check. If a variable holds that
iterator too, as in `counted = enumerate(steps)`, nothing is dropped, and the function's lines are traced.
The tracing pauses while a batch is loaded and while its shards run.
"""

import inspect
import sys
import traceback
import weakref
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import takewhile
from types import FrameType, GeneratorType

from tuner.errors import TrainingError
from tuner.training.loop import tracing
from tuner.training.loop.step import Step
from tuner.training.state.source import liveness, user_code

_WAS_LEFT = (
    "this trial.steps loop has been left with `break`, and cannot go on. Use one `for` statement, and tell "
    "phases apart by step.epoch"
)


class StepIterator(Iterator[Step]):
    def __init__(self, loop: Generator[Step, None, None]) -> None:
        self._loop = loop
        self._was_left = False
        self._caller: tuple[int, int] | None = None  # of the latest step: a frame's id, and its instruction

    def __iter__(self) -> Iterator[Step]:
        if self._was_left:
            raise TrainingError(_WAS_LEFT)
        return _Pass(self)

    def __next__(self) -> Step:
        if self._was_left:
            raise TrainingError(_WAS_LEFT)
        frame = next(_functions(sys._getframe()))
        if self._caller != (id(frame), frame.f_lasti):
            self._caller = id(frame), frame.f_lasti
            tracing.stop()
            if liveness.is_in_for(frame) and any(liveness.holders(f, _is_pass) for f in _functions(frame)):
                self._leave_when_unused(frame)
        was_tracing, step = tracing.stop(), next(self._loop)
        if was_tracing:
            tracing.resume()
        return step

    def close(self) -> None:
        self._loop.close()

    def pass_ended(self, frame: FrameType) -> None:
        """`frame` has dropped its iterator. The loop stays open if the user's code may go on with it."""
        self._caller = None
        if inspect.getgeneratorstate(self._loop) != inspect.GEN_SUSPENDED:
            return
        if _is_generator(frame) and not any(map(self._may_read_itself, _functions(frame))):
            self._leave()  # what only holds the progress bar does not count
        elif any(map(self._holders, _functions(frame))):
            self._leave_when_unused(frame)

    def _may_read_itself(self, frame: FrameType) -> bool:
        code, names = frame.f_code, frozenset(name for name, value in frame.f_locals.items() if value is self)
        return not names.isdisjoint(code.co_cellvars) or frame.f_lasti in liveness.offsets(code, names)

    def _holders(self, frame: FrameType) -> dict[str, object]:
        return liveness.holders(frame, lambda obj: obj is self or _is_pass(obj))

    def _leave_when_unused(self, innermost: FrameType) -> None:
        """Trace the functions that may go on with an iterator. A use of another holder may mean anything."""
        tracing.stop()
        is_used = False
        for frame in _functions(innermost):
            holders = self._holders(frame)
            iterators = frozenset(name for name, value in holders.items() if _is_iterator(value))
            loop_at = self._caller[1] if self._caller and self._caller[0] == id(frame) else None
            live = liveness.offsets(frame.f_code, iterators, loop_at, counts_attributes=False)
            if frame.f_lasti in live or (iterators and frame is not innermost):
                skipped = live | liveness.in_mid_statement(frame.f_code, iterators)
                tracing.start(frame, partial(_at_event, weakref.ref(self), skipped))
            others = liveness.offsets(frame.f_code, frozenset(holders) - iterators)
            is_used |= frame.f_lasti in live or frame.f_lasti in others
        if not is_used:
            self._leave()

    def _leave(self) -> None:
        if inspect.getgeneratorstate(self._loop) == inspect.GEN_SUSPENDED:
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


def _at_event(
    loop: "weakref.ref[StepIterator]", skipped: frozenset[int], frame: FrameType, event: str, argument: object
) -> None:
    is_past = event == "line" and frame.f_lasti not in skipped
    if (is_past or event == "return") and (steps := loop()):
        frame.f_trace = steps._caller = None
        if is_past:
            steps._leave_when_unused(frame)  # another variable may hold it by now


def _functions(innermost: FrameType) -> Iterator[FrameType]:
    """Yield the frames of the training function and what it has called, but not those of iterators."""
    stack = (frame for frame, _ in traceback.walk_stack(innermost))
    for frame in takewhile(lambda frame: frame.f_globals.get("__name__") != user_code.RUNNER, stack):
        if not _is_generator(frame) and frame.f_code.co_name != "__next__":
            yield frame


def _is_generator(frame: FrameType) -> bool:
    """Progress bars iterate in a generator of their own."""
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def _is_iterator(obj: object) -> bool:
    """A progress bar counts as one. To call its methods, as in `bar.close()`, takes no step."""
    return issubclass(type(obj), Iterable) and not issubclass(type(obj), list | tuple | dict)


def _is_pass(obj: object) -> bool:
    """A generator that runs is one that fetches a step, and Python does not show what it holds."""
    return type(obj) is _Pass or (type(obj) is GeneratorType and obj.gi_running)
