"""`tuner.optimize`."""

import math
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import optuna

from tuner.client import progress, running
from tuner.client.handles import route
from tuner.client.studies import planning
from tuner.client.studies.recording import Recorder
from tuner.client.studies.returned_files import ReturnedFiles
from tuner.client.submission import StrPath
from tuner.client.sweep import Sweep, SweepTrial
from tuner.errors import RESULT_REFUSED, ConflictError, InputError, ServiceError, TrainingError, TunerError
from tuner.metrics import INTERMEDIATE_STEP
from tuner.spec.sweep import MAX_TRIALS
from tuner.states import State

Callback = Callable[[optuna.Study, optuna.trial.FrozenTrial], object]

_POLL_SECONDS = 0.2
_CANCEL_SECONDS = 30
_ENDS = {state.value for state in State if state.ended}


def optimize(
    study: optuna.Study,
    objective: Callable[[Any], Any],
    n_trials: int | None = None,
    timeout: float | None = None,
    *,
    n_jobs: int = -1,
    catch: Iterable[type[Exception]] | type[Exception] = (),
    callbacks: Iterable[Callback] | None = None,
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    code: StrPath | None = None,
    slots: int | None = None,
    **sweep: Any,
) -> Sweep:
    """Run an Optuna study's trials as a sweep, in place of `study.optimize`.

    The search learns from the study's trials, runs its enqueued ones first, and adds each new one as it ends.
    A random or grid sampler and `NopPruner` keep their meaning, and the sweep's search replaces any other.
    The files that a trial writes are then copied to the current folder, unless `workdir` is given.

    This uses the service at TUNER_URL if that is set, and else runs as `tuner.run` does. An interrupt cancels
    the sweep, and the trials that were running are failed in the study.

    Args:
        study: The study, in any storage.
        objective: It is sent with what it refers to, and each trial runs it in a process of its own.
        n_trials: The number of trials. By default there is no limit.
        timeout: No trial starts later than this many seconds after the first.
        n_jobs: The most trials that run at once. By default, as many as there are slots.
        catch: A failed trial never stops the others. With this, the sweep also goes on if all have failed.
        callbacks: Called in this process with the study and each ended trial. They may call `study.stop`.
        gc_after_trial: Has no effect, since each trial's process ends.
        show_progress_bar: Whether to show a progress bar in a terminal or a notebook.
        code: A folder to upload with the objective, for a service on another machine.
        slots: The number of CPU slots for workers, if a service is started.
        **sweep: Further keys of a sweep file, such as `elastic=True` or `workers={"gpus": 1}`.

    Returns:
        The ended sweep.

    Raises:
        InputError: An argument or a key is invalid, the objective cannot be pickled, or the grid is done.
        TrainingError: No trial has succeeded, and the objective has raised an exception.
        ServiceError: The service cannot start, or has been away for a minute.

    Example:
        >>> study = optuna.create_study()
        >>> sweep = tuner.optimize(study, lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=20)
        >>> study.best_params
        {'x': 0.02}
    """
    _check(study, objective, n_trials, timeout)
    keys = ({"max_concurrent": n_jobs} if n_jobs != -1 else {}) | (
        {"max_failures": MAX_TRIALS} if catch else {}
    )
    plan = planning.of(study, n_trials and int(n_trials), keys | sweep)
    if not plan.keys["run_cap"]:
        raise InputError("the study has tried every point of its grid")
    with running.submitted(plan.keys | {"entrypoint": objective}, code, slots, uses_url=True) as (
        sent,
        read_later,
    ):
        if plan.replaced:
            replaced = " and ".join(plan.replaced)
            print(f"Elastic Tuner's search runs in place of {replaced}, as sweep {sent.id}.", file=sys.stderr)
        files = None if "workdir" in sweep else ReturnedFiles(Path(sent.spec["origin"]["folder"]))
        follower = _Follower(sent, study, Recorder(study, plan), files, list(callbacks or ()))
        follower.follow(math.inf if timeout is None else timeout, show_progress_bar)
    for text in sent.warnings:
        warnings.warn(text, stacklevel=2)
    if sent.error and not (catch or RESULT_REFUSED in sent.error):
        raise TrainingError(sent.error)
    return read_later()


def _check(study: object, objective: object, n_trials: object, timeout: object) -> None:
    if not isinstance(study, optuna.Study) or not callable(objective):
        kinds = f"a {type(study).__name__} and a {type(objective).__name__}"
        raise InputError(f"call tuner.optimize(study, objective): it was given {kinds}")
    if n_trials is not None and not (isinstance(n_trials, Integral) and int(n_trials) > 0):
        raise InputError(f"n_trials must be a whole number, 1 or more, not {n_trials!r}")
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
        raise InputError(f"timeout must be a number of seconds, not {timeout!r}")


class _Follower:
    """Reads the sweep's events, and does for each trial what Optuna's own loop would."""

    def __init__(
        self,
        sweep: Sweep,
        study: optuna.Study,
        recorder: Recorder,
        files: ReturnedFiles | None,
        callbacks: list[Callback],
    ) -> None:
        self._sweep, self._study, self._recorder = sweep, study, recorder
        self._files, self._callbacks = files, callbacks
        self._cursor, self._began = 0, math.inf

    def follow(self, timeout: float, shows_bar: bool) -> None:
        """However this ends, no trial stays running in the study."""
        self._study._stop_flag, self._study._thread_local.in_optimize_loop = False, True  # for `study.stop`
        try:
            with progress.bar(shows_bar) as show:
                for _ in self._sweep._refresh_until_ended(None, _POLL_SECONDS):
                    # The service may be away for a while, and the sweep may have just ended.
                    with suppress(ServiceError, ConflictError):
                        self._read_events()
                        self._stop_if_due(timeout)
                    if show:
                        show(self._sweep._progress())
            self._read_events()
        except BaseException:
            self._callbacks = []
            with suppress(TunerError, ValueError):
                with suppress(ConflictError):
                    self._sweep.cancel().wait(_CANCEL_SECONDS, progress=False)
                self._read_events()
            raise
        finally:
            with _uninterrupted():
                self._recorder.fail_the_rest()
                self._study._thread_local.in_optimize_loop = False

    def _stop_if_due(self, timeout: float) -> None:
        has_more = self._sweep.data["planned_trials"] > sum(self._sweep.data["trial_counts"].values())
        if has_more and (self._study._stop_flag or time.monotonic() - self._began >= timeout):
            self._sweep.stop()

    def _read_events(self) -> None:
        for event in self._sweep.events(self._cursor):
            trial_id = event["trial_id"]
            if event["type"] in _ENDS and trial_id in self._recorder:
                self._end(event["id"], SweepTrial(self._sweep._transport, self._fetch(trial_id)))
            with _uninterrupted():
                self._cursor = event["id"]
                if event["type"] == "started":
                    self._began = min(self._began, time.monotonic())
                    self._recorder.start(trial_id)

    def _fetch(self, trial_id: str) -> Any:
        return self._sweep._transport.json("GET", route("trials", trial_id))

    def _end(self, event: int, trial: SweepTrial) -> None:
        reports = trial.reports() if INTERMEDIATE_STEP in trial.metrics else []
        if self._files and trial.state is not State.CANCELLED:  # such a trial's may be half written
            self._files.copy(trial)
        with _uninterrupted():
            self._cursor = event
            told = self._recorder.end(trial, reports)
        for callback in self._callbacks:
            callback(self._study, told)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect after the block, so that no trial is half written."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        for number in caught[:1]:
            signal.raise_signal(number)
