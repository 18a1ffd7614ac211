"""One round of the service's costs for a cold start, for each sweep, and for each suggestion of `bayes`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contest.plans import CORES
from contest.running import Arena
from serving import grid
from tuner.engine.messages import History, Observation
from tuner.engine.search.suggestions import Suggestions
from tuner.spec.sweep import SweepSpec
from tuner.states import State

_TRIAL = Path(__file__).parent.parent / "sleeping_trial.py"
_ENTRYPOINT = f"{_TRIAL.stem}:train"
_TRIAL_SECONDS = 0.5
_MAX_SECONDS = 600


def cold_start(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TUNER_")}

    def seconds(*arguments: str, **settings: str) -> float:
        began, environment = time.monotonic(), inherited | settings
        subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
        return time.monotonic() - began

    with _project() as project, tempfile.TemporaryDirectory() as home:
        (file := project / "sweep.yaml").write_text(json.dumps(grid(_ENTRYPOINT, {"seconds": 0})))
        before = seconds("-c", "import torch")
        run = seconds("-m", "tuner", "run", str(file), "--slots", str(CORES), TUNER_HOME=home)
        imports = (before + seconds("-c", "import torch")) / 2
    yield "`tuner run` of one tiny trial, s", run
    yield "`tuner run` of one tiny trial, over `import torch`", run / imports


def many_sweeps(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    count = 4 if abridged else 50
    spec = grid(_ENTRYPOINT, {"seconds": _TRIAL_SECONDS, "copy": [0, 1]})
    with _project() as project, arena.service() as service:
        began = time.monotonic()
        sweeps = [service.client.submit(spec, project) for _ in range(count)]
        states = {sweep.wait(_MAX_SECONDS, progress=False).state for sweep in sweeps}
        seconds = time.monotonic() - began
    if states != {State.COMPLETED}:
        raise RuntimeError(f"the sweeps ended as {states}")
    ideal = 2 * count * _TRIAL_SECONDS / CORES
    yield f"{count} sweeps of two {_TRIAL_SECONDS} s trials, over the ideal {ideal:g} s", seconds / ideal


def bayes(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    """The searches of both sizes take turns, so that the machine's load is the same for both."""
    sizes, timed = ((30, 60), 5) if abridged else ((300, 3000), 100)
    searches = [_search(size) for size in sizes]
    small, large = map(sum, zip(*([next(each) for each in searches] for _ in range(timed)), strict=True))
    for size, seconds in zip(sizes, (small, large), strict=True):
        yield f"The search's processor time for a trial at {size:,} trials, ms", 1000 * seconds / timed
    yield f"The search's cost for a trial at {sizes[1]:,} trials, over that at {sizes[0]}", large / small


def _search(untimed: int) -> Iterator[float]:
    """After that many trials, yields the processor time of each further suggestion and result."""
    parameters = {name: {"min": 0.0, "max": 1.0} for name in "xyz"} | {"kind": {"values": [0, 1, 2]}}
    keys = {"method": "bayes", "metric": {"name": "loss"}, "run_cap": 2 * untimed + 100, "seed": 0}
    spec = SweepSpec.model_validate({"entrypoint": _ENTRYPOINT, "parameters": parameters} | keys)
    search = Suggestions(History("", spec, 0, []))
    for number in range(spec.trial_count):
        began = time.process_time()
        params = search.take().params
        score = -sum((value - 0.3) ** 2 for value in params.values())
        search.observe([Observation(number, params, State.COMPLETED, score, 1)])
        if number >= untimed:
            yield time.process_time() - began


@contextmanager
def _project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(_TRIAL, folder)
        yield Path(folder)
