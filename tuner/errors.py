"""Every error that the package raises on purpose.

TunerError
├── InputError            the caller can mend it: exit 2, HTTP 4xx
│   ├── SpecError         mistakes in a sweep file, each with its key
│   ├── TooLargeError     a body or an archive over its limit
│   └── NotFoundError     no such sweep, trial or checkpoint
├── ConflictError         not possible in the present state
├── AuthenticationError   the token is missing or wrong
│   └── ForbiddenError    the token may not do this
├── ServiceError          the service failed, or could not start
│   └── UnreachableError  nothing answers at its address
├── WaitTimeoutError      a sweep did not end in the time given
└── TrainingError         a training function misuses the training API
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Mistake:
    """One thing wrong in a sweep file. `key` is a dotted path, empty for the file as a whole."""

    key: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        where = f"{self.key} ({line})" if self.key and line else self.key or line
        return f"{where}: {self.message}" if where else self.message


class TunerError(Exception):
    pass


class InputError(TunerError):
    pass


class SpecError(InputError):
    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        super().__init__(mistakes)
        self.mistakes = list(mistakes)

    def __str__(self) -> str:
        return "\n".join(str(mistake) for mistake in self.mistakes)


class TooLargeError(InputError):
    pass


class NotFoundError(InputError):
    pass


class ConflictError(TunerError):
    pass


class AuthenticationError(TunerError):
    pass


class ForbiddenError(AuthenticationError):
    pass


class ServiceError(TunerError):
    pass


class UnreachableError(ServiceError):
    pass


class WaitTimeoutError(TunerError, TimeoutError):
    pass


class TrainingError(TunerError):
    pass
