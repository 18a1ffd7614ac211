"""Runs a sweep's best configurations again, in a new sweep, on fresh seeds and without early stopping."""

import secrets
from typing import Any

from sqlalchemy.orm import Session

from tuner.artifacts.secrets import Sealed
from tuner.db.reading import queries, ranking
from tuner.db.tables import SweepRow
from tuner.db.writing import requests
from tuner.errors import ConflictError
from tuner.spec.loading import Loaded
from tuner.spec.sweep import SweepSpec
from tuner.suggesting import plain_data


def request(
    session: Session, sweep_id: str, top: int, repeats: int, submitted_by: str | None, sealed: Sealed | None
) -> SweepRow:
    sweep = queries.sweep(session, sweep_id)
    spec, chosen = SweepSpec.model_validate(sweep.spec), dict[str, dict[str, Any]]()
    if spec.metric is None:
        raise ConflictError(f"sweep {sweep_id} has no `metric`, so it has no best configurations")
    for each in ranking.of_sweep(session, sweep):
        if len(chosen) < top and each.feasible and each.mean is not None:
            trial = queries.trial(session, each.trials[0].id)
            if trial.lineage or trial.forked_from:
                raise ConflictError(
                    f"trial {trial.number} went on from another trial's state, so its parameters alone would "
                    "not repeat its training. `tuner replay` does"
                )
            chosen.setdefault(plain_data.key(trial.params), trial.params)
    if not chosen:
        raise ConflictError(f"sweep {sweep_id} has no feasible trial with a value of {spec.metric.name}")
    rerun = spec.for_new_sweep(
        f"rerun of {sweep.name}",
        sweep.code,
        method="grid" if spec.grid else "random",
        try_first=list(chosen.values()),
        run_cap=len(chosen) * repeats,
        repeats=repeats,
        seed=secrets.randbelow(2**31),
    )
    row = requests.submit(session, Loaded(rerun, []), None, submitted_by, sealed)
    row.source_id = sweep.id
    return row
