"""`tuner.run`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tuner.client.client import Client
from tuner.client.local_service import LocalService, slots_for
from tuner.client.submission import StrPath, Submission
from tuner.client.sweep import Sweep
from tuner.errors import ConflictError
from tuner.settings import Settings


def run(sweep: StrPath | Mapping[str, Any], code: StrPath | None = None, slots: int | None = None) -> Sweep:
    """Run a sweep on this machine, as `tuner run` does, and return when it has ended.

    This starts a service on TUNER_HOME and stops it again, or uses the one that runs there. A notebook or a
    terminal shows the progress. An interrupt pauses the sweep.

    Args:
        sweep: The path of a sweep file, or a dict with the same keys. A dict's `entrypoint` may be a
            function, which is sent with what it refers to.
        code: The folder or the single file to upload, as for `Client.submit`.
        slots: The number of CPU slots for workers, if a service is started. The default is one for each CPU.

    Returns:
        The ended sweep, whose trials and checkpoints can still be read. A failed sweep does not raise: its
        error, like its warnings, becomes a Python warning.

    Raises:
        SpecError: The sweep is invalid, its function cannot be pickled, or a trial needs more slots.
        TooLargeError: The code exceeds the upload limit.
        ServiceError: The service cannot start.

    Example:
        >>> space = {"x": {"min": -5.0, "max": 5.0}}
        >>> sweep = {"method": "bayes", "run_cap": 20, "metric": {"name": "loss"}, "parameters": space}
        >>> best = tuner.run(sweep | {"entrypoint": lambda trial: trial.params["x"] ** 2}).best()
    """
    with submitted(sweep, code, slots) as (sent, read_later):
        try:
            sent.wait()
        except KeyboardInterrupt as interrupt:
            with suppress(ConflictError):  # the sweep has just ended
                sent.pause()
                interrupt.add_note(f"To continue, start `tuner serve` and run `tuner resume {sent.id}`.")
            raise
    for text in filter(None, [*sent.warnings, sent.error]):
        warnings.warn(text, stacklevel=2)
    return read_later()


@contextmanager
def submitted(
    sweep: StrPath | Mapping[str, Any], code: StrPath | None, slots: int | None, *, uses_url: bool = False
) -> Iterator[tuple[Sweep, Callable[[], Sweep]]]:
    """Yields the sweep while a service runs it, and a function that gives it for use after the block."""
    settings = Settings.from_environment()
    if uses_url and settings.url:
        sent = Client().submit(sweep, code)
        yield sent, lambda: sent
        return
    service = LocalService(settings, slots_for(settings, slots))
    submission = Submission.prepare(sweep, code, None, is_local=lambda: not settings.ray_address)
    with service.used(submission.spec), service.client() as client:
        sent = client.send(submission)
        yield sent, lambda: Sweep(service.reader(), sent.data)
