"""`tuner run`."""

import hashlib
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuner import slurm
from tuner.artifacts import layout
from tuner.cli import allotment, batch_job, output, watching
from tuner.client.client import Client
from tuner.client.local_service import LocalService, slots_for
from tuner.client.submission import Submission
from tuner.client.sweep import Sweep
from tuner.errors import ConflictError, InputError, TunerError
from tuner.plurals import counted
from tuner.runtime import stop_signals
from tuner.settings import Settings
from tuner.spec import loading
from tuner.spec.sweep import MAX_TRIALS
from tuner.states import UNFINISHED


@dataclass(frozen=True)
class Options:
    code: Path | None
    slots: int | None
    run_cap: int | None
    program: str | None
    resume: bool
    logs: bool
    json: bool


def run(file: Path, options: Options) -> int:
    settings = Settings.from_environment()
    slots = slots_for(settings, options.slots)
    submission = None if options.resume else _prepare(file, options, settings)
    output.warn(submission.warnings if submission else [])
    service, job = LocalService(settings, slots), slurm.Job.current()
    limit = batch_job.TimeLimit(job) if job else None

    def check() -> None:
        service.check()
        if limit:
            limit.check()

    stop_signals.handle_with(stop_signals.interrupt)
    with suppress(KeyboardInterrupt), service.used(submission.spec if submission else None):
        if not service.is_ours:
            output.note(
                f"Joining the service that runs on {settings.home}, with its slots and environment...", "dim"
            )
        elif settings.ray_address:
            output.note(f"Joining Ray at {settings.ray_address}...", "dim")
        else:
            nodes = slurm.slots_of_nodes(slots)
            where = f" on {len(nodes)} nodes" * (len(nodes) > 1)
            output.note(f"Starting Ray and {counted(sum(nodes), 'worker')}{where}...", "dim")
        client = service.client()
        if not submission:
            sweep = _resume(client, file, options, settings)
        elif job and job.restarts and (earlier := _of_job(client, file, job)):
            sweep = _continue(client, earlier)
        else:
            sweep = _submit(client, file, submission)
        try:
            output.note(f"Status page: {client.url}/sweeps/{sweep.id}", "dim")
            if job:
                batch_job.say_how_to_reach(client.url, settings)
            output.note(allotment.describe(client, sweep, submission), "dim")
            if service.is_ours and (others := [s.id for s in _active(client) if s.id != sweep.id]):
                output.note(f"Unfinished sweeps in {settings.home} will also run: {', '.join(others)}")
            watching.watch(sweep, check, logs=options.logs)
        # In `tuner run 2>&1 | tee`, Ctrl-C also closes the pipe, and Rich then exits.
        except (KeyboardInterrupt, BrokenPipeError, SystemExit):
            with suppress(ConflictError):  # the sweep has just ended
                sweep.pause()
                output.note(f"Pausing. To continue: {_resume_command(file)}")
                output.note(f"Or start `tuner serve`, and run `tuner resume {sweep.id}`.", "dim")
            return batch_job.OUT_OF_TIME if limit and limit.is_reached else 1
        exit_code = watching.summarise(sweep, options.json)
        if not options.json:
            _say_where_the_results_are(sweep, settings)
        return exit_code
    return 1


def _prepare(file: Path, options: Options, settings: Settings, run_cap: int | None = None) -> Submission:
    run_cap = options.run_cap or run_cap
    return Submission.prepare(
        file, options.code, run_cap, options.program, is_local=lambda: not settings.ray_address
    )


def _submit(client: Client, file: Path, submission: Submission) -> Sweep:
    _check_has_gpus(client, submission.spec.workers.gpus)
    if earlier := _unfinished(client, file, submission.spec.name):
        done = f"{earlier.ended_trials} of {earlier.data['planned_trials']} trials"
        output.note(
            f"This file has an unfinished sweep, {earlier.id} ({earlier.state}, {done}). A new one is "
            f"started. To continue the earlier one: {_resume_command(file)}",
            "yellow",
        )
    return client.send(submission)


def _resume(client: Client, file: Path, options: Options, settings: Settings) -> Sweep:
    name, digest = file.stem, None
    with suppress(TunerError):  # the sweep has its own copy of the file, the code and the secrets
        name = (
            loading.load_file(file, options.code, run_cap=MAX_TRIALS, program=options.program).spec.name
            or name
        )
        digest = hashlib.sha256(_prepare(file, options, settings, MAX_TRIALS).archive or b"").hexdigest()
    if not (sweep := _unfinished(client, file, name)):
        raise InputError(
            f"{file} has no unfinished sweep in {settings.home}: leave out --resume to start one"
        )
    _continue(client, sweep)
    if digest not in (None, sweep.spec.get("code")):
        output.warn(
            ["the folder has changed since the sweep began. It goes on with the files that it uploaded"]
        )
    if options.run_cap not in (None, sweep.spec.get("run_cap"), sweep.data["planned_trials"]):
        output.warn([f"--run-cap has no effect with --resume: use `tuner extend {sweep.id}`"])
    return sweep


def _continue(client: Client, sweep: Sweep) -> Sweep:
    _check_has_gpus(client, sweep.spec["workers"].get("gpus", 0))
    output.note(f"Continuing {sweep.name} ({sweep.id}).")
    with suppress(ConflictError):  # it has ended
        sweep.resume()
    return sweep


def _check_has_gpus(client: Client, needed: float) -> None:
    if needed and (job := slurm.Job.current()) and not client.cluster()["gpus"]:
        raise InputError(
            f"the sweep's trials need a GPU, and SLURM job {job.id} has none: add `#SBATCH --gpus-per-node=1`"
        )


def _of_job(client: Client, file: Path, job: slurm.Job) -> Sweep | None:
    """The sweep that this job began with the file before it was requeued."""
    wanted = {"file": str(file.resolve()), "job": job.id}.items()
    return next((sweep for sweep in client.sweeps() if wanted <= sweep.spec.get("origin", {}).items()), None)


def _unfinished(client: Client, file: Path, name: str | None) -> Sweep | None:
    """The newest unfinished sweep of this file. One that has no record of its file is found by its name."""
    sweeps = [sweep for state in UNFINISHED for sweep in client.sweeps(state=state)]
    for sweep in sorted(sweeps, key=lambda sweep: sweep.data["created_at"], reverse=True):
        origin = sweep.spec.get("origin")
        is_its = origin.get("file") == str(file.resolve()) if origin else sweep.name == name
        if is_its and sweep.data["request"] != "cancel" and not sweep.name.startswith("replay of "):
            return sweep
    return None


def _active(client: Client) -> list[Sweep]:
    return [sweep for state in ("queued", "running") for sweep in client.sweeps(state=state)]


def _resume_command(file: Path) -> str:
    return f"tuner run {shlex.quote(str(file))} --resume"


def _say_where_the_results_are(sweep: Sweep, settings: Settings) -> None:
    if (best := sweep.data["best"]) and best["checkpoint"]:
        root = settings.storage_root
        root = root.partition("?")[0].rstrip("/") if isinstance(root, str) else root
        output.say(f"Checkpoint: {root}/{layout.trial_folder(best['id']) / best['checkpoint']}")
    output.note(
        f"Results are in {settings.home}. Read them with `tuner status`, `export` or `download`.", "dim"
    )
