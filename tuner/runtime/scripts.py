"""A script trial: a training function that runs the sweep's `command`, and reports what that prints."""

import codecs
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.errors import TrainingError
from tuner.runtime import macros, reports
from tuner.runtime.metric_parser import LineReader
from tuner.runtime.protocol import Launch

if TYPE_CHECKING:
    from tuner.training.trial import Trial

_LONGEST_LINE = 2**20
_ERROR_KEPT = 8000
_LOOK_SECONDS = 0.2


class ScriptFailed(Exception):
    """Its message is the trial's whole error, since our own frames would say nothing."""


def run(launch: Launch, trial: "Trial") -> None:
    assert launch.scratch is not None
    pipe, params, outputs = (launch.scratch / name for name in ("stdout", "params.json", "outputs"))
    os.mkfifo(pipe)
    outputs.mkdir()
    params.write_text(json.dumps(trial.params))
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "TUNER_TRIAL_NUMBER": str(trial.number),
        "TUNER_TRIAL_SEED": str(trial.seed),
        "TUNER_OUTPUT": str(outputs),
        reports.PIPE: str(pipe),
    }
    try:
        arguments = macros.expand(launch.command, launch.entrypoint, trial.params, environment, params)
        _supervise(arguments, environment, pipe, launch.job.metric, trial)
    except TrainingError as error:
        raise ScriptFailed(str(error)) from None
    for path in sorted(outputs.iterdir()):
        if path.is_file():
            trial.save(path.name, path)


def _supervise(
    arguments: list[str], environment: dict[str, str], pipe: Path, metric: str | None, trial: "Trial"
) -> None:
    print("$", shlex.join(arguments))
    stdout = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # so it stays open, whatever the script redirects
    try:
        with pipe.open("wb") as writing:
            script = subprocess.Popen(arguments, env=environment, stdout=writing, stderr=subprocess.PIPE)
    except OSError as error:
        raise TrainingError(f"cannot run {arguments[0]}: {error.strerror}") from None
    listener, errors = _Listener(trial, metric), ""
    try:
        for is_stdout, text in _output(script, stdout):
            if is_stdout:
                listener.hear(text)
            else:
                sys.stderr.write(text)
                errors = (errors + text)[-_ERROR_KEPT:]
        listener.hear("", final=True)
    finally:
        script.kill()  # it was pruned. What it has started ends with this process
    if script.returncode in (-signal.SIGKILL, -signal.SIGTERM):  # from outside, so another try may succeed
        os.kill(os.getpid(), -script.returncode)
    if code := script.returncode:
        ending = f"exited with code {code}" if code > 0 else f"crashed: {signal.strsignal(-code)}"
        raise ScriptFailed("\n".join(filter(None, [f"the script {ending}", errors.rstrip()])))
    if metric and not listener.has_heard_metric:
        reported = ", ".join(map(repr, sorted(listener.names)[:20])) or "nothing"
        raise TrainingError(
            f"the script never reported the sweep's metric. Print `{metric}=VALUE` or a line of JSON to "
            f"standard output, or call tuner.report. It reported {reported}"
        )


class _Listener:
    """Passes standard output on to the log, line by line, and reports what each line holds."""

    def __init__(self, trial: "Trial", metric: str | None) -> None:
        self.names: set[str] = set()
        self.has_heard_metric = False
        self._trial, self._metric = trial, metric
        self._reader = LineReader(metric)
        self._unfinished = ""
        self._shown = 0  # of the unfinished line

    def hear(self, text: str, final: bool = False) -> None:
        ending = "\n" if final and self._unfinished else ""
        *lines, self._unfinished = (self._unfinished + text + ending).split("\n")
        for line in lines:
            printed, mark, reported = line.partition(reports.MARK + "{")
            sys.stdout.write(printed[self._shown :] + ("" if mark else "\n"))
            self._shown = 0
            if metrics := self._reader.metrics("{" + reported if mark else printed):
                self.has_heard_metric |= self._metric in metrics
                self.names.update(metrics if len(self.names) < reports.MAX_METRICS else ())
                self._trial.report(metrics)
        visible = self._unfinished.partition(reports.MARK)[0]  # a progress bar, say
        sys.stdout.write(visible[self._shown :])
        self._shown = len(visible)
        if len(self._unfinished) > _LONGEST_LINE:
            self._unfinished, self._shown = "", 0


def _output(script: subprocess.Popen[bytes], stdout: int) -> Iterator[tuple[bool, str]]:
    """Until the script has ended and all is read. A child that it leaves behind may hold the pipes."""
    assert script.stderr is not None
    os.set_blocking(stderr := script.stderr.fileno(), False)
    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in (stdout, stderr)}
    while True:
        has_ended = script.poll() is not None
        for stream in list(decoders):
            with suppress(BlockingIOError):
                if data := os.read(stream, 2**20):  # more than a pipe holds
                    yield stream == stdout, decoders[stream].decode(data)
                elif stream == stderr:
                    del decoders[stream]
        if has_ended:
            return
        if stderr not in decoders:  # it is about to end
            with suppress(subprocess.TimeoutExpired):
                script.wait(0.01)
        select.select(list(decoders), [], [], _LOOK_SECONDS if stderr in decoders else 0)
