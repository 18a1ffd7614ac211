"""The code after a `break` runs once, however the loop's iterator is held."""

import sys

import pytest

import leaving
import tuner
from tuner.runtime.protocol import Outcome

LOCAL_SGD = {"type": "local_sgd", "period": 4}


@pytest.mark.parametrize(
    "name", ["from_a_variable", "from_a_bar", "from_enumerate", "from_enumerate_in_a_bar"]
)
def test_a_break_ends_the_loop_at_once(perform, name):
    run = perform(f"leaving.py:{name}", {}, workers=2, sync=LOCAL_SGD)
    assert (run.ended.outcome, run.output, run.warnings) == (Outcome.COMPLETED, "after the loop\n", [])
    assert [run.reports[0].metrics] == tuner.run_local(leaving.directly, {}, sync=LOCAL_SGD).reports


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [
        "from_a_helper",
        "all_in_a_helper",
        "twice_in_a_helper",
        "from_a_generator",
        "at_the_end_of_zip",
        "after_several_breaks",
    ],
)
def test_the_code_after_the_loop_sees_the_mean_of_the_replicas(name):
    expected = tuner.run_local(leaving.directly, {}, sync=LOCAL_SGD).reports
    assert tuner.run_local(getattr(leaving, name), {}, sync=LOCAL_SGD).reports == expected
    assert sys.gettrace() is None


@pytest.mark.parametrize("name", ["from_an_object", "after_next"])
def test_a_loop_whose_end_cannot_be_seen_goes_on_and_gives_a_warning(name):
    with pytest.warns(UserWarning, match="left its step loop early"):
        assert tuner.run_local(getattr(leaving, name), {}).report_steps == [6]


def test_a_loop_that_is_not_held_is_not_traced():
    def train(trial):
        _, update, steps = leaving.set_up(trial)
        for _, step in enumerate(steps):
            update(step)
            trial.report(is_traced=sys.gettrace() is not None)

    assert tuner.run_local(train, {}).reports == [{"is_traced": False}] * 9


def test_a_debuggers_trace_function_stays():
    sys.settrace(debugger := lambda *event: None)
    try:
        with pytest.warns(UserWarning, match="left its step loop early"):
            tuner.run_local(leaving.from_enumerate, {})
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)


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
