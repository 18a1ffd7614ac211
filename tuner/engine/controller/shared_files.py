"""Finds the files that two of a sweep's trials have written.

A trial knows that it wrote the files that it opened from Python. Of other files it knows only that they
changed while it ran. So each file has the set of trials that could have made all its changes alone.
"""

from collections.abc import Iterable

from tuner.runtime.protocol import Wrote

_MAX_FILES, _MAX_NAMED = 10_000, 3


class SharedFiles:
    def __init__(self) -> None:
        self._companions: dict[str, set[str]] = {}  # of each running trial: those that have run beside it
        self._writers: dict[str, frozenset[str]] = {}

    def trial_started(self, trial_id: str, running: Iterable[str]) -> None:
        """`running` may include the trial."""
        others = {*running} & self._companions.keys()
        self._companions = {other: self._companions[other] for other in others}
        for companions in self._companions.values():
            companions.add(trial_id)
        self._companions[trial_id] = {trial_id, *others}

    def note(self, trial_id: str, wrote: Wrote) -> list[str]:
        """Return the files of these that more than one trial has written. This may be repeated."""
        possible = dict.fromkeys(wrote.changed, frozenset(self._companions.get(trial_id, ())))
        possible |= dict.fromkeys(wrote.own, frozenset([trial_id]))
        for path, writers in possible.items():
            if path in self._writers or len(self._writers) < _MAX_FILES:
                self._writers[path] = self._writers.get(path, writers) & writers
        return [path for path in possible if self._writers.get(path) == frozenset()]


def warning(paths: list[str], has_own_folders: bool) -> str:
    named = ", ".join(
        f"`{path[-100:]}`" for path in sorted(paths, key=lambda p: (p.count("/"), p))[:_MAX_NAMED]
    )
    remedy = "Write it in the trial's own folder" if has_own_folders else "Add `workdir: trial` to the sweep"
    more = " and other files" * (len(paths) > _MAX_NAMED)
    return f"more than one trial wrote {named}{more}, so a trial may have read another's results. {remedy}"
