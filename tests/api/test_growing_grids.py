"""An objective adds points to its grid as its trials run, up to the limit that a user set last."""

import pytest

import tuner
from tuner.db.reading import queries
from tuner.db.writing import objectives, writes
from tuner.errors import ConflictError
from tuner.runtime.protocol import Suggested
from tuner.spec.sweep import SweepSpec
from tuner.states import State

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def submit(api):
    """Returns a grid that states one point, and that point's trial."""
    with tuner.Client(api.url, "secret") as client:

        def submit(**keys):
            sweep = client.sweep(api.submit(optuna=True, **keys))
            return sweep, api.add_trial(sweep.id)

        yield submit


def planned_after_asking(api, trial_id, name, values):
    with api.database.writing() as session:
        trial = queries.trial(session, trial_id)
        sweep = queries.sweep(session, trial.sweep_id)
        answer = Suggested(name, {"type": "categorical", "choices": [*range(values)]}, 0)
        objectives.note_suggested(session, trial, SweepSpec.model_validate(sweep.spec), [answer])
        return sweep.planned_trials


def end(api, sweep, state, trial_state=State.COMPLETED):
    with api.database.writing() as session:
        for trial in queries.unfinished_trials(session, sweep.id):
            writes.stop_trial(session, trial, trial_state, "")
        queries.sweep(session, sweep.id).state = state


@pytest.mark.parametrize(("keys", "planned"), [({}, [3, 12]), ({"run_cap": 5}, [3, 5])])
def test_it_grows_up_to_its_run_cap(api, submit, keys, planned):
    _, trial = submit(**keys)
    assert [planned_after_asking(api, trial, *each) for each in [("a", 3), ("b", 10)]] == planned


@pytest.mark.parametrize(("more", "at_first", "in_the_end"), [(1, 2, 2), (2, 3, 3), (5, 3, 6), (100, 3, 12)])
@pytest.mark.parametrize("has_ended", [False, True])
def test_an_extension_covers_points_that_are_found_later(api, submit, has_ended, more, at_first, in_the_end):
    sweep, first = submit(run_cap=1)
    planned_after_asking(api, first, "a", 3)
    if has_ended:
        end(api, sweep, State.COMPLETED)
    assert sweep.extend(more).data["planned_trials"] == at_first
    assert planned_after_asking(api, api.add_trial(sweep.id, 1), "b", 10) == in_the_end


def test_it_can_be_extended_before_it_has_found_its_points(api, submit):
    sweep, trial = submit(run_cap=4)
    effect = sweep.extend(2).extend(1).data["effect"]
    assert effect.endswith("for 1 in all. If its objective asks for more values, it runs up to 7 trials.")
    assert planned_after_asking(api, trial, "a", 10) == 7


@pytest.mark.parametrize(
    ("keys", "says", "planned"), [({"run_cap": 4}, "up to 4 trials", 4), ({}, "those too", 10)]
)
def test_more_time_leaves_its_limit_as_it_was(api, submit, keys, says, planned):
    sweep, trial = submit(time_budget="1m", **keys)
    assert f"it runs {says}." in sweep.extend(time="1m").data["effect"]
    assert planned_after_asking(api, trial, "a", 10) == planned


def test_it_is_not_extended_if_nothing_more_could_run(api, submit):
    (unlimited, _), (ended, _) = submit(), submit(run_cap=4)
    end(api, ended, State.COMPLETED)
    for sweep in (unlimited, ended):
        with pytest.raises(ConflictError, match="no points beyond"):
            sweep.extend(1)


def test_once_stopped_it_grows_only_by_what_is_added(api, submit):
    sweep, trial = submit()
    sweep.stop()
    assert planned_after_asking(api, trial, "a", 3) == 1
    sweep.extend(2)
    assert planned_after_asking(api, trial, "b", 10) == 3


def test_a_retry_after_cancelling_adds_no_points(api, submit):
    sweep, trial = submit()
    end(api, sweep, State.CANCELLED, State.FAILED)
    sweep.retry()
    assert planned_after_asking(api, trial, "a", 3) == 1
