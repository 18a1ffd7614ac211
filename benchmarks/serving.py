"""What the benchmarks share: a running service, waiting, and printing a figure."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import tuner

T = TypeVar("T")


@contextmanager
def service(home: Path, slots: int = 2) -> Iterator[tuner.Client]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TUNER_")}
    command = [sys.executable, "-m", "tuner", "serve", "--port", "0", "--slots", str(slots)]
    token = os.urandom(16).hex()
    with subprocess.Popen(
        command, env=environment | {"TUNER_HOME": str(home), "TUNER_TOKEN": token}
    ) as process:
        try:
            url = wait_for(lambda: (home / "url").exists() and (home / "url").read_text().strip())
            client = tuner.Client(str(url), token)
            wait_for(lambda: client.cluster()["ready"])
            yield client
        finally:
            process.terminate()


def grid(entrypoint: str, params: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
    """A list among `params` is an axis."""
    axes = {name: {"values" if isinstance(value, list) else "value": value} for name, value in params.items()}
    return {"entrypoint": entrypoint, "method": "grid", "parameters": axes} | keys


def times(handle: tuner.Sweep | tuner.SweepTrial, kind: str) -> list[float]:
    return [datetime.fromisoformat(e["time"]).timestamp() for e in handle.events() if e["type"] == kind]


def wait_for(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + 120
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the service did not get there in 120 s")
        time.sleep(0.1)
    return value


def show(what: str, seconds: list[float]) -> None:
    low, middle, high = (1000 * value for value in (min(seconds), statistics.median(seconds), max(seconds)))
    print(f"{what}: median {middle:.0f} ms ({low:.0f} to {high:.0f}, n={len(seconds)})")
