"""Runs a script trial: starts the sweep's `command`, and reports the metrics that it prints."""

import codecs
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime import caching, forked_script, macros, reports
from tuner.runtime.channel import Channel, check_file_name
from tuner.runtime.metric_parser import MetricParser
from tuner.runtime.protocol import CUBLAS_ENVIRONMENT, Conditions, Ended, Launch, Outcome
from tuner.runtime.reporting import Reporter

_MAX_LINE_LENGTH = 2**20
_STDERR_TAIL_LENGTH = 8000


class _Pruned(Exception):
    pass


def path_variable() -> dict[str, str]:
    """The workers' Python comes first on a script's PATH."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])}


def run(found: Conditions | Ended, launch: Launch, channel: Channel) -> Ended:
    """`found` describes this machine, or says why the trial cannot run on it."""
    if isinstance(found, Ended):
        return found
    channel.send(Conditions(found.values | {"numerics": launch.job.numerics}))
    reporter = Reporter(launch.job, channel)

    def report(metrics: Metrics) -> None:
        reporter.report(reports.validate(metrics, {}), 0, {})
        if reporter.pruned:
            raise _Pruned

    try:
        os.chdir(launch.code)
        for path in _run_script(launch, report):
            check_file_name(path.name)
            channel.write_to_storage(partial(_store, path, channel))
    except _Pruned:
        return Ended(Outcome.PRUNED, 0)
    except (TrainingError, OSError) as error:  # our traceback would not help
        return Ended(
            Outcome.FAILED, error=str(error).encode(errors="backslashreplace").decode().replace("\0", "\\x00")
        )
    return Ended(Outcome.COMPLETED, 0)


def _run_script(launch: Launch, report: Callable[[Metrics], None]) -> list[Path]:
    """Returns the files that the script has left to be kept."""
    job = launch.job
    assert launch.scratch is not None
    pipe, params, outputs = (launch.scratch / name for name in ("stdout", "params.json", "outputs"))
    os.mkfifo(pipe)
    outputs.mkdir()
    params.write_text(json.dumps(job.params))
    environment = {
        **(CUBLAS_ENVIRONMENT if job.device != "cpu" and job.deterministic else {}),
        **os.environ,
        "TUNER_TRIAL_NUMBER": str(job.number),
        "TUNER_TRIAL_SEED": str(job.seed),
        "TUNER_OUTPUT": str(outputs),
        caching.FOLDER_VARIABLE: str(launch.cache or ""),
        reports.PIPE_VARIABLE: str(pipe),
    }
    arguments = macros.expand(launch.command, launch.entrypoint, job.params, environment, params)
    print("$", shlex.join(arguments))
    _supervise(partial(_start, launch, arguments, environment), pipe, job.metric, report)
    return [path for path in sorted(outputs.iterdir()) if path.is_file()]


def _start(
    launch: Launch, arguments: list[str], environment: dict[str, str], stdout: int, stderr: int
) -> int:
    """Returns the process's id."""
    if launch.program.preload and forked_script.is_possible(Path(launch.entrypoint).resolve()):
        return forked_script.start(
            arguments[macros.python_words(launch.command) :], environment, stdout, stderr
        )
    try:
        process = subprocess.Popen(arguments, env=environment, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise TrainingError(f"cannot run {arguments[0]}: {error.strerror}") from None
    process.returncode = 0  # so that it leaves the waiting to the caller
    return process.pid


def _store(path: Path, channel: Channel) -> None:
    with path.open("rb") as source, channel.file(path.name) as target:
        shutil.copyfileobj(source, target)


def _supervise(
    start: Callable[[int, int], int], pipe: Path, metric: str | None, report: Callable[[Metrics], None]
) -> None:
    stdout = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # O_RDWR keeps the pipe open if the script closes it
    stderr, errors_to = os.pipe()  # this process keeps both ends too
    os.set_blocking(stderr, False)
    with pipe.open("wb") as output_to:
        script = start(output_to.fileno(), errors_to)
    handler, errors = _StdoutHandler(report, metric), ""
    try:
        for is_stdout, text in _read_output(script, stdout, stderr):
            if is_stdout:
                handler.feed(text)
            else:
                sys.stderr.write(text)
                errors = (errors + text)[-_STDERR_TAIL_LENGTH:]
        handler.feed("", final=True)
    finally:
        # It is still running if the trial was pruned. Its children die with this process.
        os.kill(script, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(script, 0)[1])
    # If something external killed the script, die of the same signal, so that the trial is restarted.
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a preloaded library may have set a handler
        os.kill(os.getpid(), -code)
    if code:
        ending = f"exited with code {code}" if code > 0 else f"crashed: {signal.strsignal(-code)}"
        raise TrainingError("\n".join(filter(None, [f"the script {ending}", errors.rstrip()])))
    if metric and not handler.saw_metric:
        reported = ", ".join(map(repr, sorted(handler.names)[:20])) or "nothing"
        raise TrainingError(
            f"the script never reported the sweep's metric. Print `{metric}=VALUE` or a line of JSON to "
            f"standard output, or call tuner.report. It reported {reported}"
        )


class _StdoutHandler:
    """Copies the script's stdout to the trial's log, and reports the metrics in each line."""

    def __init__(self, report: Callable[[Metrics], None], metric: str | None) -> None:
        self.names: set[str] = set()
        self.saw_metric = False
        self._report, self._metric = report, metric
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
                self._report(metrics)
        visible = self._partial_line.partition(reports.REPORT_PREFIX)[0]  # such as a progress bar
        sys.stdout.write(visible[self._logged_length :])
        self._logged_length = len(visible)
        if len(self._partial_line) > _MAX_LINE_LENGTH:
            self._partial_line, self._logged_length = "", 0


def _read_output(script: int, stdout: int, stderr: int) -> Iterator[tuple[bool, str]]:
    """Yield (is_stdout, text) until the script has exited and its output has been read.

    This does not wait for end of file, because a child of the script may keep the pipes open.
    """
    wake, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in (stdout, stderr)}
    while True:
        with suppress(BlockingIOError):
            os.read(wake, 4096)
        has_ended = os.waitid(os.P_PID, script, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        for stream, decoder in decoders.items():
            with suppress(BlockingIOError):
                yield stream == stdout, decoder.decode(os.read(stream, 2**20))  # more than a pipe holds
        if has_ended:
            return
        select.select([*decoders, wake], [], [])
