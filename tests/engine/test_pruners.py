import math

import pytest

from tuner.engine.messages import RungValue
from tuner.engine.tune.pruners import Pruner
from tuner.spec import loading


def rungs(goal="maximize", values=(), **keys):
    early_terminate = {"type": "hyperband"} | (keys or {"min_iter": 1, "eta": 2})
    spec = {"entrypoint": "a:b", "method": "grid", "metric": {"name": "m", "goal": goal}}
    return Pruner.of(loading.load_dict(spec | {"early_terminate": early_terminate}).spec, values)


@pytest.mark.parametrize(
    ("goal", "pruned"), [("maximize", [False, True, False]), ("minimize", [False, False, True])]
)
def test_a_trial_below_the_cut_is_pruned(goal, pruned):
    asha = rungs(goal)
    assert [asha.prunes(str(value), 1, value) for value in (5, 1, 9)] == pruned


@pytest.mark.parametrize(
    "keys",
    [
        {"min_iter": 1, "eta": 3},
        {"min_iter": 2, "eta": 1.1},
        {"max_iter": 100, "s": 3},
        {"max_iter": 9, "s": 1},
    ],
)
def test_every_rung_is_values_apart_from_the_others(keys):
    asha = rungs(**keys)
    for level, rung in enumerate(asha._milestones):
        assert not asha.prunes("leader", rung, -level)
        assert asha.prunes("laggard", rung, -level - 0.5)


def test_nan_is_pruned_and_infinities_do_not_blunt_the_rung():
    asha = rungs()
    assert asha.prunes("nan", 1, math.nan)
    assert [asha.prunes(str(i), 1, value) for i, value in enumerate([-math.inf, math.inf, math.inf, 3])] == [
        False,
        False,
        False,
        True,
    ]


def test_loading_forgets_what_an_earlier_run_of_a_trial_reported():
    asha = rungs(values=[RungValue("rerun", 1, 9), RungValue("other", 1, 5)])
    asha.load([RungValue("other", 1, 5)])
    assert asha.prunes("rerun", 1, 1)


def test_stored_verdicts_rebuild_the_rungs():
    assert not rungs().prunes("new", 1, 1)
    assert rungs(values=[RungValue("old", 1, 5)]).prunes("new", 1, 1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rebuilt", [False, True])
def test_the_median_rule_compares_a_trials_best_with_the_others_running_means(sign, rebuilt):
    goal = "maximize" if sign > 0 else "minimize"
    curves = {"a": [1, 3], "b": [2, 6], "c": [3, 9]}
    values = [RungValue(name, n + 1, sign * value) for name in curves for n, value in enumerate(curves[name])]
    median = rungs(goal, values if rebuilt else (), type="median")
    if not rebuilt:
        assert not any(median.prunes(each.trial_id, each.rung, each.value) for each in values)  # too few yet
    assert [median.prunes("stalls", n, sign * 2.5) for n in (1, 2)] == [False, True]
    assert [median.prunes("peaks early", n, sign * value) for n, value in ((1, 5), (2, 0))] == [False, False]
    assert median.prunes("diverges", 1, math.nan)
