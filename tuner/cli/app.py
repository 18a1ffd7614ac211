"""The commands and their options. Each imports what it needs as it runs, to keep `--help` quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from tuner.errors import InputError, TunerError
from tuner.settings import DEFAULT_PORT, Plan

app = typer.Typer(
    help="Hyperparameter sweeps whose trials gain and lose workers without changing their results.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
)

tokens = typer.Typer(help="Named tokens. Needs the service's own token.", no_args_is_help=True)
app.add_typer(tokens, name="token")

File = Annotated[Path, typer.Argument(help="The sweep file, YAML or JSON.", show_default=False)]
AnyId = Annotated[str, typer.Argument(metavar="ID", help="A sweep's id or a trial's.", show_default=False)]
TrialId = Annotated[str, typer.Argument(metavar="TRIAL", help="A trial's id.", show_default=False)]
BestOrTrialId = Annotated[str, typer.Argument(help="A trial's id, or a sweep's for its best trial.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
RunCap = Annotated[int | None, typer.Option(min=1, help="The number of trials, in place of the file's.")]
Slots = Annotated[
    int | None, typer.Option(min=1, help="Room for this many workers.", show_default="one per CPU")
]


@app.command()
def run(file: File, slots: Slots = None, run_cap: RunCap = None, json: Json = False) -> None:
    """Run a sweep to its end on an embedded service, with live progress."""
    from tuner.cli import hosting

    raise typer.Exit(hosting.run(file, slots, run_cap, json))


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    slots: Slots = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Use this many GPUs.", show_default="all")] = None,
    only: Annotated[
        Literal["api", "engine"] | None, typer.Option(help="Run one half of the service.")
    ] = None,
    log_to_stderr: Annotated[bool, typer.Option("--log-to-stderr", help="In place of service.log.")] = False,
) -> None:
    """Run the service: API, page and engine."""
    from tuner.cli import hosting

    hosting.serve(Plan(slots or 0, gpus, host, port, only != "engine", only != "api", log_to_stderr))


@app.command()
def validate(
    file: File,
    run_cap: RunCap = None,
    sample: Annotated[int, typer.Option(min=0, help="Also show this many trials' parameters.")] = 0,
    json: Json = False,
) -> None:
    """Check a sweep file. Needs no service, and imports none of your code."""
    from tuner.cli import validation

    validation.validate(file, run_cap, sample, json)


@app.command()
def verify(
    file: File,
    trial: Annotated[int, typer.Option(min=0, help="The trial whose parameters are used.")] = 0,
    steps: Annotated[int, typer.Option(min=2, help="The length of each run.")] = 12,
    json: Json = False,
) -> None:
    """Show whether the training function is reproducible under resize and resume. Needs no service."""
    from tuner.cli import verifying

    raise typer.Exit(verifying.verify(file, trial, steps, json))


@app.command()
def submit(
    file: File,
    run_cap: RunCap = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until the sweep ends.")] = False,
    json: Json = False,
) -> None:
    """Upload the file's folder as the code, and submit the sweep to the service."""
    from tuner.cli import remote

    raise typer.Exit(remote.submit(file, run_cap, wait, json))


@app.command("list")
def list_sweeps(json: Json = False) -> None:
    """List the service's sweeps, newest first."""
    from tuner.cli import remote

    remote.list_sweeps(json)


@app.command()
def status(
    id: Annotated[
        str | None, typer.Argument(help="A sweep's id or a trial's.", show_default="the newest sweep")
    ] = None,
    json: Json = False,
) -> None:
    """Show a sweep with its trials, or a trial with its events."""
    from tuner.cli import remote

    remote.status(id, json)


@app.command()
def logs(trial: TrialId, json: Json = False) -> None:
    """Print what a trial's workers printed."""
    from tuner.cli import remote

    remote.logs(trial, json)


@app.command()
def pause(id: AnyId, json: Json = False) -> None:
    """Pause a sweep or a trial between two steps, and free its slots."""
    from tuner.cli import remote

    remote.steer(id, "pause", json)


@app.command()
def resume(id: AnyId, json: Json = False) -> None:
    """Resume a paused sweep or trial."""
    from tuner.cli import remote

    remote.steer(id, "resume", json)


@app.command()
def cancel(id: AnyId, json: Json = False) -> None:
    """End a sweep or a trial for good."""
    from tuner.cli import remote

    remote.steer(id, "cancel", json)


@app.command()
def resize(
    trial: TrialId,
    workers: Annotated[str, typer.Argument(help="A number, or `auto` to leave it to the allocator.")],
    json: Json = False,
) -> None:
    """Pin a trial's number of workers."""
    from tuner.cli import remote

    remote.resize(trial, workers, json)


@app.command()
def extend(
    id: Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's id.", show_default=False)],
    trials: Annotated[int, typer.Argument(min=0, help="The number of trials to add.")] = 0,
    time: Annotated[str | None, typer.Option(help="Add this to its time budget: 90s, 15m, 2h.")] = None,
    json: Json = False,
) -> None:
    """Add trials to a sweep, also one that has ended. The search keeps what it has learnt."""
    from tuner.cli import remote

    remote.extend(id, trials, time, json)


@app.command()
def replay(id: BestOrTrialId, json: Json = False) -> None:
    """Run a finished trial again, and say whether the result is the same."""
    from tuner.cli import remote

    raise typer.Exit(remote.replay(id, json))


@app.command()
def download(
    id: BestOrTrialId,
    path: Annotated[Path, typer.Argument(help="The file to write, or a folder for it.")] = Path(),
    file: Annotated[str | None, typer.Option(help="Fetch this file from `trial.save` instead.")] = None,
    json: Json = False,
) -> None:
    """Save a trial's latest checkpoint."""
    from tuner.cli import remote

    remote.download(id, path, file, json)


@app.command()
def delete(
    id: Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's id.", show_default=False)],
    json: Json = False,
) -> None:
    """Remove a sweep that has ended, with its trials, logs and checkpoints."""
    from tuner.cli import remote

    remote.delete(id, json)


@tokens.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="Sweeps that it submits carry this name.", show_default=False)],
    read_only: Annotated[bool, typer.Option("--read-only", help="It can look, and change nothing.")] = False,
    json: Json = False,
) -> None:
    """Make a token, and print it this once."""
    from tuner.cli import access

    access.create(name, read_only, json)


@tokens.command("list")
def list_tokens(json: Json = False) -> None:
    """List the named tokens."""
    from tuner.cli import access

    access.list_tokens(json)


@tokens.command("revoke")
def revoke_token(name: str, json: Json = False) -> None:
    """Stop a token from working, at once."""
    from tuner.cli import access

    access.revoke(name, json)


def main() -> None:
    # A shell starts background jobs with SIGINT ignored. These commands must still be stoppable by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="tuner")
    except TunerError as error:
        from tuner.cli import output

        output.error(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
