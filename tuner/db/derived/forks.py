"""Forks: a new sweep of one trial, which goes on from another trial's last state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.artifacts.layout import checkpoint_step
from tuner.artifacts.secrets import Sealed
from tuner.db.reading import queries
from tuner.db.tables import ReportRow, SweepRow, TrialRow
from tuner.db.writing import exactness, requests, results, writes
from tuner.errors import ConflictError, InputError
from tuner.spec import domains, sampling
from tuner.spec.loading import Loaded, load_methods
from tuner.spec.section import suggest
from tuner.spec.space import Names, Point
from tuner.spec.sweep import SweepSpec
from tuner.states import State


@dataclass(frozen=True)
class Source:
    """A checkpoint that a new trial can go on from."""

    trial_id: str
    checkpoint: str
    step: int
    reports: int


@dataclass(frozen=True)
class Copy:
    """The source's checkpoint, under the id that the new trial is to have."""

    source: Source
    trial_id: str
    checkpoint: str


def source(session: Session, trial_id: str) -> Source:
    trial = queries.trial(session, trial_id)
    if trial.checkpoint is None or trial.checkpoint_reports is None:
        raise ConflictError(f"trial {trial_id} cannot be forked: {_why_not(session, trial)}")
    step = checkpoint_step(trial.checkpoint) or trial.step
    return Source(trial.id, trial.checkpoint, step, trial.checkpoint_reports)


def changed_params(session: Session, trial_id: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` has dotted names, or is nested. Its values may lie outside the search space."""
    trial = queries.trial(session, trial_id)
    spec = SweepSpec.model_validate((sweep := queries.sweep(session, trial.sweep_id)).spec)
    point = (space := spec.space_with(sweep.asked)).point(trial.params)
    by_label = {".".join(names): names for names in point}
    for label, value in _flattened(changes, "", by_label):
        if (names := by_label.get(label)) is None:
            raise InputError(f"{label!r} is not a parameter of the trial: {suggest(label, by_label)}")
        if label == "sync.warmup_steps" and value != point[names]:
            raise InputError(f"{label} cannot change, since a finished warm-up cannot begin again")
        if type(point[names]) in (int, float) and type(value) not in (int, float):
            raise InputError(f"{label} is a number, so it cannot become {domains.key(value)}")
        point[names] = value
    params = space.params(point)
    load_methods({"shards": spec.shards} | _with_settings(spec, params))
    return params


def request(
    session: Session, copy: Copy, params: dict[str, Any], submitted_by: str | None, sealed: Sealed | None
) -> SweepRow:
    original = queries.trial(session, copy.source.trial_id)
    sweep = queries.sweep(session, original.sweep_id)
    earlier = SweepSpec.model_validate(sweep.spec)
    given = earlier.space_with(sweep.asked).point(params)
    point = {names: value for names, value in given.items() if names[0] not in earlier.swept_settings}
    name = f"fork of trial {original.number} of {sweep.name}"
    settings = _with_settings(earlier, {label: {"value": value} for label, value in params.items()})
    spec = earlier.for_new_sweep(
        name, original.code, method="random", run_cap=1, parameters=_constants(point), **settings
    )
    row = requests.submit(session, Loaded(spec, []), None, submitted_by, sealed)
    row.source_id, row.source_trial_id = sweep.id, original.id
    seed = sampling.trial_seed(earlier, original.lineage[0]["trial"]) if original.lineage else original.seed
    trial = writes.add_trial(session, row.id, 0, seed, params, original.numerics, id=copy.trial_id)
    trial.repeat, trial.code, trial.gpu_model = original.repeat, original.code, original.gpu_model
    exactness.note_created(session, trial, spec)
    continue_from(session, trial, spec, copy)
    return row


def continue_from(session: Session, trial: TrialRow, spec: SweepSpec, copy: Copy) -> None:
    """The trial also gets the original's reports so far, since they describe its state."""
    start, original = copy.source, queries.trial(session, copy.source.trial_id)
    number = original.forked_from["number"] if original.forked_from else original.number
    trial.forked_from = {"trial": original.id, "number": number, "step": start.step, "reports": start.reports}
    trial.checkpoint, trial.step, trial.inherited = copy.checkpoint, start.step, True
    trial.conditions, trial.feasible = original.conditions, None if spec.bounds else True
    exactness.note_inherited(session, trial, original)
    earlier = select(ReportRow).where(ReportRow.trial_id == original.id, ReportRow.number < start.reports)
    rows = session.scalars(earlier.order_by(ReportRow.number)).all()
    results.add_inherited_reports(session, trial, spec, rows)
    reason = f"goes on from the state of trial {original.number} ({original.id})"
    writes.add_event(session, trial, "forked", reason, original=original.id)


def _why_not(session: Session, trial: TrialRow) -> str:
    spec = SweepSpec.model_validate(queries.sweep(session, trial.sweep_id).spec)
    if (spec.script_command and not spec.elastic) or (trial.state is State.COMPLETED and not trial.step):
        return "only a `trial.steps` loop, or a Trainer under `elastic`, can go on with other parameters"
    if trial.checkpoint is None:
        return "it has saved no checkpoint, or is not among the `keep_checkpoints` best"
    if trial.inherited:
        return "it has saved no checkpoint of its own since it took over another trial's state"
    return (
        "its checkpoint has only its results. Either it has neither a `trial.steps` loop nor a Trainer with "
        "checkpoints, or it left its loop with `break`, or an older release saved the checkpoint. In that "
        "case, fork its replay"
    )


def _flattened(
    changes: Mapping[str, Any], prefix: str, known: Mapping[str, Names]
) -> Iterator[tuple[str, Any]]:
    for name, value in changes.items():
        if isinstance(value, Mapping) and value and prefix + name not in known:
            yield from _flattened(value, f"{prefix}{name}.", known)
        else:
            yield prefix + name, value


def _with_settings(spec: SweepSpec, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sections of the training methods that have swept settings, with these in their place."""
    stored, sections = spec.to_json(), {}
    for label in spec.swept_settings:
        section, key = label.split(".")
        sections[section] = stored[section]
        stored[section][key] = params[label]
    return sections


def _constants(point: Point) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for names, value in point.items():
        group = parameters
        for name in names[:-1]:
            group = group.setdefault(name, {"parameters": {}})["parameters"]
        group[names[-1]] = {"value": value}
    return parameters
