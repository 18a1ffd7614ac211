"""One round of the figures that depend on a sweep's template: trials with large imports, and a joiner."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

import tuner
from contest.running import Arena
from serving import Service, ask, grid, wait_for
from tuner.forking.templates import NAME
from tuner.spec.loading import load

_IMPORTS = "import pandas, scipy.stats, sklearn.ensemble"
_LATE = f"import uuid\nRUN = uuid.uuid4()\ndef train(trial):\n    {_IMPORTS}\n"
_FUNCTION, _SCRIPT = {"entrypoint": "train.py:train"}, {"entrypoint": None, "program": "train.py"}
_PROGRAMS: dict[str, tuple[str, Mapping[str, str | None]]] = {
    "functions": (f"{_IMPORTS}\ndef train(trial): trial.report(x=1)", _FUNCTION),
    "scripts": (f"{_IMPORTS}\nprint('x=1')", _SCRIPT),
    "functions with late imports": (f"{_LATE}    trial.report(x=1)", _FUNCTION),
    "objectives with late imports": (f"{_LATE}    return trial.suggest_int('n', 0, 99)", _FUNCTION),
    "scripts with late imports": (f"{_LATE}    print('x=1')\ntrain(None)", _SCRIPT),
}
_QUICKSTART = Path(__file__).parent.parent.parent / "configs/quickstart.yaml"
_WANDB_EXAMPLE = Path(__file__).parent.parent.parent / "examples/wandb_script"
_MAX_SECONDS = 600


def imports(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    trials = 4 if abridged else 40
    with arena.service() as service, tempfile.TemporaryDirectory() as folder:
        for kind, (source, keys) in _PROGRAMS.items():
            Path(folder, "train.py").write_text(source)
            spec = {
                key: value for key, value in {**grid("", {"n": [*range(trials)]}), **keys}.items() if value
            }
            before, began = _import_seconds(), time.monotonic()
            _check(service.client.submit(spec, folder).wait(_MAX_SECONDS, progress=False))
            seconds, one = time.monotonic() - began, (before + _import_seconds()) / 2
            name = f"{trials} {kind}, with pandas, SciPy and scikit-learn, over one such import"
            yield name, seconds / one
        yield (
            "Such a sweep's template and trial on one slot: PSS, MiB",
            _template_mebibytes(service, Path(folder)),
        )


def wandb_example(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    """Trials run one at a time, with the script's own defaults, so that they do the direct run's work."""
    settings = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
    spec = {"program": "train.py", "method": "grid", "metric": {"name": "val_acc"}, "max_concurrent": 1}
    with arena.service() as service:
        for trials in (1,) if abridged else (1, 10):
            began = time.monotonic()
            command = [sys.executable, str(_WANDB_EXAMPLE / "train.py")]
            subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
            direct, began = time.monotonic() - began, time.monotonic()
            space = {"parameters": {"n": {"values": [*range(trials)]}}}
            _check(service.client.submit(spec | space, _WANDB_EXAMPLE).wait(_MAX_SECONDS, progress=False))
            name = f"A trial of the W&B example in a sweep of {trials}, over a direct run"
            yield name, (time.monotonic() - began) / trials / direct


def demo(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    spec = load(_QUICKSTART).spec.model_dump(mode="json", exclude_unset=True)
    if abridged:
        spec["parameters"] |= {"width": {"value": 8}, "epochs": {"value": 2}}
    with arena.service() as service, tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        sweep = _check(service.client.submit(spec, folder).wait(_MAX_SECONDS, progress=False))
        yield "The sweep of `make demo`, s", time.monotonic() - began
        resizes = [event for event in sweep.events() if event["type"] == "resized"]
    yield "Its resizes", len(resizes)
    for delay in (event["delay_seconds"] for event in resizes if event["workers"] > 1):
        yield "From its decision to grow until the first step at the new size, ms", 1000 * delay


def _import_seconds() -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-c", _IMPORTS], check=True)
    return time.monotonic() - began


def _check(sweep: tuner.Sweep) -> tuner.Sweep:
    if errors := [trial.error for trial in sweep.trials() if trial.error]:
        raise RuntimeError(f"a trial failed:\n{errors[0]}")
    return sweep


def _template_mebibytes(service: Service, folder: Path) -> float:
    """Return by how much the service's memory falls when a sweep with two waiting trials ends."""
    waits = "def train(trial): trial.report(x=1); signal.pause()"
    (folder / "train.py").write_text(f"{_IMPORTS}, signal\n{waits}")
    sweep = service.client.submit(grid("train.py:train", {"n": [0, 1]}), folder)
    wait_for(lambda: sum(bool(trial.metrics) for trial in sweep.trials()) == 2)
    names = ask(service.descendants(), psutil.Process.name)
    templates = [each for each in names if names[each] == NAME]
    before = service.mebibytes()
    sweep.cancel().wait(progress=False)
    wait_for(lambda: not any(each.is_running() for each in templates))
    return (before - service.mebibytes()) / len(templates)
