"""Measures the searcher and `early_terminate: {type: auto}` beside Optuna."""

import argparse
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from searching import agreement, clock, functions, intervals, ours, peers, tables, variants
from searching.clock import Plan, Run
from searching.intervals import Estimate
from searching.tables import Table

Figures = Iterator[tuple[str, Estimate]]

_LEAST_REGRET = 1e-3  # a smaller one counts as this, so that one exact hit does not decide a mean of ratios
_TRIALS_OF_A_SMALL_SWEEP = 40

_tables: list[Table] = []  # the processes that are forked find them here


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with .npz tables of curves, or LCBench's model.onnx")
    parser.add_argument("--measure", choices=_MEASURES, default="time")
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--first-seed", type=int, default=0, help="the settings were chosen on seeds from 1000"
    )
    parser.add_argument("--tasks", nargs="+", metavar="NAME", help="only these tasks or families")
    others = [*peers.SAMPLERS, *(name for name in ours.RULES if name != "ours")]
    parser.add_argument("--peers", nargs="+", choices=others, default=["tpe"], help="`ratio` is the first's")
    parser.add_argument("--summary", choices=["best", "last"], help="by default `best` for time, else `last`")
    parser.add_argument(
        "--start-cost", type=float, default=0, help="of starting or resuming a trial, in reports"
    )
    parser.add_argument("--no-waiting", action="store_true", help="our trials cannot be suspended")
    parser.add_argument(
        "--curves", nargs="+", choices=variants.CURVES, default=variants.CURVES, help="for safety"
    )
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seeds < 2 or options.slots < 1:
        parser.error("it takes at least 2 seeds and 1 slot")
    _tables.extend(
        t for t in tables.read(options.folder) if not options.tasks or {t.name, t.family} & {*options.tasks}
    )
    if not _tables:
        parser.error(f"{options.folder} has no such table of curves")
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)
    summary = options.summary or ("best" if options.measure == "time" else "last")
    plan = Plan(options.slots, summary, options.start_cost, can_wait=not options.no_waiting)
    figures = {}
    for name, estimate in _MEASURES[options.measure](options, plan):
        figures[name] = estimate
        if not options.json:
            print(f"{name}: {estimate}", flush=True)
    if options.json:
        first = next(iter(figures.values()))
        head = (
            {"ratio": first.value, "interval": [first.low, first.high]} if options.measure == "time" else {}
        )
        print(
            json.dumps(head | {"figures": {name: each._asdict() for name, each in figures.items()}}, indent=1)
        )


def _time(options: Any, plan: Plan) -> Figures:
    own = _runs(options, "ours", plan)
    for peer in options.peers:
        theirs = _runs(options, peer, plan)
        ratios = _paired(theirs, own, lambda _, one, other: one.time / other.time)
        yield from _by_family(f"{peer}'s time over ours", ratios, intervals.geometric_mean)
        for table, values in zip(_tables, ratios, strict=True):
            yield f"{peer}'s time over ours, {table.family}/{table.name}", intervals.geometric_mean([values])
        yield f"{peer} reaches the target", intervals.mean([[run.reached for run in runs] for runs in theirs])
    yield "ours reaches the target", intervals.mean([[run.reached for run in runs] for runs in own])


def _final(options: Any, plan: Plan) -> Figures:
    plan = plan._replace(stops_at_target=False)
    own = _runs(options, "ours", plan)
    yield from _by_family("ours: % of rows that end better", _percents(own), intervals.mean)
    for peer in options.peers:
        theirs = _runs(options, peer, plan)
        yield from _by_family(f"{peer}: % of rows that end better", _percents(theirs), intervals.mean)
        gaps = _paired(theirs, own, lambda table, one, other: _percent(table, one) - _percent(table, other))
        yield from _by_family(f"{peer}'s minus ours", gaps, intervals.mean)
        ratios = _paired(theirs, own, lambda _, one, other: one.time / other.time)
        yield f"{peer}'s time over ours", intervals.geometric_mean(ratios)


