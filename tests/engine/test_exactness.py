"""A trial's `exact`, and its sweep's warnings, as the engine records them."""

import pytest

from tuner.db.derived import replays
from tuner.db.reading import queries
from tuner.db.tables import TrialRow
from tuner.db.writing import exactness, lineage, requests, writes
from tuner.engine.controller import recording
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.loading import start
from tuner.engine.controller.persistence import Change, Persistence
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import EngineConfig, Suggestion
from tuner.engine.workers.pool import Reservation
from tuner.runtime.protocol import Conditions, Inexact, Progress, Reported, Saved
from tuner.runtime.worker_group import Cause, Resized
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import State


class Sweep:
    def __init__(self, session, folder, **keys):
        spec = {"entrypoint": "a:b", "method": "pbt", "run_cap": 9, "metric": {"name": "m"}} | keys
        loaded = loading.load_dict(spec | {"parameters": {"lr": {"min": 0.1, "max": 0.2}}})
        self.session, self.row, self.spec = session, requests.submit(session, loaded), loaded.spec
        self.state = SweepState(self.row)
        self._persistence = Persistence(EngineConfig({}, Settings(folder), "", None, None, {}), None)

    def start(self, trial=None, workers=1, gpu_model=None):
        """Start a new trial, or resume a stored one."""
        if trial:
            writes.stop_trial(self.session, trial, State.QUEUED, "")
        reservations = [Reservation(n, None, self.spec.workers.each, "n") for n in range(workers)]
        lease = Lease(1, trial and trial.id, reservations, "", self.state.speeds, lambda: 0, gpu_model)
        self.state.suggestions[number := len(self.state.suggestions)] = Suggestion({"lr": 0.1})
        change = Change(self.state, lease, None if trial else number)
        self._persistence._start(self.session, change, 9)
        return self.session.get(TrialRow, change.start.trial_id)

    def record(self, trial, *records):
        recording.record(self.session, trial, self.spec, records, 0)
        return trial.exact


@pytest.fixture
def submit(database, tmp_path):
    with database.writing() as session:
        yield lambda **keys: Sweep(session, tmp_path, **keys)


def test_a_trial_stays_exact_when_it_is_resized_or_resumes(submit):
    sweep = submit(deterministic=False)  # which has no effect on processors
    trial = sweep.start(workers=2)
    sweep.record(trial, Resized(2, 1, 9, 0, Cause()), Saved("step-3.pt"))
    assert (sweep.start(trial).exact, sweep.row.warnings) == (True, [])


def test_a_trial_that_says_it_is_not_exact_stays_so_and_its_cause_is_given_once(submit):
    sweep = submit(workers={"gpus": 1})
    for trial in (sweep.start(), sweep.start(workers=2)):
        sweep.record(trial, Inexact("a cause"), Inexact("a cause"), Saved("step-3.pt"))
        assert sweep.start(trial, workers=2).exact is False
        events = queries.events(sweep.session, trial.id, queries.Window(9)).rows
        assert [event.reason for event in events if event.type == "inexact"] == ["a cause"]
    assert sweep.row.warnings == ["a trial is not exact: a cause"]


def test_without_determinism_a_gpu_trial_is_never_exact_and_its_replay_is_not_promised_to_match(submit):
    sweep = submit(workers={"gpus": 0.5}, deterministic=False)
    trial = sweep.start()
    assert trial.exact is False
    assert start(sweep.session, sweep.spec, trial, nccl=True, is_new=False).launch.job.deterministic is False
    sweep.record(trial, Inexact("the same cause in other words"))
    (warning,) = sweep.row.warnings
    assert "`deterministic: false`" in warning
    trial.digest = "one"
    writes.stop_trial(sweep.session, trial, State.COMPLETED, "")
    rerun = replays.request(sweep.session, trial.id, None)
    assert rerun.exact is False
    replays.record_result(sweep.session, rerun)
    assert trial.replay["reason"].startswith(
        "the digests differ. Equal results are not promised, because `deterministic: false` allows"
    )


@pytest.mark.parametrize(
    ("state", "step", "matches"), [("pruned", 3, True), ("pruned", 4, False), ("completed", 3, False)]
)
def test_a_rerun_may_report_more_only_in_the_step_in_which_the_original_was_pruned(
    submit, state, step, matches
):
    sweep = submit(method="random")
    sweep.record(trial := sweep.start(), at_rung := Reported(0, 3, {"m": 1}), Progress(3))
    writes.stop_trial(sweep.session, trial, State(state), "")
    sweep.record(
        rerun := replays.request(sweep.session, trial.id, None), at_rung, Reported(1, step, {"n": 2})
    )
    replays.record_result(sweep.session, rerun)
    assert trial.replay["matched"] is matches


def test_a_trial_that_resumes_on_another_model_is_not_exact_and_remembers_its_first(submit):
    sweep = submit(workers={"gpus": 1})
    trial = sweep.start(gpu_model="T4")
    first = {"device": "Tesla T4", "torch": "2.0"}
    assert sweep.record(trial, Conditions(first), Conditions(first | {"torch": "2.1"})) is True
    sweep.start(trial, gpu_model="A100")
    assert (sweep.record(trial, Conditions({"device": "NVIDIA A100"})), trial.gpu_model) == (False, "T4")
    assert sweep.row.warnings == [
        "a trial is not exact: it began on Tesla T4 and resumed on NVIDIA A100, another model of GPU"
    ]
    writes.stop_trial(sweep.session, trial, State.COMPLETED, "")
    assert replays.request(sweep.session, trial.id, None).gpu_model == "T4"


def test_an_heir_goes_on_on_its_donors_model_and_is_no_more_exact_than_its_donor(submit):
    sweep = submit(workers={"gpus": 1})
    donor, heir = sweep.start(gpu_model="T4"), sweep.start(gpu_model="A100")
    for trial in (donor, heir):
        sweep.record(trial, Conditions({"device": trial.gpu_model}))
    lineage.inherit(sweep.session, sweep.spec, heir, donor, {"lr": 0.2}, "step-3.pt")
    assert (heir.gpu_model, sweep.record(sweep.start(heir), Conditions({"device": "T4"}))) == ("T4", True)
    sweep.record(donor, Inexact("a cause"))
    lineage.inherit(sweep.session, sweep.spec, heir, donor, {"lr": 0.2}, "step-6.pt")
    assert heir.exact is False
    assert (
        sweep.row.warnings[1] == "a trial is not exact: it took over the state of a trial that is not exact"
    )


def test_warnings_are_bounded_in_number_and_length(submit):
    sweep = submit()
    trial = sweep.start()
    for number in range(2 * writes.MAX_WARNINGS):
        exactness.note_reported(sweep.session, trial, sweep.spec, f"{number}\0\ud800" + "x" * 9999)
    sweep.session.flush()
    sweep.session.refresh(sweep.row)
    *kept, last = sweep.row.warnings
    assert (len(kept) + 1, {len(each) for each in kept}) == (writes.MAX_WARNINGS, {writes.MAX_WARNING_LENGTH})
    assert "left out" in last
