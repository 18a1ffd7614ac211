"""The commands and their options.

Each command imports its code only when it runs, so that `--help` stays fast.
"""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tuner.errors import InputError, TunerError
from tuner.runtime import collector
from tuner.settings import DEFAULT_PORT, ServiceOptions
from tuner.states import State

app = typer.Typer(
    help="Hyperparameter sweeps whose trials gain and lose workers without changing their results.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,  # plain help is much faster to import than Rich's
)

token_app = typer.Typer(
    help="Manage named tokens. This needs the service's own token.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(token_app, name="token")

File = Annotated[Path, typer.Argument(help="The sweep file, YAML or JSON.", show_default=False)]


def _complete(incomplete: str) -> list[tuple[str, str]]:
    from tuner.cli import finding

    return finding.completions(incomplete)


def _id_argument(metavar: str, what: str) -> Any:
    return typer.Argument(metavar=metavar, help=what, show_default=False, autocompletion=_complete)


AnyId = Annotated[
    str, _id_argument("ID", "A sweep or a trial: an id, an id prefix, a sweep's name, or SWEEP/NUMBER.")
]
SweepId = Annotated[str, _id_argument("SWEEP", "A sweep's id, an id prefix, or its name.")]
TrialId = Annotated[str, _id_argument("TRIAL", "A trial's id, an id prefix, or SWEEP/NUMBER.")]
BestOrTrialId = Annotated[str, _id_argument("ID", "A trial. If you name a sweep, its best trial is used.")]
Code = Annotated[
    Path | None, typer.Option(help="The folder to upload.", show_default="`root`, or the sweep file's folder")
]
NewCode = Annotated[
    Path | None, typer.Option(help="Upload this folder, and run its code.", show_default="the earlier upload")
]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress until the sweep ends.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Program = Annotated[str | None, typer.Option(help="The script to run. Overrides the file's program.")]
RunCap = Annotated[
    int | None, typer.Option(min=1, help="The number of trials. Overrides the file's run_cap.")
]
Slots = Annotated[
    int | None, typer.Option(min=1, help="The number of CPU slots for workers.", show_default="one per CPU")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("elastic-tuner"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder to write the files in.")] = Path(),
    json: Json = False,
) -> None:
    """Write an example train.py and sweep.yaml, ready to run and edit."""
    from tuner.cli import starting

    starting.init(folder, json)


@app.command()
def run(
    file: File,
    slots: Slots = None,
    run_cap: RunCap = None,
    code: Code = None,
    program: Program = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue this file's unfinished sweep.")] = False,
    logs: Annotated[bool, typer.Option("--logs", help="Show the trials' output as they run.")] = False,
    json: Json = False,
) -> None:
    """Run one sweep on this machine, and show live progress. A service is started if none runs."""
    with collector.paused():
        from tuner.cli import running

    raise typer.Exit(running.run(file, running.Options(code, slots, run_cap, program, resume, logs, json)))


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free port.")
    ] = DEFAULT_PORT,
    slots: Slots = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Use this many GPUs.", show_default="all")] = None,
    only: Annotated[
        Literal["api", "engine"] | None, typer.Option(help="Run only the API or only the engine.")
    ] = None,
    log_to_stderr: Annotated[
        bool, typer.Option("--log-to-stderr", help="Log to standard error instead of service.log.")
    ] = False,
) -> None:
    """Run the service: API, page and engine."""
    from tuner.cli import serving

    serving.serve(
        ServiceOptions(slots or 0, gpus, host, port, only != "engine", only != "api", log_to_stderr)
    )


@app.command()
def validate(
    file: File,
    run_cap: RunCap = None,
    program: Program = None,
    sample: Annotated[int, typer.Option(min=0, help="Also show this many trials' parameters.")] = 0,
    json: Json = False,
) -> None:
    """Check a sweep file. This needs no service, and does not import your code."""
    from tuner.cli import validation

    validation.validate(file, run_cap, program, sample, json)


@app.command()
def schema(json: Json = False) -> None:
    """Print the sweep file's JSON Schema, for editors."""
    from tuner.spec import schema

    print(schema.text(), end="")


@app.command()
def verify(
    file: File,
    trial: Annotated[int, typer.Option(min=0, help="The trial whose parameters are used.")] = 0,
    steps: Annotated[int, typer.Option(min=2, help="The number of training steps in each run.")] = 12,
    code: Code = None,
    json: Json = False,
) -> None:
    """Check that a trial is reproducible. This resizes and resumes the trial locally, without a service."""
    from tuner.cli import verifying

    raise typer.Exit(verifying.verify(file, code, trial, steps, json))


@app.command()
def submit(
    file: File,
    run_cap: RunCap = None,
    wait: Wait = False,
    code: Code = None,
    program: Program = None,
    json: Json = False,
) -> None:
    """Submit a sweep to the service. The file's folder is uploaded as its code."""
    from tuner.cli import remote

    raise typer.Exit(remote.submit(file, code, run_cap, program, wait, json))


@app.command("list")
def list_sweeps(
    search: Annotated[str, typer.Argument(help="Words to find in the name, id, owner or labels.")] = "",
    state: Annotated[State | None, typer.Option(help="Only sweeps in this state.")] = None,
    json: Json = False,
) -> None:
    """List the service's sweeps, newest first."""
    from tuner.cli import remote

    remote.list_sweeps(search, state, json)


@app.command()
def status(
    id: Annotated[
        str | None, _id_argument("[ID]", "A sweep or a trial. By default the newest sweep.")
    ] = None,
    json: Json = False,
) -> None:
    """Show a sweep with its trials, or a trial with its events."""
    from tuner.cli import remote

    remote.status(id, json)