def _safety(options: Any, plan: Plan) -> Figures:
    plan = plan._replace(trials=_TRIALS_OF_A_SMALL_SWEEP, stops_at_target=False)
    for kind in options.curves:
        for tuner in ("ours", *options.peers):
            runs = _runs(options, tuner, plan, kind)
            yield f"{kind}, {tuner}: % of rows that end better", intervals.mean(_percents(runs))
            yield f"{kind}, {tuner}: trainings", intervals.mean([[run.work for run in each] for each in runs])


def _functions(options: Any, plan: Plan) -> Figures:
    ratios = []
    for name in functions.FUNCTIONS:
        theirs, own = (
            _map(options, partial(functions.regret, each, name), options.seeds) for each in ("tpe", "ours")
        )
        ratios.append(
            [max(a, _LEAST_REGRET) / max(b, _LEAST_REGRET) for a, b in zip(theirs, own, strict=True)]
        )
        yield f"tpe's regret over ours, {name}", intervals.geometric_mean(ratios[-1:])
    yield "tpe's regret over ours", intervals.geometric_mean(ratios)


def _agreement(options: Any, plan: Plan) -> Figures:
    work: dict[Table, list[float]] = {table: [] for table in _tables}
    gaps: dict[Table, list[float]] = {table: [] for table in _tables}
    for table, virtual, real in agreement.pairs(_tables, options.seeds, plan.slots):
        work[table].append(real.work / virtual.work)
        gaps[table].append(_percent(table, real) - _percent(table, virtual))
    yield "the service's training over the virtual clock's", intervals.geometric_mean(work.values())
    yield "% of rows that end better: the service's minus the virtual clock's", intervals.mean(gaps.values())


_MEASURES = {
    "time": _time,
    "final": _final,
    "safety": _safety,
    "functions": _functions,
    "service": _agreement,
}


def _runs(options: Any, tuner: str, plan: Plan, kind: str = "as they are") -> list[list[Run]]:
    """By table and seed."""
    return _map(options, partial(_runs_on, tuner, plan, kind, options.seeds), range(len(_tables)))


def _runs_on(tuner: str, plan: Plan, kind: str, seeds: range, index: int) -> list[Run]:
    """Tables may share their rows, so each gets seeds of its own, and the runs are independent."""
    table, make = variants.changed(_tables[index], kind), ours.Ours if tuner in ours.RULES else peers.Optuna
    own_seeds = (zlib.crc32(f"{table.family} {table.name} {seed}".encode()) for seed in seeds)
    return [clock.run(make(tuner, table, plan, seed), table, plan) for seed in own_seeds]


def _map(options: Any, work: Callable[[int], Any], items: Sequence[int]) -> list[Any]:
    with ProcessPoolExecutor(options.processes, get_context("fork"), threadpool_limits, (1,)) as pool:
        return list(pool.map(work, items))


def _paired(
    ones: list[list[Run]], others: list[list[Run]], compare: Callable[[Table, Run, Run], float]
) -> list[list[float]]:
    return [
        list(map(partial(compare, table), *runs)) for table, *runs in zip(_tables, ones, others, strict=True)
    ]


def _percent(table: Table, run: Run) -> float:
    return 100 * table.share_better(run.best_final)


def _percents(runs: list[list[Run]]) -> list[list[float]]:
    return [[_percent(table, run) for run in each] for table, each in zip(_tables, runs, strict=True)]


def _by_family(
    name: str, values: list[list[float]], average: Callable[[list[list[float]]], Estimate]
) -> Figures:
    yield name, average(values)
    for family in dict.fromkeys(table.family for table in _tables):
        yield (
            f"{name}, {family}",
            average([v for t, v in zip(_tables, values, strict=True) if t.family == family]),
        )


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # for torch, which GPSampler imports
    main()
