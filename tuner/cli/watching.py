"""Shows a sweep's progress until it ends: a live table in a terminal, and otherwise a line for each event."""

import time
from collections.abc import Callable
from typing import Any

from rich.console import Group
from rich.live import Live

from tuner.artifacts import file_names
from tuner.cli import output, tables
from tuner.cli.trial_logs import TrialLogs
from tuner.client import rows
from tuner.client.sweep import Sweep, SweepTrial
from tuner.metrics import display, display_all
from tuner.states import State

_UPDATE_SECONDS = 0.5  # the sweep's end is shown at once
_MAX_ROWS, _MAX_CONFIGURATIONS = 20, 5
_NOTABLE_EVENTS = frozenset(
    {"resized", "inherited", "failed", "retried", "interrupted", "restarted"}
    | {"waiting", "join_failed", "files_left"}
)


def watch(sweep: Sweep, check: Callable[[], None] = lambda: None, *, logs: bool = False) -> None:
    """Show progress until the sweep ends.

    `check` is called before each update, and may raise to stop watching. `logs` adds the trials' output.
    """
    trials: dict[str, SweepTrial] = {}
    events: list[dict[str, Any]] = []
    console, wait, trial_logs = output.err, 0.0, TrialLogs()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            check()
            update_at = time.monotonic() + wait
            sweep.refresh(wait=wait)
            new_events = sweep.events(after=events[-1]["id"] if events else 0)
            events += new_events
            # Trials that have ended no longer change, so they are not fetched again.
            first_unfinished = min(
                (t.number for t in trials.values() if not t.state.ended), default=len(trials)
            )
            if new_events or console.is_terminal or logs:
                fetched = sweep.trials(start=first_unfinished)
                trials |= {trial.id: trial for trial in fetched}
                trial_logs.show_new(fetched if logs else ())
            for event in new_events:
                if event["type"] in _NOTABLE_EVENTS or not console.is_terminal:
                    console.print(tables.event(event, trials[event["trial_id"]].number), soft_wrap=True)
            if sweep.state.ended:
                return
            if console.is_terminal:
                rows = _trials_to_show(sweep, list(trials.values()), max(3, console.height - 6))
                table = tables.trials(sweep, rows, tables.sizes(events))
                live.update(Group(tables.headline(sweep), table), refresh=True)
            time.sleep(max(0, update_at - time.monotonic()))  # if the service did not wait
            wait = _UPDATE_SECONDS


def summarise(sweep: Sweep, json: bool) -> int:
    """Print how a sweep ended, and return the exit code."""
    trials = sweep.trials()
    if json:
        output.as_json(in_full(sweep, trials))
    else:
        rows = _trials_to_show(sweep, trials, _MAX_ROWS)
        output.out.print(tables.headline(sweep), soft_wrap=True)
        output.out.print(tables.trials(sweep, rows, tables.sizes(sweep.events())))
        if len(rows) < len(trials):
            output.say(f"and {len(trials) - len(rows)} more trials", "dim")
        describe_best(sweep)
    failed = [trial for trial in trials if trial.state is State.FAILED]
    if sweep.error:
        output.note(f"error: {sweep.error}", "red")
    elif failed:
        output.warn(
            [f"{len(failed)} of the trials failed. Trial {failed[0].number} failed with:\n{failed[0].error}"]
        )
    return 0 if sweep.state is State.COMPLETED else 1


def in_full(sweep: Sweep, trials: list[SweepTrial]) -> dict[str, Any]:
    """What `--json` prints, with every trial's files."""
    return sweep.data | {"trials": [trial.data | {"files": trial.files} for trial in trials]}


def describe_best(sweep: Sweep) -> None:
    if best := sweep.data["best"]:
        result = display_all(best["metrics"]) + tables.remarks(best)
        if rows.is_summary(best, name := (sweep.spec.get("metric") or {}).get("name")):
            step = "" if best["best_step"] is None else f" at step {best['best_step']}"
            result = f"{name}={display(best['value'])}{step}. Its last values: {result}"
        output.say(f"\nBest: trial {best['number']} ({best['id']}), {result}", "bold")
        output.say("Parameters: " + " ".join(f"{name}={value}" for name, value in best["params"].items()))
        if best["files"]:
            output.say(f"Files: {file_names.some(best['files'])}")
        if len(sweep.spec.get("metrics", ())) > 1:
            output.say("\nPareto front:", "bold")
            output.out.print(tables.front(sweep, sweep.pareto()))
        if sweep.spec.get("repeats", 1) > 1:
            output.say("\nBest configurations:", "bold")
            output.out.print(tables.configurations(sweep.configurations()[:_MAX_CONFIGURATIONS]))
        if sweep.state is State.COMPLETED and (savings := sweep.savings()):
            output.say(f"\n{savings['message']}")
    output.warn(sweep.warnings)


def _trials_to_show(sweep: Sweep, trials: list[SweepTrial], limit: int) -> list[SweepTrial]:
    """Choose up to `limit` trials: the best, then the unfinished, then the newest. Sort them by number."""
    best = sweep.data["best"] and sweep.data["best"]["id"]
    chosen = sorted(trials, key=lambda trial: (trial.id != best, trial.state.ended, -trial.number))[:limit]
    return sorted(chosen, key=lambda trial: trial.number)
