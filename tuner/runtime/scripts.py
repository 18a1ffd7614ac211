"""Runs a script trial: starts the sweep's `command`, and reports the metrics that it prints."""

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
from tuner.runtime.metric_parser import MetricParser
from tuner.runtime.protocol import Launch

if TYPE_CHECKING:
    from tuner.training.trial import Trial

_MAX_LINE_LENGTH = 2**20
_STDERR_TAIL_LENGTH = 8000
_POLL_SECONDS = 0.2


class ScriptFailed(Exception):
    """The script failed. The message is the trial's whole error, because our traceback would not help."""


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
        reports.PIPE_VARIABLE: str(pipe),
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
    stdout = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # O_RDWR keeps the pipe open if the script closes it
    try:
        with pipe.open("wb") as writing:
            script = subprocess.Popen(arguments, env=environment, stdout=writing, stderr=subprocess.PIPE)
    except OSError as error:
        raise TrainingError(f"cannot run {arguments[0]}: {error.strerror}") from None
    handler, errors = _StdoutHandler(trial, metric), ""
    try:
        for is_stdout, text in _read_output(script, stdout):
            if is_stdout:
                handler.feed(text)
            else:
                sys.stderr.write(text)
                errors = (errors + text)[-_STDERR_TAIL_LENGTH:]
        handler.feed("", final=True)
    finally:
        script.kill()  # it is still running if the trial was pruned; its children die with this process
    # If something external killed the script, die of the same signal, so that the trial is restarted.
    if script.returncode in (-signal.SIGKILL, -signal.SIGTERM):
        os.kill(os.getpid(), -script.returncode)
    if code := script.returncode:
        ending = f"exited with code {code}" if code > 0 else f"crashed: {signal.strsignal(-code)}"
        raise ScriptFailed("\n".join(filter(None, [f"the script {ending}", errors.rstrip()])))
    if metric and not handler.saw_metric:
        reported = ", ".join(map(repr, sorted(handler.names)[:20])) or "nothing"
        raise TrainingError(
            f"the script never reported the sweep's metric. Print `{metric}=VALUE` or a line of JSON to "
            f"standard output, or call tuner.report. It reported {reported}"
        )


class _StdoutHandler:
    """Copies the script's stdout to the trial's log, and reports the metrics in each line."""

    def __init__(self, trial: "Trial", metric: str | None) -> None:
        self.names: set[str] = set()
        self.saw_metric = False
        self._trial, self._metric = trial, metric
        self._parser = MetricParser(metric)
        self._partial_line = ""
        self._logged_length = 0  # how much of the partial line is already in the log

    def feed(self, text: str, final: bool = False) -> None:
        ending = "\n" if final and self._partial_line else ""
        *lines, self._partial_line = (self._partial_line + text + ending).split("\n")
        for line in lines:
            printed, mark, reported = line.partition(reports.REPORT_PREFIX + "{")
            sys.stdout.write(printed[self._logged_length :] + ("" if mark else "\n"))
            self._logged_length = 0
            if metrics := self._parser.metrics("{" + reported if mark else printed):
                self.saw_metric |= self._metric in metrics
                self.names.update(metrics if len(self.names) < reports.MAX_METRICS else ())
                self._trial.report(metrics)
        visible = self._partial_line.partition(reports.REPORT_PREFIX)[0]  # such as a progress bar
        sys.stdout.write(visible[self._logged_length :])
        self._logged_length = len(visible)
        if len(self._partial_line) > _MAX_LINE_LENGTH:
            self._partial_line, self._logged_length = "", 0


def _read_output(script: subprocess.Popen[bytes], stdout: int) -> Iterator[tuple[bool, str]]:
    """Yield (is_stdout, text) until the script has exited and its output has been read.

    This does not wait for end of file, because a child of the script may keep the pipes open.
    """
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
        if stderr not in decoders:  # stderr is closed, so the script is probably about to exit
            with suppress(subprocess.TimeoutExpired):
                script.wait(0.01)
        select.select(list(decoders), [], [], _POLL_SECONDS if stderr in decoders else 0)
