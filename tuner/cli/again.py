"""The commands that run a sweep or a trial again, or further: extend, retry, fork, rerun and replay."""

from pathlib import Path
from typing import Any

from tuner.cli import finding, output, remote
from tuner.client import rows
from tuner.client.client import Client
from tuner.client.sweep import Sweep
from tuner.errors import InputError
from tuner.spec import reader


def extend(sweep_id: str, trials: int, time: str | None, code: Path | None, json: bool) -> None:
    with output.warnings_shown():
        sweep = Client().find(sweep_id, "sweep").extend(trials, time=time, code=code)
    remote.confirm(sweep, f"Extended {sweep.name} ({sweep.id}). {sweep.data['effect']}", json)


def retry(any_id: str, code: Path | None, wait: bool, json: bool) -> int:
    client = Client()
    with output.warnings_shown():
        found = client.find(any_id).retry(code)
    if isinstance(found, Sweep):
        left = found.data["planned_trials"] - found.ended_trials
        return remote.announce(found, f"Retrying {found.name}, with {left} of its trials to run", wait, json)
    sweep, message = client.sweep(found.data["sweep_id"]), f"Retrying trial {found.number} ({found.id})"
    if held := sweep.data["held_trials"]:
        message += f" alone. `tuner retry {sweep.id}` also runs the {held} that never started"
    if wait:
        return remote.announce(sweep, message, wait, json)
    remote.confirm(found, f"{message}.", json)
    return 0


def fork(any_id: str, changes: list[str], wait: bool, json: bool) -> int:
    trial = finding.best_or_trial(any_id, newest=False)
    present = dict(rows.flatten("", trial.params))
    sweep = trial.fork(**dict(_parsed(change, present) for change in changes))
    return remote.announce(sweep, f"Forked trial {trial.number} as sweep {sweep.id}", wait, json)


def rerun(sweep_id: str, top: int, repeats: int, wait: bool, json: bool) -> int:
    sweep = Client().find(sweep_id, "sweep").rerun(top, repeats)
    count = sweep.data["planned_trials"] // repeats
    return remote.announce(
        sweep, f"Running the best {count} again, {repeats} times each, as {sweep.id}", wait, json
    )


def replay(any_id: str, json: bool) -> int:
    original = finding.best_or_trial(any_id, newest=False)
    rerun = original.replay()
    output.note(f"Running trial {original.number} ({original.id}) again, as {rerun.id}...", "dim")
    try:
        result = rerun.wait(progress=not json).data["replay"]
    except KeyboardInterrupt:
        output.note(f"The replay keeps running. To cancel it: tuner cancel {rerun.id}")
        return 1
    if json:
        output.as_json(result | {"original_digest": original.digest, "rerun_digest": rerun.digest})
    elif rerun.matched is None:
        output.say(f"There is no result: the rerun is {rerun.state}, or the original was deleted.")
    else:
        output.say(f"{'Matched' if rerun.matched else 'Did not match'}: {result['reason']}.")
        if rerun.error:
            output.say(rerun.error, "red")
    return 0 if rerun.matched else 1


def _parsed(change: str, present: dict[str, Any]) -> tuple[str, Any]:
    """The value is read as in a sweep file, unless the parameter is a text."""
    name, equals, text = change.partition("=")
    if not name or not equals:
        raise InputError(f"--set takes NAME=VALUE, as in epochs=20, and not {change!r}")
    if isinstance(present.get(f".{name}"), str):
        return name, text
    value, doubts = reader.read_value(text)
    output.warn(doubts)
    return name, value
