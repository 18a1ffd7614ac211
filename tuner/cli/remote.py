"""The commands that talk to a running service."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tuner import sizes
from tuner.artifacts import file_names
from tuner.cli import allotment, finding, output, tables, watching
from tuner.client.client import Client
from tuner.client.submission import Submission
from tuner.client.sweep import Sweep, SweepTrial
from tuner.errors import InputError
from tuner.metrics import display, display_all
from tuner.plurals import counted


def submit(
    file: Path, code: Path | None, run_cap: int | None, program: str | None, wait: bool, json: bool
) -> int:
    client = Client()
    submission = Submission.prepare(file, code, run_cap, program, is_local=client._is_local)
    output.warn(submission.warnings)
    sweep = client.send(submission)
    output.warn(text for text in sweep.warnings if text.startswith("warm_start") and not wait)
    output.note(allotment.describe(client, sweep, submission), "dim")
    return announce(sweep, f"Submitted {sweep.name} as {sweep.id}", wait, json)


def announce(sweep: Sweep, what: str, wait: bool, json: bool) -> int:
    """Say that a sweep is under way, and with `wait` follow it. Returns the exit code."""
    message = f"{what}: {Client().url}/sweeps/{sweep.id}"
    if not wait:
        confirm(sweep, message, json)
        return 0
    output.note(message)
    try:
        watching.watch(sweep)
    except KeyboardInterrupt:
        output.note(f"The sweep keeps running. To cancel it: tuner cancel {sweep.id}")
        return 1
    return watching.summarise(sweep, json)


def list_sweeps(search: str, state: str | None, json: bool) -> None:
    sweeps = Client().sweeps(search=search, state=state)
    if json:
        output.as_json([sweep.data for sweep in sweeps])
    elif sweeps:
        output.out.print(tables.sweeps(sweeps))
    else:
        output.say(
            "No sweep matches." if search or state else "No sweeps yet. Submit one with `tuner submit FILE`."
        )


def status(any_id: str | None, json: bool) -> None:
    found = finding.newest() if any_id is None else Client().find(any_id, newest=True)
    if isinstance(found, Sweep):
        _sweep_status(found, json)
    else:
        _trial_status(found, json)
    if found.error and not json:
        output.say(f"\n{found.error}", "red")


def cluster(json: bool) -> None:
    found = Client().cluster()
    if json:
        output.as_json(found)
        return
    output.say(f"Slots: {found['slots'] - found['free_slots']} of {found['slots']} in use")
    if found["gpus"]:
        output.say(f"GPUs: {found['gpus_in_use']} of {found['gpus']} in use")
    if found["memory"]:
        output.say(f"Memory: {sizes.display(found['memory'])}")
    if not found["ready"]:
        output.say("The engine is not ready, so no sweep can run.", "yellow")
    if found["holders"]:
        output.out.print(tables.holders(found["holders"], with_gpus=bool(found["gpus"])))


def logs(any_id: str, follow: bool, json: bool) -> None:
    trial = finding.best_or_trial(any_id)
    parts = trial.follow_logs() if follow else [trial.logs()]
    if json:
        output.as_json("".join(parts))
        return
    with suppress(KeyboardInterrupt):
        for text in parts:
            print(
                output.plain(re.sub("\r\n?", "\n", text)).plain if output.out.is_terminal else text,
                end="",
                flush=True,
            )


def request_state(any_id: str, action: Literal["pause", "resume", "cancel"], json: bool) -> None:
    found = Client().find(any_id)
    {"pause": found.pause, "resume": found.resume, "cancel": found.cancel}[action]()
    kind = "sweep" if isinstance(found, Sweep) else "trial"
    confirm(found, f"Asked to {action} {kind} {found.id}.", json)


def stop(sweep_id: str, json: bool) -> None:
    sweep = Client().find(sweep_id, "sweep").stop()
    confirm(sweep, f"Sweep {sweep.id} starts no new trial.", json)


def resize(trial_id: str, workers: str, json: bool) -> None:
    if workers != "auto" and not workers.isdecimal():
        raise InputError(f"WORKERS must be a number or `auto`, not {workers!r}")
    pinned = None if workers == "auto" else int(workers)
    trial = Client().find(trial_id, "trial").resize(pinned)
    change = "is sized by the allocator" if pinned is None else f"is pinned to {counted(pinned, 'worker')}"
    confirm(trial, f"Trial {trial.id} {change}.", json)


def delete(sweep_id: str, json: bool) -> None:
    sweep = Client().find(sweep_id, "sweep")
    sweep.delete()
    confirm(sweep, f"Deleted {sweep.name} ({sweep.id}).", json)


def download(any_id: str, path: str | None, name: str | None, everything: bool, json: bool) -> None:
    if everything and name is not None:
        raise InputError("give either --all or --file")
    trial = finding.best_or_trial(any_id)
    if everything:  # not into the current folder unasked, where they would replace the project's own files
        _download_files(trial, Path(path or trial.id), "*", json)
    elif name is not None and name not in trial.files:
        _download_files(trial, Path(path or "."), name, json)
    else:
        saved = trial.download(path or ".", name)
        if json:
            output.as_json({"trial": trial.id, "path": str(saved)})
        else:
            output.say(f"Saved {name or 'the checkpoint'} of trial {trial.number} as {saved}")


def _download_files(trial: SweepTrial, folder: Path, pattern: str, json: bool) -> None:
    with output.warnings_shown():
        saved = trial.download_files(folder, pattern)
    if json:
        output.as_json({"trial": trial.id, "path": str(folder), "files": list(map(str, saved))})
    else:
        output.say(f"Saved {counted(len(saved), 'file')} of trial {trial.number} in {folder}")


def _sweep_status(sweep: Sweep, json: bool) -> None:
    trials = sweep.trials()
    if json:
        output.as_json(watching.in_full(sweep, trials))
        return
    output.out.print(tables.headline(sweep), soft_wrap=True)
    output.out.print(tables.trials(sweep, trials, tables.sizes(sweep.events()), ids=True))
    if sweep.git:
        output.say(f"Commit {sweep.git['commit']}" + ", with changes" * sweep.git["dirty"], "dim")
    watching.describe_best(sweep)


def _trial_status(trial: SweepTrial, json: bool) -> None:
    events = trial.events()
    if json:
        output.as_json(trial.data | {"events": events})
        return
    output.say(f"Trial {trial.number} ({trial.id}) of sweep {trial.data['sweep_id']}: {trial.state}", "bold")
    output.say(f"Step {trial.step}, workers {trial.workers}, seed {trial.seed}")
    output.say(f"Parameters: {display_all(trial.params)}")
    output.say(f"Metrics: {display_all(trial.metrics)}{tables.remarks(trial.data)}")
    details = {
        "Value": trial.best_step is None and trial.value is not None and display(trial.value),
        "Best report": trial.best_step is not None and f"{display(trial.value)} at step {trial.best_step}",
        "Waiting": trial.reason,
        "Digest": trial.digest,
        "Attributes": display_all(trial.attributes),
        "Conditions": display_all({name: v for name, v in trial.conditions.items() if name != "packages"}),
        "Packages": display_all(trial.conditions.get("packages", {})),
        "Lineage": " > ".join(f"trial {each['trial']} from step {each['step']}" for each in trial.lineage),
        "Peak memory": trial.peak_memory and sizes.display(trial.peak_memory),
        "Sent between workers": trial.bytes_sent
        and f"{trial.bytes_sent:,} bytes in {trial.communication_seconds:.3g} s",
        "Files": file_names.some(trial.files),
    }
    for label, value in details.items():
        if value:
            output.say(f"{label}: {value}")
    for event in events:
        output.out.print(tables.event(event, trial.number), soft_wrap=True)


def confirm(found: Sweep | SweepTrial, message: str, json: bool) -> None:
    if json:
        output.as_json(found.data)
    else:
        output.say(message)
