"""Runs the sweeps and the single figures in rounds, and prints the tables of docs/performance.md."""

import argparse
import gzip
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import network
from contest import (
    costs,
    plans,
    preloading,
    real_search,
    scripts,
    service_costs,
    steps,
    suggesting,
    sweeping,
    tables,
)
from contest.running import Arena
from tuner.runtime import processes

_FASHION = Path("/usr/share/datasets/fashion-mnist")
_FIGURES = {
    "imports": preloading.imports,
    "wandb": preloading.wandb_example,
    "demo": preloading.demo,
    "cold": service_costs.cold_start,
    "sweeps": service_costs.many_sweeps,
    "bayes": service_costs.bayes,
    "suggest": suggesting.measure,
    "search": real_search.measure,
    "steps": steps.measure,
    "plain": scripts.plain,
    "trainers": scripts.trainers,
    "preemption": scripts.preemption,
    "costs": costs.measure,
    "share": costs.own_share,
    "idle": costs.idle,
    "many": costs.many_trials,
}


def main() -> None:
    parts = [*plans.sweeps(0), *_FIGURES]
    parser = argparse.ArgumentParser("make bench OPTIONS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--full-rounds", type=int, default=1, help="how many of them also run Ray's tuners and the limit"
    )
    parser.add_argument("--data", type=Path, default=_FASHION, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--abridged", action="store_true", help="too little work to measure anything")
    options = parser.parse_args()
    if not (archives := list(options.data.glob("*-ubyte.gz"))):
        parser.error(f"{options.data} has no Fashion-MNIST: install dataset-fashion-mnist, or give --data")
    if len(cores := sorted(os.sched_getaffinity(0))) < plans.CORES:
        parser.error(f"this takes {plans.CORES} cores")
    os.sched_setaffinity(0, cores[: plans.CORES])
    if "trainers" in options.only and not options.abridged:
        scripts.download_model()
    network.leave()
    processes.adopt_orphans()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile the same code again

    results: dict[str, list[dict[str, sweeping.Result]]] = defaultdict(list)
    values: dict[str, list[float]] = defaultdict(list)

    def keep(measured: Iterable[tuple[str, float]]) -> None:
        for name, value in measured:
            print(f"{name}: {value:.3f}", file=sys.stderr)
            values[name].append(value)

    with tempfile.TemporaryDirectory(prefix="contest-") as folder:
        for archive in archives:
            Path(folder, archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
        arena = Arena(Path(folder))
        for turn in range(options.rounds):
            for part in options.only:
                if part in _FIGURES:
                    keep(_FIGURES[part](arena, options.abridged))
                    continue
                plan = plans.sweeps(seed=turn)[part]
                results[part].append({})
                plan = plan.abridged() if options.abridged else plan
                names = sweeping.contestants(part, everyone=turn < options.full_rounds)
                for result in sweeping.contest(arena, plan, names, turn):
                    print(f"{part}: {result}", file=sys.stderr)
                    results[part][-1][result.contestant] = result
                keep(tables.ratios(part, results[part][-1]))
    for cold in (False, True) if results else ():
        print(tables.sweep_times(results, cold))
    print(tables.figures(values))


if __name__ == "__main__":
    main()
