"""Shows the output of a sweep's trials as it comes, each line after its trial's number."""

import re
from collections.abc import Iterable

from tuner.cli import output
from tuner.client.sweep import SweepTrial


class TrialLogs:
    def __init__(self) -> None:
        self._cursors: dict[str, str] = {}
        self._partial_lines: dict[str, str] = {}
        self._finished: set[str] = set()

    def show_new(self, trials: Iterable[SweepTrial]) -> None:
        for trial in (trial for trial in trials if trial.id not in self._finished):
            text, self._cursors[trial.id] = trial._log_after(self._cursors.get(trial.id, "0"))
            *lines, rest = re.split("\r?\n", self._partial_lines.pop(trial.id, "") + text)
            if trial.state.ended:
                self._finished.add(trial.id)
                lines += [rest] * bool(rest)
            else:
                self._partial_lines[trial.id] = rest[rest.rfind("\r", 0, -1) + 1 :]
            # A progress bar rewrites its line, and only its last version is shown.
            shown = [f"[{trial.number}] " + line.rstrip("\r").rpartition("\r")[2] for line in lines]
            if shown:
                output.note(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", "\n".join(shown)))
