"""Records which trials' training produced a trial's state, under population-based training.

A lineage is a list of training segments (`Stretch`), oldest first. Each segment has the `trial` that ran
it and its `params`. It also has its start: the `generation`, the `step`, and that trial's next `report`.
Every segment runs under the first segment's seed, so the lineage is enough to recompute the state.
"""

from typing import Any

from sqlalchemy.orm import Session

from tuner.db.tables import TrialRow
from tuner.db.writing import exactness, writes
from tuner.metrics import display, display_all
from tuner.spec.sweep import SweepSpec

Stretch = dict[str, Any]


def inherit(
    session: Session,
    spec: SweepSpec,
    heir: TrialRow,
    donor: TrialRow,
    params: dict[str, Any],
    checkpoint: str,
) -> None:
    """Record that `heir` continues from the state of `donor`.

    `checkpoint` names the heir's copy of the donor's checkpoint.
    """
    assert spec.metric is not None
    name = spec.metric.name
    scores = f"{name} {display(donor.metrics.get(name))} against {display(heir.metrics.get(name))}"
    before, after = spec.space.point(spec.space.stated(donor.params)), spec.space.point(params)
    params, heir.distributions, heir.proposal = (
        params | spec.space.asked(donor.params),
        donor.distributions,
        None,
    )
    changes = {".".join(names): value for names, value in after.items() if before.get(names) != value}
    reason = f"takes over trial {donor.number}'s state ({scores}), with {display_all(changes) or 'no change'}"
    first = {"trial": donor.number, "params": donor.params, "generation": 0, "step": 0, "report": 0}
    heir.lineage = donor.lineage or [first]
    heir.checkpoint, heir.step, heir.metrics, heir.score = checkpoint, donor.step, donor.metrics, donor.score
    heir.value, heir.best_step, heir.checkpoint_reports = donor.value, donor.best_step, None
    heir.other_values, heir.feasible = donor.other_values, donor.feasible
    begin_segment(heir, {"trial": heir.number, "params": params, "generation": donor.generation})
    writes.add_event(session, heir, "inherited", reason, donor=donor.id, params=params)
    exactness.note_inherited(session, heir, donor)
    # The state must stay on the model of GPU that has trained it so far.
    heir.gpu_model = donor.gpu_model
    if "device" in donor.conditions:
        heir.conditions = heir.conditions | {"device": donor.conditions["device"]}


def begin_segment(trial: TrialRow, stretch: Stretch) -> None:
    trial.lineage = [*trial.lineage, stretch | {"step": trial.step, "report": trial.reports}]
    trial.params, trial.inherited = stretch["params"], bool(stretch["generation"])


def first_own_report(trial: TrialRow) -> int:
    """Return the number of the trial's first report since it last inherited.

    Earlier reports describe discarded state.
    """
    if trial.forked_from:
        return int(trial.forked_from["reports"])
    return int(trial.lineage[-1]["report"]) if trial.lineage else 0
