"""Runs the tuners on LCBench's curves, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, geometric_mean, median

from lcbench.runs import Run
from lcbench.surrogate import Surrogate
from lcbench.tuners import TUNERS

# By their codes in the model. All settings were chosen on other tasks.
_REPORTED_TASKS = [3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 35]
_BUDGET_EPOCHS = 80
_UNLIMITED = 1e9

Results = Mapping[tuple[int, int], Mapping[str, float]]  # by task and seed


def main() -> None:
    parser = argparse.ArgumentParser("make bench-lcbench OPTIONS=", description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="the folder `lcbench` of slds-lmu/yahpo_data, with model.onnx"
    )
    parser.add_argument("--tuners", nargs="*", choices=TUNERS, default=["optuna", "ray", "ours", "ours-2.7x"])
    parser.add_argument(
        "--tasks", nargs="+", type=int, choices=range(1, 36), default=_REPORTED_TASKS, metavar="CODE"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--whole-seeds", type=int, default=1, help="how many of them go on after the target")
    parser.add_argument("--epoch-seconds", type=float, default=0.7, help="of a task's median configuration")
    parser.add_argument("--at-once", type=int, default=1, help="runs; each of ours needs 2 cores")
    parser.add_argument(
        "--results", type=Path, help="keep each run's result in this file, and skip those in it"
    )
    options = parser.parse_args()
    if not (options.folder / "model.onnx").is_file():
        parser.error(f"{options.folder} has no model.onnx")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    surrogate = Surrogate(options.folder)
    with tempfile.TemporaryDirectory(prefix="lcbench-") as folder:
        address = surrogate.serve()
        (stored := options.results or Path(folder, "results")).touch()
        for name in options.tuners:
            runs, done = queue.SimpleQueue[Run](), _read(stored)[name]
            budget = _UNLIMITED if name.startswith("whole") else _BUDGET_EPOCHS * options.epoch_seconds
            for seed, task in (
                (s, t) for s in range(options.seeds) for t in options.tasks if (t, s) not in done
            ):
                cost, target = surrogate.cost_and_target(task)
                journal = f"{folder}/{name}-{task}-{seed}"
                scale, stops = (
                    options.epoch_seconds / cost,
                    seed >= options.whole_seeds and budget < _UNLIMITED,
                )
                runs.put(Run(task, seed, scale, budget, target, address, journal, stops))
            with ThreadPoolExecutor(options.at_once) as pool:
                lanes = [
                    pool.submit(_work, name, runs, stored) for _ in range(min(options.at_once, runs.qsize()))
                ]
            for lane in lanes:
                lane.result()
        _print_tables(_read(stored))


def _work(name: str, runs: "queue.SimpleQueue[Run]", stored: Path) -> None:
    command = [sys.executable, "-m", "lcbench.tuners", name]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parent.parent)}
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True) as process,
        suppress(queue.Empty),
    ):
        assert process.stdout is not None
        while run := runs.get_nowait():
            print(json.dumps(asdict(run)), file=process.stdin, flush=True)
            if not process.stdout.readline():
                raise RuntimeError(f"{name} failed on task {run.task}")
            with stored.open("a") as file:
                print(
                    json.dumps({"tuner": name, "task": run.task, "seed": run.seed} | run.result()), file=file
                )


def _read(stored: Path) -> defaultdict[str, Results]:
    found: defaultdict[str, Results] = defaultdict(dict)
    for row in map(json.loads, stored.read_text().splitlines()):
        found[row["tuner"]] = {**found[row["tuner"]], (row["task"], row["seed"]): row}
    return found


def _by_task(results: Results, figure: str, average: Callable[[list[float]], float]) -> dict[int, float]:
    tasks = dict.fromkeys(task for task, _ in results)
    return {task: average([row[figure] for key, row in results.items() if key[0] == task]) for task in tasks}


def _spread(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{median(ordered):.2f} ({ordered[0]:.2f} to {ordered[-1]:.2f})"


def _print_tables(found: Mapping[str, Results]) -> None:
    if optuna := found.get("optuna"):
        print("| tuner | runs | Optuna's time over its | geometric mean | reached | gain in best accuracy |")
        print("| --- " * 6 + "|")
        for name, results in found.items():
            if (shared := results.keys() & optuna.keys()) and not name.startswith("whole"):
                theirs, its = (
                    _by_task({k: r[k] for k in shared}, "seconds", median) for r in (optuna, results)
                )
                mean = geometric_mean(optuna[key]["seconds"] / results[key]["seconds"] for key in shared)
                whole = [key for key in shared if results[key]["is_whole"] and optuna[key]["is_whole"]]
                gains = [results[key]["best"] - optuna[key]["best"] for key in whole]
                gain = (
                    f"{fmean(gains):+.2f} (median {median(gains):+.2f}, {len(gains)} runs)" if gains else ""
                )
                reached = fmean(results[key]["reached"] for key in shared)
                ratios = _spread(theirs[task] / its[task] for task in its)
                print(f"| {name} | {len(shared)} | {ratios} | {mean:.2f} | {reached:.0%} | {gain} |")
    if (plain := found.get("whole")) and (repeatable := found.get("whole-repeatable")):
        pairs = [(repeatable[key], plain[key]) for key in plain.keys() & repeatable.keys()]
        print(f"\nA repeatable sweep over a plain one, in {len(pairs)} pairs:")
        for figure in ("until_last_report", "work"):
            print(f"{figure}: {_spread(one[figure] / other[figure] for one, other in pairs)}")


if __name__ == "__main__":
    main()
