"""Runs an `elastic` sweep's script in the trial's own process, where its models' calls can be split."""

import os
import shlex
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from tuner.errors import TrainingError
from tuner.reporting import reports
from tuner.runtime import macros
from tuner.runtime.imports.recording import Recorder
from tuner.runtime.launch import Launch
from tuner.runtime.masking import Masker
from tuner.scripts import forked_script, script_source, script_trial
from tuner.scripts.script_metrics import Pruned, ScriptMetrics
from tuner.training.trial import Trial

_MAX_LINE_LENGTH, _LAST_ERROR_LINES = 2**20, 10


def run(launch: Launch, trial: Trial) -> None:
    job, worker = launch.job, trial._worker
    os.environ.update(script_trial.trial_variables(job) | script_trial.path_variable())
    params, uses_hydra = (
        Path(os.environ[reports.PARAMS_VARIABLE]),
        script_source.uses_hydra(launch.entry_file),
    )
    arguments = macros.expand(launch.command, launch.entrypoint, job.params, os.environ, params, uses_hydra)
    if job.leads:
        print("$", shlex.join(arguments))
    metrics = ScriptMetrics(
        job, worker.reporter, Masker(launch.secrets.values()), launch.entry_file, holds_values=False
    )

    def receive(kind: str, *arguments: Any) -> None:
        if kind in ("report", "log", "trainer", "scalars") and arguments[0]:
            metrics.end_settings()
        if kind != "line":
            trial._receive(kind, *arguments)
        elif job.leads and not worker.ending:
            worker.reporter.count_steps(trial._completed_steps("print"))
            with suppress(Pruned):
                (metrics.read_error_line if arguments[1] else metrics.read_line)(arguments[0])
            worker.stop_if_pruned()

    def note_error(line: str) -> bool:
        errors.append(line)
        return bool(job.pattern)

    errors: deque[str] = deque(maxlen=_LAST_ERROR_LINES)
    with reports.redirect_to(receive):
        _send_lines(sys.stdout, metrics.may_be_in, is_error=False)
        _send_lines(sys.stderr, note_error, is_error=True)
        try:
            forked_script.run_as_main(Recorder(launch), arguments[macros.python_words(launch.command) :])
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise TrainingError("\n".join([f"the script exited with {stop.code!r}", *errors])) from None
        finally:
            for stream in (sys.__stdout__, sys.__stderr__):
                vars(stream).pop("write", None)
        metrics.end_settings()


def _send_lines(stream: TextIO, may_hold_metrics: Callable[[str], bool], *, is_error: bool) -> None:
    """The stream itself is changed, because a logging handler may already hold it."""
    write, pid, rest = stream.write, os.getpid(), ""

    def write_and_read(text: str) -> int:
        nonlocal rest
        count = write(text)
        if os.getpid() == pid and threading.current_thread() is threading.main_thread():
            *lines, rest = (rest[-_MAX_LINE_LENGTH:] + text).split("\n")
            rest = rest[max(0, rest.rfind("\r", 0, -1)) :]
            for line in filter(may_hold_metrics, lines):
                reports.send("line", line, is_error)
        return count

    vars(stream)["write"] = write_and_read
