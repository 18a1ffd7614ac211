"""Kills parts of a busy service at random, then checks every trial: `python benchmarks/chaos.py`.

A grid's trials must equal undisturbed runs. Under TPE with ASHA, each trial must equal its replay.
"""

import argparse
import json
import random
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

# What to look for in a process's name and command line.
TITLES = {
    "trial": "tuner-trial",
    "fork server": "tuner-slot",
    "worker": "ray::Worker",
    "director": "ray::LeaseTrainable",
    "experiment": "ray::Driver.run",
    "coordinator": "ray::Coordinator",
    "raylet": "raylet/raylet",
    "engine": "-m tuner.engine /",
    "api": "-m tuner_api",
}
VICTIMS = [*TITLES, "trial", "trial", "worker", "api", "everything"]


class Storm:
    def __init__(
        self, folder: Path, seed: int, postgres: Postgres | None, trials: int = 12, slots: int = 3
    ) -> None:
        self.kills: Counter[str] = Counter()
        self._rng = random.Random(seed)
        self._postgres = postgres
        self._trials = trials
        self._flag = folder / "storm"
        settings = {"TUNER_DATABASE_URL": postgres.new_database()} if postgres else {}
        self.service = Service(folder / "home", slots, settings)
        self._sweeps: list[str] = []

    def run(self, victims: Sequence[str]) -> list[str]:
        """Returns what is wrong afterwards."""
        self._flag.touch()
        with self.service:
            for victim in victims:
                self._await_training()
                time.sleep(self._rng.uniform(0, 1))
                self._kill(victim)
                self.kills[victim] += 1
            self._flag.unlink()
            return [fault for sweep_id in self._sweeps for fault in self._faults(sweep_id)]

    @property
    def trials(self) -> int:
        return len(self._sweeps) * self._trials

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
        entrypoint, storm = "chaos_trial.py:train_and_save_often", str(self._flag)
        keys: dict[str, Any] = {"metric": {"name": "loss"}, "seed": len(self._sweeps)}
        rates = [0.001 * (1 + number) for number in range(self._trials)]
        plain = grid(entrypoint, {"lr": rates, "storm": storm}, workers={"min": 2}, **keys)
        adaptive = grid(entrypoint, {"storm": storm}, method="bayes", run_cap=self._trials, **keys)
        adaptive["parameters"]["lr"] = {"distribution": "log_uniform_values", "min": 1e-3, "max": 1}
        adaptive["early_terminate"] = {"type": "hyperband", "min_iter": 1, "eta": 2}
        self._sweeps += [
            self.service.client.submit(spec, chaos_trial.__file__).id for spec in (plain, adaptive)
        ]

    def _kill(self, victim: str) -> None:
        if victim == "database":
            assert self._postgres is not None
            self._postgres.crash()
            time.sleep(self._rng.uniform(0.5, 3))
            self._postgres.start()
        elif victim == "everything":
            for process in [self.service.process, *self.service.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.service.process.wait()
            self.service.start()
        else:
            with suppress(psutil.NoSuchProcess):
                while not (found := self._find(victim)):
                    self._await_training()
                self._rng.choice(found).kill()
        wait_for(self.service.is_ready)

    def _find(self, victim: str) -> list[psutil.Process]:
        found = []
        for process in self.service.descendants():
            with suppress(psutil.NoSuchProcess):
                if TITLES[victim] in " ".join([process.name(), *process.cmdline()]):
                    found.append(process)
        return found

    def _faults(self, sweep_id: str) -> Iterator[str]:
        sweep = self.service.client.sweep(sweep_id).wait(600)
        trials = sweep.trials()
        if len({json.dumps(trial.params) for trial in trials}) != len(trials) or len(trials) != self._trials:
            yield f"{sweep} has {len(trials)} trials, and not {self._trials} distinct ones"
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
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if options.postgres else None
        storm = Storm(Path(stack.enter_context(tempfile.TemporaryDirectory())), options.seed, postgres)
        victims = VICTIMS + ["database"] * options.postgres
        faults = storm.run(random.Random(options.seed).choices(victims, k=options.kills))
    print(
        f"{storm.kills.total()} kills {dict(storm.kills)}: {storm.trials} trials, {len(faults)} faults",
        *faults,
        sep="\n",
    )
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
