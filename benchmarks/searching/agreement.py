"""Runs small sweeps through the real service and on the virtual clock, to show that the two agree."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import serving
from searching import clock, ours, sleeping
from searching.clock import Plan, Run
from searching.tables import Table
from tuner.states import State

_TRIALS = 30


def pairs(tables: Sequence[Table], seeds: range, slots: int) -> Iterator[tuple[Table, Run, Run]]:
    """Yield the virtual run and the real one. Only `work` and `best_final` are measured of the real one."""
    plan = Plan(slots, "last", trials=_TRIALS, stops_at_target=False)
    with tempfile.TemporaryDirectory() as folder, serving.service(Path(folder, "home"), slots) as client:
        for table in tables:
            file = Path(folder, "table.npz")
            np.savez(file, points=table.points, scores=table.scores, costs=table.costs)
            for seed in seeds:
                keys = ours.sweep("ours", table, plan, seed) | {"env": {sleeping.TABLE_VARIABLE: str(file)}}
                trials = client.submit(keys, Path(__file__).parent.parent).wait(progress=False).trials()
                if failed := [trial for trial in trials if trial.state is State.FAILED]:
                    raise RuntimeError(failed[0].error)
                rows = clock.Rows(table, are_distinct=False)
                for trial in trials:
                    rows.take(list(trial.params.values()))
                work = sum(
                    len(t.reports()) * table.costs[row] for t, row in zip(trials, rows.taken, strict=True)
                )
                finals = [t.value for t in trials if t.state is State.COMPLETED and t.value is not None]
                real = Run(math.nan, False, max(finals, default=-math.inf), work / table.reports)
                yield (
                    table,
                    clock.run(ours.Ours("ours", table, plan, seed, as_service=True), table, plan),
                    real,
                )
