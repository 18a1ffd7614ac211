"""Causes random faults in a busy service, then checks every trial: `python benchmarks/chaos.py`.

A grid's trials must equal undisturbed runs. Under TPE with ASHA, each trial must equal its replay.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

import chaos_trial
import tuner
from postgres import Postgres
from serving import Service, grid, wait_for
from tuner.errors import ConflictError

# What to look for in a process's name and command line.
TITLES = {
    "trial": "tuner-trial",
    "fork server": "tuner-slot",
    "worker": "ray::Worker",
    "trainable": "ray::LeaseTrainable",
    "driver": "ray::Driver.run",
    "coordinator": "ray::Coordinator",
    "raylet": "raylet/raylet",
    "engine": "-m tuner.engine /",
    "api": "-m tuner_api",
}
# A title alone means SIGKILL for such a process.
STOPS = ["stopped trial", "stopped fork server", "stopped worker"]
JOINERS = ["joiner raises", "joiner is killed", "joiner hangs"]
FAULTS = [*TITLES, *STOPS, *JOINERS, "trial", "trial", "worker", "api", "everything", "storage", "storage"]


class Chaos:
    def __init__(
        self, folder: Path, seed: int, postgres: Postgres | None, trials: int = 12, slots: int = 3
    ) -> None:
        self.caused: Counter[str] = Counter()
        self._rng = random.Random(seed)
        self._postgres = postgres
        self._trials = trials
        self._flag = folder / "slow"
        settings = {"TUNER_DATABASE_URL": postgres.new_database()} if postgres else {}
        self.service = Service(folder / "home", slots, settings)
        self._storage = folder / "home/storage"
        self._sweeps: list[str] = []
        self._with_joiners: list[str] = []  # sweeps of one trial

    def run(self, faults: Sequence[str]) -> list[str]:
        """Returns what is wrong afterwards."""
        self._flag.touch()
        with self.service:
            for fault in faults:
                self._await_training()
                time.sleep(self._rng.uniform(0, 1))
                print(fault, file=sys.stderr)
                self._cause(fault)
                self.caused[fault] += 1
            self._flag.unlink()
            return [error for each in self._sweeps + self._with_joiners for error in self._errors(each)]

    @property
    def trials(self) -> int:
        return len(self._sweeps) * self._trials + len(self._with_joiners)

    def _await_training(self) -> None:
        """Until steps are being taken again, with new sweeps if the earlier ones have ended."""

        def steps() -> list[int]:
            sweeps = [self.service.client.sweep(sweep_id) for sweep_id in self._sweeps[-2:]]
            if all(sweep.state.ended for sweep in sweeps):
                self._submit()
            return [trial.step for sweep in sweeps for trial in sweep.trials() if trial.step]

        before = steps()
        wait_for(lambda: sum(steps()) > sum(before) or len(steps()) < len(before))

    def _submit(self) -> None:
        entrypoint, slow = "chaos_trial.py:train_and_save_often", str(self._flag)
        keys: dict[str, Any] = {"metric": {"name": "loss"}, "seed": len(self._sweeps)}
        rates = [0.001 * (1 + number) for number in range(self._trials)]
        plain = grid(entrypoint, {"lr": rates, "slow": slow}, workers={"min": 2}, **keys)
        adaptive = grid(entrypoint, {"slow": slow}, method="bayes", run_cap=self._trials, **keys)
        adaptive["parameters"]["lr"] = {"distribution": "log_uniform_values", "min": 1e-3, "max": 1}
        adaptive["early_terminate"] = {"type": "hyperband", "min_iter": 1, "eta": 2}
        self._sweeps += [
            self.service.client.submit(spec, chaos_trial.__file__).id for spec in (plain, adaptive)
        ]

    def _cause(self, fault: str) -> None:
        if fault == "database":
            assert self._postgres is not None
            self._postgres.crash()
            time.sleep(self._rng.uniform(0.5, 3))
            self._postgres.start()
        elif fault == "everything":
            for process in [self.service.process, *self.service.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.service.process.wait()
            self.service.start()
        elif fault == "storage":  # as when its disk is unmounted
            away = self._storage.rename(self._storage.with_name("away"))
            self._storage.mkdir()
            time.sleep(self._rng.uniform(1, 5))
            shutil.rmtree(self._storage)
            away.rename(self._storage)
        elif fault in JOINERS:
            self._fail_a_joiner(fault)
        else:
            with suppress(psutil.NoSuchProcess):
                process = self._choose(fault.removeprefix("stopped "))
                process.suspend() if fault in STOPS else process.kill()
                wait_for(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
        wait_for(self.service.is_ready)

    def _fail_a_joiner(self, how: str) -> None:
        """In a trial of its own, which takes slow steps until then."""
        (flag := self._flag.with_name(f"joiner-{len(self._with_joiners)}")).write_text(how)
        params = {"lr": 0.01, "slow": str(self._flag), "joiner": str(flag)}
        sweep = self.service.client.submit(
            grid("chaos_trial.py:train_and_save_often", params), chaos_trial.__file__
        )
        self._with_joiners.append(sweep.id)
        trial = wait_for(sweep.trials)[0].resize(2)
        wait_for(lambda: any(event["type"] == "join_failed" for event in trial.events()))
        flag.unlink()

    def _choose(self, title: str) -> psutil.Process:
        while True:
            found = []
            for process in self.service.descendants():
                with suppress(psutil.NoSuchProcess):
                    if TITLES[title] in " ".join([process.name(), *process.cmdline()]):
                        found.append(process)
            if found:
                return self._rng.choice(found)
            if title == "trainable":  # a short lease has one only if it is to be resized
                for trial in self.service.client.sweep(self._sweeps[-1]).trials():
                    with suppress(ConflictError):  # it has ended
                        trial.resize(trial.workers % 2 + 1)
            self._await_training()

    def _errors(self, sweep_id: str) -> Iterator[str]:
        sweep = self.service.client.sweep(sweep_id).wait(600)
        trials = sweep.trials()
        planned = 1 if sweep_id in self._with_joiners else self._trials
        if len({json.dumps(trial.params) for trial in trials}) != len(trials) or len(trials) != planned:
            yield f"{sweep} has {len(trials)} trials, and not {planned} distinct ones"
        yield from (
            f"{trial}: {trial.error}" for trial in trials if trial.state not in ("completed", "pruned")
        )
        for trial in trials if sweep.spec["method"] == "grid" else ():
            calm = tuner.run_local(chaos_trial.train, trial.params, trial.seed)
            if (trial.digest, [report.metrics for report in trial.reports()]) != (calm.digest, calm.reports):
                yield f"{trial} differs from an undisturbed run"
        reruns = [trial.replay() for trial in trials if sweep.spec["method"] == "bayes" and trial.digest]
        yield from (f"{rerun}: {rerun.data['replay']}" for rerun in reruns if not rerun.wait(600).matched)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", "--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if options.postgres else None
        chaos = Chaos(Path(stack.enter_context(tempfile.TemporaryDirectory())), options.seed, postgres)
        kinds = FAULTS + ["database"] * options.postgres
        errors = chaos.run(random.Random(options.seed).choices(kinds, k=options.faults))
    summary = (
        f"{chaos.caused.total()} faults {dict(chaos.caused)}: {chaos.trials} trials, {len(errors)} errors"
    )
    print(summary, *errors, sep="\n")
    raise SystemExit(bool(errors))


if __name__ == "__main__":
    main()
