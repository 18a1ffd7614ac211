"""One round of the figures of the two Trainer examples: a step beside the stock Trainer's, and resizes."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

import tuner
from contest import steps
from contest.journal import Journal
from contest.running import Arena
from serving import Service, wait_for
from tuner.runtime import malloc

_EXAMPLES = Path(__file__).parent.parent.parent / "examples"
_MAIN = 'if __name__ == "__main__":'
# This is added to each script, on both sides.
_TIMING = """
import json, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook

def note_step(optimizer, *_):
    session = getattr(sys.modules.get("tuner.runtime.trainers"), "session", None)
    entry = {{"what": "step", "time": time.monotonic(), "trial": 0, "step": time.monotonic_ns()}}
    with open({journal!r}, "a") as file:
        print(json.dumps(entry | {{"workers": session.worker.group.size if session else 1}}), file=file)

register_optimizer_step_post_hook(note_step)
"""


def download_model() -> None:
    """The benchmark has no network, so the example's model must be in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(_EXAMPLES / "transformers_text/train.py"), "--samples=5", "--epochs=1"]
        if not os.environ.get("HF_HUB_OFFLINE"):
            subprocess.run(
                command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
    os.environ["HF_HUB_OFFLINE"] = "1"


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    with arena.service() as service, tempfile.TemporaryDirectory() as folder:
        (raw := Path(folder, "FashionMNIST")).mkdir()
        (raw / "raw").symlink_to(arena.folder)
        examples = [("Lightning example", "lightning_cnn", {"data": folder, "epochs": 99}, 60, 10)]
        examples += [] if abridged else [("Hugging Face example", "transformers_text", {"epochs": 99}, 10, 3)]
        for name, example, params, compared, between in examples:
            for shards in (4,) if abridged else (1, 4):
                our, their = _beside_stock(service, example, params, shards, 2 if abridged else compared)
                yield f"{name}: a step of the stock Trainer, ms", 1000 * their
                yield f"{name}: our step on one worker with `shards: {shards}`, over that", our / their
            with _trial(service, example, params, 4) as (trial, journal):
                for workers in (1, 2, 1) if abridged else (1, 2, 1, 2, 1, 2, 1):
                    steps.run_on(trial, journal, workers, 1 if abridged else between)
                resizes = [event for event in trial.events() if event["type"] == "resized"]
                yield from _of_resizes(name, resizes, journal)


def _beside_stock(
    service: Service, example: str, params: Mapping[str, Any], shards: int, count: int
) -> tuple[float, float]:
    with (
        _trial(service, example, params, shards) as (trial, ours),
        _direct(example, params) as (process, theirs),
    ):
        trial.resize(1)
        wait_for(lambda: ours.read("step") and (process.poll() is not None or theirs.read("step")))
        return steps.in_turns(service, ours, process, theirs, count)


def _of_resizes(name: str, resizes: list[dict[str, Any]], journal: Journal) -> Iterator[tuple[str, float]]:
    for workers, verb in ((2, "grow"), (1, "shrink")):
        stalls = [event["stall_seconds"] for event in resizes if event["workers"] == workers]
        yield f"{name}: stall to {verb}, ms", 1000 * statistics.median(stalls)
        usual = statistics.median(seconds for size, seconds in journal.step_seconds(0) if size == workers)
        yield f"{name}: a step in 4 shards on {workers} worker{'s' * (workers > 1)}, ms", 1000 * usual
    excess = [seconds for size, seconds in journal.stalls(0) if size == 2]
    yield f"{name}: excess of the first step on two workers, ms", 1000 * statistics.median(excess)
    first, *later = (event["delay_seconds"] for event in resizes if event["workers"] == 2)
    yield f"{name}: from the decision to grow until the first step, on a new worker, s", first
    if later:
        yield f"{name}: the same, on a worker that has made its imports, s", statistics.median(later)


@contextmanager
def _timed_copy(example: str) -> Iterator[tuple[Path, Journal]]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "project")).mkdir()
        timing = _TIMING.format(journal=(journal := str(Path(name, "journal"))))
        source = (_EXAMPLES / example / "train.py").read_text()
        (folder / "train.py").write_text(source.replace(_MAIN, f"{timing}\n{_MAIN}"))
        yield folder, Journal(journal)


@contextmanager
def _trial(
    service: Service, example: str, params: Mapping[str, Any], shards: int
) -> Iterator[tuple[tuner.SweepTrial, Journal]]:
    space = {name: {"value": value} for name, value in params.items()}
    spec = {"program": "train.py", "elastic": True, "shards": shards, "method": "grid", "parameters": space}
    with _timed_copy(example) as (folder, journal):
        sweep = service.client.submit(spec, folder)
        yield wait_for(sweep.trials)[0], journal
        sweep.cancel().wait(progress=False)


@contextmanager
def _direct(example: str, params: Mapping[str, Any]) -> Iterator[tuple[psutil.Popen, Journal]]:
    """It gets the allocator's settings that our workers have."""
    command = [sys.executable, "train.py", *(f"--{name}={value}" for name, value in params.items())]
    settings = os.environ | malloc.ENVIRONMENT | {"OMP_NUM_THREADS": "1"}
    with _timed_copy(example) as (folder, journal):
        process = psutil.Popen(
            command, cwd=folder, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        try:
            yield process, journal
        finally:
            process.kill()
            process.wait()
