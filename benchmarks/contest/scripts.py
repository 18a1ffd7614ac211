"""One round of the figures of unchanged scripts: steps beside a direct run's, resizes and preemption."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

import tuner
from contest.journal import Journal
from contest.plans import CORES
from contest.running import Arena
from contest.turns import Contender, in_turns
from serving import Service, times, wait_for
from tuner.forking import malloc

_EXAMPLES = Path(__file__).parent.parent.parent / "examples"
_MAIN = 'if __name__ == "__main__":'
# This is added to each script, on both sides. A script does not know how many workers it has.
_TIMING = """
import json, os, time
from torch.optim.optimizer import register_optimizer_step_post_hook

def note_step(*_):
    entry = {{"what": "step", "time": time.monotonic(), "step": time.monotonic_ns(), "workers": 0}}
    with open({journal!r}, "a") as file:
        print(json.dumps(entry | {{"trial": int(os.environ.get("TUNER_TRIAL_NUMBER", 0))}}), file=file)

register_optimizer_step_post_hook(note_step)
"""


@dataclass(frozen=True)
class _Script:
    name: str
    file: Path
    params: Mapping[str, Any]
    steps: int  # that are timed at each size
    keys: Mapping[str, Any] = field(default_factory=dict)


def download_model() -> None:
    """The benchmark has no network, so the example's model must be in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(_EXAMPLES / "transformers_text/train.py"), "--samples=5", "--epochs=1"]
        if not os.environ.get("HF_HUB_OFFLINE"):
            subprocess.run(
                command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
    os.environ["HF_HUB_OFFLINE"] = "1"


def plain(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    gpt = _Script("Plain transformer", Path(__file__).with_name("gpt.py"), {"steps": 10**6}, 150)
    with arena.service() as service:
        for script in (_plain_cnn(arena), gpt):
            yield from _beside_direct_run(service, script, abridged)


def trainers(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    cnn, text = (_EXAMPLES / name / "train.py" for name in ("lightning_cnn", "transformers_text"))
    scripts = [_Script("Lightning example", cnn, _fashion(arena), 60, {"shards": 4})]
    scripts += [] if abridged else [_Script("Hugging Face example", text, {"epochs": 99}, 6)]
    with arena.service() as service:
        for script in scripts:
            yield from _beside_direct_run(service, script, abridged)


def preemption(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    script = _plain_cnn(arena)
    keys = {"method": "random", "run_cap": CORES}
    with arena.service() as service, _sweep(service, script, keys) as (_, first):
        wait_for(lambda: all(len(first.step_seconds(trial)) >= 50 for trial in range(CORES)), every=0.5)
        submitted, began = time.time(), time.monotonic()
        with _sweep(service, script, keys) as (sweep, second):
            stepped = wait_for(lambda: second.read("step"))[0]["time"]
            started = wait_for(lambda: times(sweep, "started"))[0]
    yield "While scripts hold every slot: until a second sweep's first trial starts, s", started - submitted
    yield "The same, until that trial has imported, loaded its data and made a step, s", stepped - began


def _plain_cnn(arena: Arena) -> _Script:
    return _Script("Plain CNN", _EXAMPLES / "pytorch_cnn/train.py", _fashion(arena), 200)


def _fashion(arena: Arena) -> dict[str, Any]:
    """Return the parameters of an endless run on the arena's data, laid out as torchvision reads it."""
    folder = tempfile.mkdtemp(dir=arena.folder)
    (dataset := Path(folder, "FashionMNIST")).mkdir()
    (dataset / "raw").symlink_to(arena.folder)
    return {"data": folder, "epochs": 99}


def _beside_direct_run(service: Service, script: _Script, abridged: bool) -> Iterator[tuple[str, float]]:
    keys = {"method": "grid", "elastic": True, **script.keys}
    with _sweep(service, script, keys) as (sweep, journal), _direct(script) as direct:
        trial = wait_for(sweep.trials)[0]
        trial.resize(1)
        wait_for(lambda: journal.step_seconds(0) and direct.journal.step_seconds(0))
        ours, count = Contender(service.process, journal), 2 if abridged else script.steps

        def compare(workers: str) -> Iterator[tuple[str, float]]:
            our, their = map(statistics.mean, in_turns(ours, direct, count))
            yield f"{script.name}: a step of the direct run, ms", 1000 * their
            yield f"{script.name}: our step on {workers}, over the direct run's", our / their

        yield from compare("one worker")
        with direct.stopped():
            grown = _resize(trial, 2)
        yield from compare("two workers")
        if len(resizes := _resizes(trial)) != 1:
            raise RuntimeError(f"the trial did not keep the sizes that it was given: {resizes}")
    for figure, value in (
        ("from the decision to grow until the first step, on a new worker, s", grown["delay_seconds"]),
        ("stall to grow, ms", 1000 * grown["stall_seconds"]),
    ):
        yield f"{script.name}: {figure}", value


def _resizes(trial: tuner.SweepTrial) -> list[dict[str, Any]]:
    return [event for event in trial.events() if event["type"] == "resized"]


def _resize(trial: tuner.SweepTrial, workers: int) -> dict[str, Any]:
    """Return the event, once it has come."""
    earlier = len(_resizes(trial))
    trial.resize(workers)
    return wait_for(lambda: _resizes(trial)[earlier:], every=0.5)[0]


@contextmanager
def _timed_copy(script: _Script) -> Iterator[tuple[Path, Journal]]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "project")).mkdir()
        timing = _TIMING.format(journal=(journal := str(Path(name, "journal"))))
        (folder / "train.py").write_text(script.file.read_text().replace(_MAIN, f"{timing}\n{_MAIN}"))
        yield folder, Journal(journal)


@contextmanager
def _sweep(
    service: Service, script: _Script, keys: Mapping[str, Any]
) -> Iterator[tuple[tuner.Sweep, Journal]]:
    space = {name: {"value": value} for name, value in script.params.items()}
    with _timed_copy(script) as (folder, journal):
        sweep = service.client.submit({"program": "train.py", "parameters": space, **keys}, folder)
        yield sweep, journal
        sweep.cancel().wait(progress=False)


@contextmanager
def _direct(script: _Script) -> Iterator[Contender]:
    """It has one thread, and gets the allocator's settings that our workers have."""
    command = [sys.executable, "train.py", *(f"--{name}={value}" for name, value in script.params.items())]
    settings = os.environ | malloc.ENVIRONMENT | {"OMP_NUM_THREADS": "1"}
    with _timed_copy(script) as (folder, journal):
        process = psutil.Popen(
            command, cwd=folder, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        try:
            yield Contender(process, journal)
        finally:
            process.kill()
            process.wait()
