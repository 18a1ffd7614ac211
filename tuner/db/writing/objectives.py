"""Stores what an Optuna objective asks for, and what that adds to its sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from tuner.db.reading import queries
from tuner.db.tables import TrialRow
from tuner.db.writing import requests, writes
from tuner.runtime.protocol import Suggested
from tuner.spec import messages
from tuner.spec.policies import RECOMMENDED_STOPPING
from tuner.spec.sweep import MAX_TRIALS, SweepSpec
from tuner.suggesting import ranges
from tuner.suggesting.answers import Proposal


def note_suggested(session: Session, trial: TrialRow, spec: SweepSpec, answers: Sequence[Suggested]) -> None:
    known, given = trial.distributions or {}, {each.name: each.of_range for each in answers}
    asked = spec.space.asked(given)
    trial.distributions = known | given
    trial.params = trial.params | {each.name: each.value for each in answers if each.name in asked}
    sweep, proposal = queries.sweep(session, trial.sweep_id), Proposal(**trial.proposal or {})
    if new := {name: each for name, each in asked.items() if name not in (sweep.asked or {})}:
        sweep.asked = (sweep.asked or {}) | new
    if not spec.grid_trials or trial.repeat or trial.is_rerun or proposal.fixed:
        return
    # The trial has taken the first value of each. `engine/search/branches.py` gives the others their trials.
    branching = (each for name, each in asked.items() if name not in known and name not in proposal.values)
    if added := sum((ranges.count(each) or 1) - 1 for each in branching) * spec.repeats:
        sweep.asked_trials = min(sweep.asked_trials + added, MAX_TRIALS)
        wanted = min(spec.grid_trials + sweep.asked_trials, sweep.allowed_trials)
        if wanted > sweep.planned_trials:
            sweep.planned_trials = wanted
            requests.revise(session, sweep)


def add_keys(session: Session, sweep_id: str, implied: Mapping[str, Any]) -> SweepSpec | None:
    """Give the sweep the keys that it lacks, and further constraints. Returns it if that has changed it."""
    sweep = queries.sweep(session, sweep_id)
    keys, stated = {**implied, **sweep.spec}, sweep.spec.get("constraints", [])
    if "early_terminate" in implied and keys["early_terminate"] is None:
        keys["early_terminate"] = RECOMMENDED_STOPPING
    if "metrics" in keys:
        keys["metric"] = keys["metrics"][0]
    names = {each["name"] for each in stated}
    if further := [each for each in implied.get("constraints", ()) if each["name"] not in names]:
        keys["constraints"] = [*stated, *further]
    if keys == sweep.spec:
        return None
    try:
        spec = SweepSpec.model_validate(keys)
    except ValidationError as invalid:
        path, message = messages.explain(invalid.errors()[0])
        writes.add_warning(
            session, sweep_id, f"the sweep cannot take on its objective's `{path[0]}`: {message}"
        )
        return None
    sweep.spec = spec.to_json()
    requests.revise(session, sweep)
    return spec
