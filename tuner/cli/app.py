"""The commands and their options. Each imports what it needs as it runs, to keep `--help` quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tuner.errors import InputError, TunerError
from tuner.settings import DEFAULT_PORT, Plan
from tuner.states import State

app = typer.Typer(
    help="Hyperparameter sweeps whose trials gain and lose workers without changing their results.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,  # plain help, which imports far less
)

tokens = typer.Typer(
    help="Named tokens. Needs the service's own token.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(tokens, name="token")

File = Annotated[Path, typer.Argument(help="The sweep file, YAML or JSON.", show_default=False)]


def _complete(incomplete: str) -> list[tuple[str, str]]:
    from tuner.cli import finding

    return finding.completions(incomplete)


def _named(metavar: str, what: str) -> Any:
    return typer.Argument(metavar=metavar, help=what, show_default=False, autocompletion=_complete)


AnyId = Annotated[
    str, _named("ID", "A sweep or a trial: its id, the start of that, a name, or SWEEP/NUMBER.")
]
SweepId = Annotated[str, _named("SWEEP", "A sweep's id, the start of that, or its name.")]
TrialId = Annotated[str, _named("TRIAL", "A trial's id, the start of that, or SWEEP/NUMBER.")]
BestOrTrialId = Annotated[str, _named("ID", "A trial, or a sweep for its best trial.")]
Code = Annotated[Path | None, typer.Option(help="The folder to upload.", show_default="the sweep file's")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
RunCap = Annotated[int | None, typer.Option(min=1, help="The number of trials, in place of the file's.")]
Slots = Annotated[
    int | None, typer.Option(min=1, help="Room for this many workers.", show_default="one per CPU")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("elastic-tuner"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print it.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path(), json: Json = False
) -> None:
    """Write a working train.py and sweep.yaml, to edit."""
    from tuner.cli import starting

    starting.init(folder, json)


@app.command()
def run(
    file: File, slots: Slots = None, run_cap: RunCap = None, code: Code = None, json: Json = False
) -> None:
    """Run a sweep to its end. It starts a service of its own, and shows live progress."""
    from tuner.cli import hosting

    raise typer.Exit(hosting.run(file, code, slots, run_cap, json))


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
def schema(json: Json = False) -> None:
    """Print the sweep file's JSON Schema, for editors."""
    from tuner.spec import schema

    print(schema.text(), end="")


@app.command()
def verify(
    file: File,
    trial: Annotated[int, typer.Option(min=0, help="The trial whose parameters are used.")] = 0,
    steps: Annotated[int, typer.Option(min=2, help="The length of each run.")] = 12,
    code: Code = None,
    json: Json = False,
) -> None:
    """Check that a trial is reproducible. It is resized and resumed, with no service."""
    from tuner.cli import verifying

    raise typer.Exit(verifying.verify(file, code, trial, steps, json))


@app.command()
def submit(
    file: File,
    run_cap: RunCap = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until the sweep ends.")] = False,
    code: Code = None,
    json: Json = False,
) -> None:
    """Submit a sweep to the service. The file's folder is uploaded as its code."""
    from tuner.cli import remote

    raise typer.Exit(remote.submit(file, code, run_cap, wait, json))


@app.command("list")
def list_sweeps(
    search: Annotated[str, typer.Argument(help="Words in the name, id, owner or labels.")] = "",
    state: Annotated[State | None, typer.Option(help="Only sweeps in this state.")] = None,
    json: Json = False,
) -> None:
    """List the service's sweeps, newest first."""
    from tuner.cli import remote

    remote.list_sweeps(search, state, json)


@app.command()
def status(
    id: Annotated[str | None, _named("[ID]", "A sweep or a trial. By default the newest sweep.")] = None,
    json: Json = False,
) -> None:
    """Show a sweep with its trials, or a trial with its events."""
    from tuner.cli import remote

    remote.status(id, json)


@app.command()
def logs(
    trial: BestOrTrialId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the trial ends.")] = False,
    json: Json = False,
) -> None:
    """Print what a trial's workers printed."""
    from tuner.cli import remote

    remote.logs(trial, follow, json)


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
    id: SweepId,
    trials: Annotated[int, typer.Argument(min=0, help="The number of trials to add.")] = 0,
    time: Annotated[str | None, typer.Option(help="Add this to its time budget: 90s, 15m, 2h.")] = None,
    json: Json = False,
) -> None:
    """Add trials to a sweep, also one that has ended. The search keeps what it has learnt."""
    from tuner.cli import remote

    remote.extend(id, trials, time, json)


@app.command()
def replay(id: BestOrTrialId, json: Json = False) -> None:
    """Run a finished trial again, and say whether it matches."""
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
def export(
    id: SweepId,
    path: Annotated[
        Path | None, typer.Argument(help="A .csv or .json file.", show_default="standard output")
    ] = None,
    format: Annotated[
        Literal["csv", "json"] | None, typer.Option(help="In place of the file's ending.")
    ] = None,
    reports: Annotated[
        bool, typer.Option("--reports", help="A row for each report, and not each trial.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a sweep's trials as CSV or JSON."""
    from tuner.cli import exporting

    exporting.export(id, path, format, reports, json)


@app.command()
def delete(
    id: SweepId,
    json: Json = False,
) -> None:
    """Remove a sweep that has ended. Its trials, logs and checkpoints go too."""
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
