"""The code after a `break` runs once, however the loop's iterator is held."""

import pytest

import leaving
import tuner
from tuner.runtime.protocol import Outcome

LOCAL_SGD = {"type": "local_sgd", "period": 4}


@pytest.mark.parametrize("name", ["from_a_variable", "from_a_bar"])
def test_a_break_ends_the_loop_at_once(perform, name):
    run = perform(f"leaving.py:{name}", {}, workers=2, sync=LOCAL_SGD)
    assert (run.ended.outcome, run.output, run.warnings) == (Outcome.COMPLETED, "after the loop\n", [])
    assert [run.reports[0].metrics] == tuner.run_local(leaving.directly, {}, sync=LOCAL_SGD).reports


def test_a_break_that_cannot_be_seen_gives_a_warning():
    with pytest.warns(UserWarning, match="Leave out `enumerate`"):
        tuner.run_local(leaving.from_enumerate, {})


def test_a_loop_that_the_function_goes_on_with_stays_open():
    def train(trial):
        leaving.in_phases(trial)

    assert tuner.run_local(train, {}).reports == [{"last": 7}]


@pytest.mark.parametrize(
    ("dropout", "restores", "warnings"), [(0.5, False, 1), (0.5, True, 0), (0, False, 0)]
)
def test_training_in_eval_mode_gives_a_warning_where_the_mode_matters(perform, dropout, restores, warnings):
    run = perform("leaving.py:with_its_own_test", {}, {"dropout": dropout, "restores": restores})
    assert run.ended.outcome is Outcome.COMPLETED, run.ended.error
    assert ["call `model.train()`" in warning for warning in run.warnings] == [True] * warnings
