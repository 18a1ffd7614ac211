"""A long log keeps its start and its end. This limits what a process sends of the middle."""

import math
import time
from collections.abc import Callable

from tuner.runtime.protocol import MAX_LOG_LENGTH

END_LENGTH = MAX_LOG_LENGTH // 10
START_LENGTH = MAX_LOG_LENGTH - 2 * END_LENGTH  # the end grows to twice its length before it is cut again

_SECONDS_BETWEEN_PIECES = 1.0


class OutputLimit:
    """Once the log is full, only the end of each second's output is sent.

    Where some is skipped, the piece is as long as the log's end, so the database cuts the log there.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._held: list[str] = []
        self._held_length = self._sent_length = 0
        self._sent_at = -math.inf

    def take(self, text: str, *, is_last: bool = False) -> str:
        """Take in the next output, which may be empty, and return what is to be sent now."""
        if self._sent_length <= MAX_LOG_LENGTH:
            self._sent_length += len(text)
            return text
        self._held.append(text)
        self._held_length += len(text)
        if is_last or self._clock() - self._sent_at >= _SECONDS_BETWEEN_PIECES:
            self._sent_at = self._clock()
            return self._pop_end()
        if self._held_length > 2 * END_LENGTH:
            self._held, self._held_length = [self._pop_end()], END_LENGTH
        return ""

    def _pop_end(self) -> str:
        end = "".join(self._held)[-END_LENGTH:]
        self._held, self._held_length = [], 0
        return end
