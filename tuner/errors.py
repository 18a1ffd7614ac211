"""Every error that the package raises on purpose.

TunerError
├── InputError            the caller's input is invalid: exit code 2, HTTP 4xx
│   ├── SpecError         a sweep file is invalid
│   ├── TooLargeError     a request or the uploaded code exceeds a size limit
│   └── NotFoundError     the sweep, trial, checkpoint, file or token does not exist
├── ConflictError         the current state does not allow the action
├── AuthenticationError   the token is missing or wrong
│   └── ForbiddenError    the token lacks the permission
├── ServiceError          the service failed, or could not start
│   └── UnreachableError  the service does not answer
├── WaitTimeoutError      a sweep or trial did not end before the timeout
└── TrainingError         a training function misuses the training API
"""

from collections.abc import Sequence
from dataclasses import dataclass

# Begins the error of a trial whose objective has returned what Optuna does not accept, such as NaN.
RESULT_REFUSED = "the objective's result is refused"


@dataclass(frozen=True)
class Mistake:
    """One validation error in a sweep file.

    Attributes:
        key: The dotted path of the key, such as `parameters.lr.min`. Empty if the whole file is at fault.
        message: What is wrong.
        line: The line in the file, counted from 1, or None if it is unknown.
    """

    key: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        where = f"{self.key} ({line})" if self.key and line else self.key or line
        return f"{where}: {self.message}" if where else self.message


class TunerError(Exception):
    """The base class of every error that Elastic Tuner raises on purpose.

    Example:
        >>> try:
        ...     sweep = tuner.Client().submit("sweep.yaml")
        ... except tuner.TunerError as error:
        ...     print(error)
    """


class InputError(TunerError):
    """An argument, a file or a setting is invalid. The `tuner` command exits with code 2.

    Example:
        >>> try:
        ...     trial.resize(0)
        ... except tuner.InputError as error:
        ...     print(error)  # gives the allowed range
    """


class SpecError(InputError):
    """A sweep file is invalid, or a request has an invalid field.

    Args:
        mistakes: The validation errors.

    Attributes:
        mistakes: Every validation error that was found. Each has a `key`, a `message` and a `line`.

    Example:
        >>> try:
        ...     client.validate("sweep.yaml")
        ... except tuner.SpecError as error:
        ...     print([(each.key, each.line) for each in error.mistakes])
    """

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        super().__init__(mistakes)
        self.mistakes = list(mistakes)

    def __str__(self) -> str:
        return "\n".join(str(mistake) for mistake in self.mistakes)


class TooLargeError(InputError):
    """A request or the uploaded code exceeds a size limit. The message gives the limit.

    Example:
        >>> try:
        ...     client.submit("sweep.yaml")
        ... except tuner.TooLargeError:
        ...     client.submit("sweep.yaml", code="train.py")  # upload one file, not the whole folder
    """


class NotFoundError(InputError):
    """The sweep, trial, checkpoint, file or token does not exist.

    Example:
        >>> try:
        ...     sweep = client.find("spirals", "sweep")
        ... except tuner.NotFoundError:
        ...     sweep = client.submit("sweep.yaml")
    """


class ConflictError(TunerError):
    """The current state does not allow the action. For example, a completed sweep cannot be paused.

    Example:
        >>> with contextlib.suppress(tuner.ConflictError):  # the sweep may have ended already
        ...     sweep.cancel()
    """


class AuthenticationError(TunerError):
    """The token is missing, wrong or revoked.

    Example:
        >>> try:
        ...     tuner.Client(url, token).sweeps()
        ... except tuner.AuthenticationError:
        ...     print("Ask for a new token.")
    """


class ForbiddenError(AuthenticationError):
    """The token is valid but lacks the permission.

    A read-only token cannot change anything, and only the service's own token can manage tokens.

    Example:
        >>> try:
        ...     client.create_token("nightly")
        ... except tuner.ForbiddenError:
        ...     print("Use the service's own token.")
    """


class ServiceError(TunerError):
    """The service failed or could not start, for example because its database is down.

    Example:
        >>> try:
        ...     sweep.refresh()
        ... except tuner.ServiceError as error:
        ...     print(f"Try again later: {error}")
    """


class UnreachableError(ServiceError):
    """The service does not answer at its URL.

    Example:
        >>> try:
        ...     client.submit("sweep.yaml")
        ... except tuner.UnreachableError:
        ...     print("Start the service with `tuner serve`.")
    """


class WaitTimeoutError(TunerError, TimeoutError):
    """A sweep or a trial did not end before the timeout. The timeout does not stop it.

    This is also a built-in `TimeoutError`.

    Example:
        >>> try:
        ...     sweep.wait(timeout=600)
        ... except tuner.WaitTimeoutError:
        ...     sweep.cancel()
    """


class TrainingError(TunerError):
    """A training function used the training API incorrectly. The message says what to change.

    Under a service, the trial fails and `SweepTrial.error` holds the message.

    Example:
        >>> try:
        ...     tuner.run_local(train, {"lr": 0.1})
        ... except tuner.TrainingError as error:
        ...     print(error)
    """
