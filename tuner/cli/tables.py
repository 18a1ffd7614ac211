"""Formats sweeps, trials and events for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from tuner.cli.output import plain
from tuner.client.rows import value_of
from tuner.client.sweep import Sweep, SweepTrial
from tuner.metrics import display, display_all
from tuner.states import State

_STYLES = {State.RUNNING: "cyan", State.COMPLETED: "green", State.PAUSED: "yellow", State.FAILED: "red"}


def state(value: State) -> Text:
    return Text(value, _STYLES.get(value, "dim"))


def remarks(trial: Mapping[str, Any]) -> str:
    """What follows a trial's result."""
    return "".join(f" (not {key})" for key in ("exact", "feasible") if trial.get(key) is False)


def headline(sweep: Sweep) -> Text:
    ended = plain(f": {_ended(sweep)} trials ended" + (f"; {sweep.reason}" if sweep.reason else ""))
    return Text.assemble(plain(sweep.name, "bold"), f" ({sweep.id}) ", state(sweep.state), ended)


def sweeps(rows: Iterable[Sweep]) -> Table:
    table = _table(
        _unwrapped("id"),
        _wrapped("name"),
        _unwrapped("state"),
        _unwrapped("trials"),
        _wrapped("best"),
        _wrapped("owner"),
        _unwrapped("submitted"),
    )
    for sweep in rows:
        best = sweep.data["best"]
        name = best and sweep.spec["metric"]["name"]
        value = plain(f"{name}={display(value_of(best, name))}{remarks(best)}" if best else "")
        submitted = _local(sweep.data["created_at"]).strftime("%Y-%m-%d %H:%M")
        waits = sweep.reason and sweep.state in (State.QUEUED, State.RUNNING)
        shown = state(sweep.state) + (", waiting" if waits else "")
        owner = plain(sweep.data["submitted_by"] or "")
        table.add_row(sweep.id, plain(sweep.name), shown, _ended(sweep), value, owner, submitted)
    return table


def trials(
    sweep: Sweep, rows: Iterable[SweepTrial], sizes: Mapping[str, Sequence[int]], ids: bool = False
) -> Table:
    """Build the table of trials. `sizes` maps each trial's id to the worker counts that it has had."""
    metric = sweep.spec.get("metric", {}).get("name")
    # Constant parameters are left out, because they are the same in every row.
    constants = {name for name, p in sweep.spec["parameters"].items() if p.get("distribution") == "constant"}
    table = _table(
        _unwrapped("trial", right=True),
        *([_unwrapped("id")] if ids else []),
        _unwrapped("state"),
        _unwrapped("step", right=True),
        _unwrapped("workers"),
        _wrapped(metric or "metrics"),
        _wrapped("parameters"),
    )
    for trial in rows:
        history = list(sizes.get(trial.id, ()))
        workers = " > ".join(map(str, history if len(history) <= 3 else ["...", *history[-2:]]))
        result = display(value_of(trial.data, metric)) if metric else display_all(trial.metrics)
        table.add_row(
            str(trial.number),
            *([trial.id] if ids else []),
            state(trial.state) + ", suspended" * bool(trial.reason),
            str(trial.step),
            Text(workers, "bold magenta" if len(history) > 1 else ""),
            plain((result + remarks(trial.data)).lstrip()),
            plain(
                display_all({name: value for name, value in trial.params.items() if name not in constants})
            ),
        )
    return table


def configurations(rows: Iterable[Mapping[str, Any]]) -> Table:
    table = _table(
        *(_unwrapped(name, right=True) for name in ("mean", "std", "trials")), _wrapped("parameters")
    )
    for row in rows:
        figures = ("" if row[key] is None else display(row[key]) for key in ("mean", "std"))
        table.add_row(*figures, str(len(row["trials"])), plain(display_all(row["params"]) + remarks(row)))
    return table


def front(sweep: Sweep, rows: Iterable[SweepTrial]) -> Table:
    first, *others = (metric["name"] for metric in sweep.spec["metrics"])
    table = _table(_unwrapped("trial", right=True), *map(_wrapped, [first, *others, "parameters"]))
    for trial in rows:
        values = [trial.value, *(trial.data["other_values"][name] for name in others)]
        table.add_row(str(trial.number), *map(display, values), plain(display_all(trial.params)))
    return table


def holders(rows: Iterable[Mapping[str, Any]], with_gpus: bool) -> Table:
    counts = ["workers", "slots", *(["gpus"] if with_gpus else [])]
    table = _table(_unwrapped("sweep"), *(_unwrapped(name, right=True) for name in ("trial", *counts)))
    for holder in rows:
        table.add_row(holder["sweep_id"], *(str(holder[name]) for name in ("number", *counts)))
    return table


def sizes(events: Iterable[Mapping[str, Any]]) -> dict[str, list[int]]:
    history: dict[str, list[int]] = {}
    for event in events:
        seen = history.setdefault(event["trial_id"], [])
        if event["workers"] and seen[-1:] != [event["workers"]]:
            seen.append(event["workers"])
    return history


def event(data: Mapping[str, Any], number: int) -> Text:
    stall = f" (stalled {data['stall_seconds'] * 1000:.0f} ms)" if "stall_seconds" in data else ""
    style = {"resized": "bold magenta", "failed": "red", "files_left": "yellow"}.get(data["type"], "")
    line = f"trial {number} {data['type']} at step {data['step']}: {data['reason']}{stall}"
    return Text.assemble((_local(data["time"]).strftime("%H:%M:%S "), "dim"), plain(line, style))


def _ended(sweep: Sweep) -> str:
    return f"{sweep.ended_trials}/{sweep.data['planned_trials']}"


def _local(time: str) -> datetime:
    return datetime.fromisoformat(time).astimezone()


def _table(*columns: Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _unwrapped(header: str, right: bool = False) -> Column:
    return Column(header, no_wrap=True, justify="right" if right else "left")


def _wrapped(header: str) -> Column:
    return Column(plain(header), overflow="fold")