@app.command()
def cluster(json: Json = False) -> None:
    """Show the slots and GPUs, and the trials that hold them."""
    from tuner.cli import remote

    remote.cluster(json)


@app.command()
def logs(
    trial: BestOrTrialId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the trial ends.")
    ] = False,
    json: Json = False,
) -> None:
    """Print a trial's log."""
    from tuner.cli import remote

    remote.logs(trial, follow, json)


@app.command()
def pause(id: AnyId, json: Json = False) -> None:
    """Pause a sweep or a trial. It frees its slots, and later goes on where it was."""
    from tuner.cli import remote

    remote.request_state(id, "pause", json)


@app.command()
def resume(id: AnyId, json: Json = False) -> None:
    """Resume a paused sweep or trial."""
    from tuner.cli import remote

    remote.request_state(id, "resume", json)


@app.command()
def stop(sweep: SweepId, json: Json = False) -> None:
    """Start no new trial of a sweep. Those that have started go on to their ends."""
    from tuner.cli import remote

    remote.stop(sweep, json)


@app.command()
def cancel(id: AnyId, json: Json = False) -> None:
    """Cancel a sweep or a trial."""
    from tuner.cli import remote

    remote.request_state(id, "cancel", json)


@app.command()
def resize(
    trial: TrialId,
    workers: Annotated[str, typer.Argument(help="A number, or `auto` to let the allocator choose.")],
    json: Json = False,
) -> None:
    """Pin a trial's number of workers."""
    from tuner.cli import remote

    remote.resize(trial, workers, json)


@app.command()
def extend(
    id: SweepId,
    trials: Annotated[int, typer.Argument(min=0, help="The number of trials to add.")] = 0,
    time: Annotated[
        str | None, typer.Option(help="Time to add to its budget, such as 90s, 15m or 2h.")
    ] = None,
    code: NewCode = None,
    json: Json = False,
) -> None:
    """Add trials or time to a sweep, even if it has ended. The search continues from its results."""
    from tuner.cli import again

    again.extend(id, trials, time, code, json)


@app.command()
def retry(id: AnyId, code: NewCode = None, wait: Wait = False, json: Json = False) -> None:
    """Run failed trials again, even if their sweep has ended. With new code they start from the beginning."""
    from tuner.cli import again

    raise typer.Exit(again.retry(id, code, wait, json))


@app.command()
def fork(
    trial: BestOrTrialId,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE...", help="The parameters to change.")
    ] = None,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Go on from a trial's last state, with other parameters, as a new sweep."""
    from tuner.cli import again

    raise typer.Exit(again.fork(trial, [*(changes or ()), *(more or ())], wait, json))


@app.command()
def rerun(
    id: SweepId,
    top: Annotated[int, typer.Option(min=1, help="The number of configurations.")] = 3,
    repeats: Annotated[int, typer.Option(min=1, help="The number of trials of each.")] = 5,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Run the best configurations again, on fresh seeds and without early stopping, as a new sweep."""
    from tuner.cli import again

    raise typer.Exit(again.rerun(id, top, repeats, wait, json))


@app.command()
def replay(id: BestOrTrialId, json: Json = False) -> None:
    """Run a finished trial again, and check that the results match."""
    from tuner.cli import again

    raise typer.Exit(again.replay(id, json))


@app.command()
def download(
    id: BestOrTrialId,
    path: Annotated[
        str | None,
        typer.Argument(
            help="The file to write, or the folder to write into.",
            show_default="this folder, or with --all one named after the trial's id",
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            help="Download this file of the trial's. A folder or a glob gives many, with their paths."
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Download all the trial's files, with their paths.")
    ] = False,
    json: Json = False,
) -> None:
    """Download a trial's latest checkpoint, or its files."""
    from tuner.cli import remote

    remote.download(id, path, file, everything, json)


@app.command()
def export(
    id: SweepId,
    path: Annotated[
        Path | None,
        typer.Argument(help="A .csv or .json file, or TensorBoard's folder.", show_default="standard output"),
    ] = None,
    format: Annotated[
        Literal["csv", "json", "tensorboard"] | None, typer.Option(help="Overrides the file's extension.")
    ] = None,
    reports: Annotated[
        bool, typer.Option("--reports", help="Write a row for each report instead of each trial.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a sweep's trials as CSV, as JSON or for TensorBoard."""
    from tuner.cli import exporting

    exporting.export(id, path, format, reports, json)


@app.command()
def delete(
    id: SweepId,
    json: Json = False,
) -> None:
    """Delete a sweep that has ended. This deletes its trials, logs, checkpoints and files too."""
    from tuner.cli import remote

    remote.delete(id, json)


@token_app.command("create")
def create_token(
    name: Annotated[
        str, typer.Argument(help="Recorded as the owner of the token's sweeps.", show_default=False)
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="The token can read but not write.")] = False,
    json: Json = False,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    from tuner.cli import tokens

    tokens.create(name, read_only, json)


@token_app.command("list")
def list_tokens(json: Json = False) -> None:
    """List the named tokens."""
    from tuner.cli import tokens

    tokens.list_tokens(json)


@token_app.command("revoke")
def revoke_token(name: str, json: Json = False) -> None:
    """Revoke a token. It stops working immediately."""
    from tuner.cli import tokens

    tokens.revoke(name, json)


def main() -> None:
    # A shell starts background jobs with SIGINT ignored. Restore the handler, so that SIGINT stops them too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="tuner")
    except TunerError as error:
        from tuner.cli import output

        output.error(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
