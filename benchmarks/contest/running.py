"""Runs a plan on one contestant, from a cold start, with nothing else on the machine."""

import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import psutil

import tuner
from contest.journal import Journal
from contest.plans import CORES, ETA, Plan
from serving import Service, wait_for
from tuner.forking import malloc
from tuner.runtime import processes

OURS = "Elastic Tuner"
FEWER_SHARDS = {f"`shards: {shards}`": shards for shards in (1, 2)}

_BENCHMARKS = Path(__file__).parent.parent
_MAX_SECONDS = 1800


class Arena:
    def __init__(self, folder: Path) -> None:
        """The folder has the data."""
        self.folder = folder

    def place(self, plan: Plan) -> tuple[Plan, Journal]:
        path = str(Path(tempfile.mkdtemp(dir=self.folder), "journal"))
        return replace(plan, data=str(self.folder), journal=path), Journal(path)

    @contextmanager
    def service(self, slots: int = CORES) -> Iterator[Service]:
        with tempfile.TemporaryDirectory(dir=self.folder) as home, Service(Path(home), slots) as service:
            yield service

    def run(self, contestant: str, plan: Plan) -> Journal:
        """Its journal has the marks `launched`, `ready` and `ended`."""
        plan, journal = self.place(plan)
        journal.note("launched")
        if contestant == OURS or contestant in FEWER_SHARDS:
            with self.service() as service:
                sweep_to_end(service.client, plan, FEWER_SHARDS.get(contestant))
        else:
            with peer(contestant, plan) as process:
                wait_for(lambda: process.poll() is not None or journal.read("ended"), _MAX_SECONDS, 1)
            _check_work(plan)
        return journal


def submit(client: tuner.Client, plan: Plan, shards: int | None = None) -> tuner.Sweep:
    configs = [asdict(config) for config in plan.configs]
    fixed = {name: {"value": getattr(plan, name)} for name in ("data", "journal", "target")}
    spec = {
        "entrypoint": "contest.trial:train",
        "seed": plan.seed,
        "metric": {"name": "accuracy", "goal": "maximize"},
    }
    if len(set(plan.configs)) < len(configs):
        spec |= {
            "method": "random",
            "run_cap": len(configs),
            "parameters": fixed | {"config": {"value": configs[0]}},
        }
    else:
        spec |= {"method": "grid", "parameters": fixed | {"config": {"values": configs}}}
    if plan.target is not None:
        spec["early_terminate"] = {"type": "hyperband", "min_iter": 1, "eta": ETA, "promote": True}
    return client.submit(spec | ({"shards": shards} if shards else {}), _BENCHMARKS)


def sweep_to_end(client: tuner.Client, plan: Plan, shards: int | None = None) -> None:
    journal = Journal(plan.journal)
    journal.note("ready")
    sweep = submit(client, plan, shards)
    if plan.target is None:
        sweep.wait(_MAX_SECONDS, progress=False)
    else:
        wait_for(lambda: journal.read("ended") or sweep.refresh().state == "completed", _MAX_SECONDS, 1)
    journal.note("ended")
    _check_work(plan)


@contextmanager
def peer(name: str, plan: Plan) -> Iterator[psutil.Popen]:
    file, log = Path(f"{plan.journal}.plan"), Path(f"{plan.journal}.log")
    file.write_bytes(pickle.dumps(plan))
    others = {child.pid for child in psutil.Process().children()}
    # In /tmp, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, log.open("w") as output:
        # It gets the allocator's settings that our workers have, without which its steps are far slower.
        settings = {"PYTHONPATH": str(_BENCHMARKS), "TMPDIR": scratch, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "contest.peer", name, str(file)]
        process = psutil.Popen(
            command, env=os.environ | settings | malloc.ENVIRONMENT, stdout=output, stderr=output
        )
        try:
            yield process
        finally:
            code = process.poll()
            processes.kill_orphans(own=others)
            if code:
                raise RuntimeError(f"{name} failed:\n{log.read_text()[-5000:]}")


def _check_work(plan: Plan) -> None:
    if plan.target is None:
        reached = {(entry["trial"], entry["step"]) for entry in Journal(plan.journal).read("report")}
        if missing := [n for n, config in enumerate(plan.configs) if (n, config.steps) not in reached]:
            raise RuntimeError(f"trials {missing} did not run to their end")
