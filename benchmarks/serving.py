"""What the benchmarks share: a running service, waiting, and printing a figure."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil

import tuner
from tuner.errors import ServiceError

T = TypeVar("T")


def ask(
    processes: Iterable[psutil.Process], question: Callable[[psutil.Process], T]
) -> dict[psutil.Process, T]:
    """Return the answer for each process. One that has ended since it was listed is left out."""
    answers = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            answers[process] = question(process)
    return answers


class Service:
    """`tuner serve`, as a user starts it."""

    def __init__(self, home: Path, slots: int, settings: Mapping[str, str] | None = None) -> None:
        self.token = os.urandom(16).hex()
        self._home, self._slots = home, slots
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TUNER_")}
        self._environment = {
            **inherited,
            **(settings or {}),
            "TUNER_HOME": str(home),
            "TUNER_TOKEN": self.token,
        }

    def start(self) -> None:
        address = self._home / "url"
        address.unlink(missing_ok=True)
        command = [sys.executable, "-m", "tuner", "serve", "--port", "0", "--slots", str(self._slots)]
        self.process = psutil.Popen(command, env=self._environment)
        self.client = tuner.Client(
            wait_for(lambda: address.read_text().strip() if address.exists() else ""), self.token
        )
        wait_for(self.is_ready)

    def is_ready(self) -> bool:
        try:
            return bool(self.client.cluster()["ready"])
        except ServiceError:
            return False

    def http(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.Client(base_url=f"{self.client.url}/api/v1", headers=headers, timeout=60)

    def descendants(self) -> list[psutil.Process]:
        return self.process.children(recursive=True)

    def mebibytes(self) -> float:
        """Return the proportional set size (PSS) of all its processes."""
        sizes = ask([self.process, *self.descendants()], lambda each: each.memory_full_info().pss)
        return sum(sizes.values()) / 2**20

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def service(home: Path, slots: int = 2) -> Iterator[tuner.Client]:
    with Service(home, slots) as running:
        yield running.client


def grid(entrypoint: str, params: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
    """A list among `params` is an axis."""
    axes = {name: {"values" if isinstance(value, list) else "value": value} for name, value in params.items()}
    return {"entrypoint": entrypoint, "method": "grid", "parameters": axes} | keys


def times(handle: tuner.Sweep | tuner.SweepTrial, kind: str) -> list[float]:
    return [datetime.fromisoformat(e["time"]).timestamp() for e in handle.events() if e["type"] == kind]


def wait_for(condition: Callable[[], T], seconds: float = 120, every: float = 0.1) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the service did not get there in {seconds} s")
        time.sleep(every)
    return value


def show(what: str, seconds: list[float]) -> None:
    low, middle, high = (1000 * value for value in (min(seconds), statistics.median(seconds), max(seconds)))
    print(f"{what}: median {middle:.0f} ms ({low:.0f} to {high:.0f}, n={len(seconds)})")
