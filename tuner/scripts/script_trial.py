"""Runs a script trial: starts the sweep's `command`, and reports the metrics that it prints."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.reporting import reports
from tuner.reporting.reporter import Reporter
from tuner.runtime import macros, processes, termination
from tuner.runtime.cache import cached
from tuner.runtime.channel import Channel
from tuner.runtime.imports import import_paths, imported
from tuner.runtime.launch import Job, Launch
from tuner.runtime.masking import Masker
from tuner.runtime.protocol import Conditions, Ended, Outcome, Warned
from tuner.runtime.startup import tuner_hooks
from tuner.scripts import forked_script, script_source
from tuner.scripts.script_metrics import Pruned, ScriptMetrics
from tuner.scripts.script_output import ScriptOutput

_IMPORTS = "imports"


def path_variable() -> dict[str, str]:
    """The workers' Python comes first on a script's PATH."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])}


def trial_variables(job: Job) -> dict[str, str]:
    return {
        "TUNER_TRIAL_NUMBER": str(job.number),
        "TUNER_TRIAL_REPEAT": str(job.repeat),
        tuner_hooks.SEED_VARIABLE: str(job.seed),
    }


def run(found: Conditions | Ended, launch: Launch, channel: Channel) -> Ended:
    """`found` describes this machine, or says why the trial cannot run on it."""
    if isinstance(found, Ended):
        return found
    channel.send(Conditions(found.values | {"numerics": launch.job.numerics}))
    reporter = Reporter(launch.job, channel)
    try:
        os.chdir(launch.code)
        _run_script(launch, reporter, channel)
    except (TrainingError, OSError) as error:  # our traceback would not help
        return Ended(
            Outcome.FAILED, error=str(error).encode(errors="backslashreplace").decode().replace("\0", "\\x00")
        )
    finally:
        channel.send(imported.by_script((launch.scratch or Path()) / _IMPORTS))
    return Ended(Outcome.PRUNED if reporter.pruned else Outcome.COMPLETED, reporter.step)


def _run_script(launch: Launch, reporter: Reporter, channel: Channel) -> None:
    job = launch.job
    assert launch.scratch is not None
    pipe, for_wandb = launch.scratch / "stdout", launch.scratch / "wandb.yaml"
    os.mkfifo(pipe)
    # W&B's own way to pass parameters. It serves where a shell script replaces PYTHONPATH, and so our hooks.
    for_wandb.write_text(_as_wandb_config(job.params))
    paths = import_paths.of(launch.program)
    on_path = [str(Path(tuner_hooks.__file__).parent), *paths.first[1:], os.environ.get("PYTHONPATH")]
    environment = {
        **os.environ,
        **trial_variables(job),
        tuner_hooks.PYTHONS_VARIABLE: str(launch.scratch / "pythons"),
        tuner_hooks.IMPORTS_VARIABLE: str(launch.scratch / _IMPORTS),
        "WANDB_SWEEP_PARAM_PATH": str(for_wandb),
        "PYTHONPATH": os.pathsep.join(filter(None, on_path)),
        tuner_hooks.LAST_ON_PATH_VARIABLE: "".join(paths.last),
        cached.FOLDER_VARIABLE: str(launch.cache or ""),
        reports.PIPE_VARIABLE: str(pipe),
    }
    params = Path(os.environ[reports.PARAMS_VARIABLE])
    uses_hydra = script_source.uses_hydra(launch.entry_file)
    arguments = macros.expand(launch.command, launch.entrypoint, job.params, environment, params, uses_hydra)
    print("$", shlex.join(arguments))
    metrics = ScriptMetrics(job, reporter, Masker(launch.secrets.values()), launch.entry_file)
    _supervise(partial(_start, launch, arguments, environment, paths.first), pipe, metrics, job.is_resumable)
    for warning in metrics.finish():
        channel.send(Warned(warning))


def _as_wandb_config(params: Mapping[str, Any]) -> str:
    """JSON, but YAML 1.1 takes `1e-05` for a text, and needs `1.0e-05`."""
    text = json.dumps({name: {"value": value} for name, value in params.items()})
    return re.sub(
        r'"(?:[^"\\]|\\.)*"|(?<![\d.])(\d+)(?=e[-+])', lambda m: m[0] + (".0" if m[1] else ""), text
    )


def _start(
    launch: Launch,
    arguments: list[str],
    environment: dict[str, str],
    first_on_path: list[str],
    stdout: int,
    stderr: int,
) -> int:
    """Returns the process's id."""
    if launch.program.preload and forked_script.is_possible(first_on_path):
        words = arguments[macros.python_words(launch.command) :]
        return forked_script.start(launch, words, environment, first_on_path, stdout, stderr)
    try:
        process = subprocess.Popen(arguments, env=environment, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise TrainingError(f"cannot run {arguments[0]}: {error.strerror}") from None
    process.returncode = 0  # so that it leaves the waiting to the caller
    return process.pid


def _supervise(
    start: Callable[[int, int], int], pipe: Path, metrics: ScriptMetrics, is_resumable: bool
) -> None:
    stdout = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # O_RDWR keeps the pipe open if the script closes it
    stderr, errors_to = os.pipe()  # this process keeps both ends too
    os.set_blocking(stderr, False)
    with pipe.open("wb") as output_to:
        script = start(output_to.fileno(), errors_to)
    output = ScriptOutput(stdout, stderr, metrics)
    code = _await_exit(script, output)
    if is_resumable and (code or termination.was_signalled()):
        metrics.flush()
    if termination.was_signalled() or code in (-signal.SIGKILL, -signal.SIGTERM):
        if code == -signal.SIGKILL:
            os.kill(os.getpid(), signal.SIGKILL)
        termination.die()
    if code:
        ending = f"exited with code {code}" if code > 0 else f"crashed: {signal.strsignal(-code)}"
        raise TrainingError("\n".join(filter(None, [f"the script {ending}", output.errors.rstrip()])))


def _await_exit(script: int, output: ScriptOutput) -> int:
    """Return the script's exit code. That of a pruned script counts as 0."""
    deadline = 0.0

    def stop() -> None:
        nonlocal deadline
        if not deadline:  # some programs take a second signal as an order not to save
            deadline = time.monotonic() + termination.GRACE_SECONDS
            processes.adopt_orphans()
            os.kill(script, signal.SIGTERM)

    def on_signal(*_: object) -> None:
        termination.note()
        stop()

    def follow(process: int) -> bool:
        """Returns whether the trial was pruned."""
        try:
            output.follow(process, max(deadline - time.monotonic(), 1e-3) if deadline else None)
        except Pruned:
            output.is_reporting = False
            termination.stop_watching()
            stop()
            follow(process)
        return not output.is_reporting

    for number in termination.SIGNALS:
        signal.signal(number, on_signal)
    try:
        is_pruned = follow(script)
    finally:
        deadline, was_stopped = deadline or time.monotonic(), bool(deadline)
        os.kill(script, signal.SIGKILL)  # its children die with this process
    code = os.waitstatus_to_exitcode(os.waitpid(script, 0)[1])
    if was_stopped and code == -signal.SIGTERM:  # a shell dies, and does not pass the signal on
        for orphan in (orphans := processes.children()):
            os.kill(orphan, signal.SIGTERM)
        for orphan in orphans:
            follow(orphan)
    return 0 if is_pruned else code
