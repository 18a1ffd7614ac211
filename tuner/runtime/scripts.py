"""Runs a script trial: starts the sweep's `command`, and reports the metrics that it prints."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime import caching, forked_script, macros, reports
from tuner.runtime.channel import Channel, check_file_name
from tuner.runtime.protocol import CUBLAS_ENVIRONMENT, Conditions, Ended, Launch, Outcome, Warned
from tuner.runtime.reporting import Reporter
from tuner.runtime.script_output import ScriptOutput

# A script that is to stop gets SIGTERM, as from W&B's agent, and this long to save its work.
GRACE_SECONDS = 10.0


class _Pruned(Exception):
    pass


class _Terminated(BaseException):
    """This process has received SIGTERM."""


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
        for path in _run_script(launch, report, channel):
            check_file_name(path.name)
            channel.write_to_storage(partial(_store, path, channel))
    except (TrainingError, OSError) as error:  # our traceback would not help
        return Ended(
            Outcome.FAILED, error=str(error).encode(errors="backslashreplace").decode().replace("\0", "\\x00")
        )
    return Ended(Outcome.PRUNED if reporter.pruned else Outcome.COMPLETED, 0)


def _run_script(launch: Launch, report: Callable[[Metrics], None], channel: Channel) -> list[Path]:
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
    _supervise(partial(_start, launch, arguments, environment), pipe, job.metric, report, channel)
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
    start: Callable[[int, int], int],
    pipe: Path,
    metric: str | None,
    report: Callable[[Metrics], None],
    channel: Channel,
) -> None:
    stdout = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # O_RDWR keeps the pipe open if the script closes it
    stderr, errors_to = os.pipe()  # this process keeps both ends too
    os.set_blocking(stderr, False)
    with pipe.open("wb") as output_to:
        script = start(output_to.fileno(), errors_to)
    output = ScriptOutput(stdout, stderr, report, metric)
    code = _await_exit(script, output)
    # If something external killed the script, die of the same signal, so that the trial is restarted.
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        os.kill(os.getpid(), -code)
    if code:
        ending = f"exited with code {code}" if code > 0 else f"crashed: {signal.strsignal(-code)}"
        raise TrainingError("\n".join(filter(None, [f"the script {ending}", output.errors.rstrip()])))
    remedy = f"Print `{metric}=VALUE` or a line of JSON to standard output, or call tuner.report"
    unread = output.unread_line and f"`{output.unread_line}` (# stands for a number)"
    if metric and not output.saw_metric:
        reported = ", ".join(map(repr, sorted(output.names)[:20])) or "nothing"
        closest = f", and this line could not be read: {unread}" if unread else ""
        raise TrainingError(
            f"the script never reported the sweep's metric. {remedy}. It reported {reported}{closest}"
        )
    if unread:
        channel.send(Warned(f"a script's line holds the metric's name, and was not read: {unread}. {remedy}"))


def _await_exit(script: int, output: ScriptOutput) -> int:
    """Return the script's exit code. That of a pruned script counts as 0."""

    def terminate(*_: object) -> None:
        raise _Terminated

    code = None
    try:
        signal.signal(signal.SIGTERM, terminate)
        output.follow(script)
    except (_Pruned, _Terminated) as cause:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        code, output.is_reporting = 0 if isinstance(cause, _Pruned) else -signal.SIGTERM, False
        os.kill(script, signal.SIGTERM)
        output.follow(script, GRACE_SECONDS)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(script, signal.SIGKILL)  # its children die with this process
    status = os.waitpid(script, 0)[1]
    return os.waitstatus_to_exitcode(status) if code is None else code
