"""Where the user's code stands when it asks for a step. A process that resumes stands at the first one."""

import ast
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from tuner.training.state.source import flow, user_code

_COUNTING = {"zip", "islice"}


class CodePosition:
    """The iterators of running `for` statements are out of reach, so only the source shows what they are.

    Attributes:
        counter: The function and the target of a `for` statement in which `enumerate` counts the steps.
    """

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self.counter: tuple[CodeType, ast.expr] | None = None
        self._lines = _lines(frames)
        self._hidden: str | None = None
        self._outer_loops: dict[tuple[int, str], Any] = {}  # the variables of the loops around the step loop
        enumerates = any("enumerate" in frame.f_code.co_names for frame in frames)
        for depth, frame in enumerate(frames):
            nodes: list[Any] = [user_code.definition(frame.f_code)]
            for node in nodes:
                nodes += user_code.inner_statements(node)
            for loop in (each for each in nodes if isinstance(each, ast.For)):
                if loop.lineno <= frame.f_lineno <= (loop.iter.end_lineno or 0):
                    self._hidden = self._hidden or min(flow.calls(loop.iter) & _COUNTING, default=None)
                    if enumerates and isinstance(loop.target, ast.Tuple):
                        self.counter = frame.f_code, loop.target
                elif loop.lineno <= frame.f_lineno <= (loop.end_lineno or 0):
                    values = user_code.variables(frame)
                    self._outer_loops |= {
                        (depth, name): values.get(name) for name in flow.written(loop.target)
                    }

    def obstacle(self) -> str | None:
        frames = user_code.frames()
        if _lines(frames) != self._lines:
            return "it takes its steps in more than one place"
        for (depth, name), first in self._outer_loops.items():
            if user_code.variables(frames[depth]).get(name) is not first:
                return f"the position of the loop over `{name}`, around the step loop, cannot be saved"
        return self._hidden and f"the position of `{self._hidden}` around the steps cannot be saved"


def _lines(frames: Sequence[FrameType]) -> list[tuple[CodeType, int]]:
    return [(frame.f_code, frame.f_lineno) for frame in frames]
