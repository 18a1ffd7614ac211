import math

import pytest

from tuner.engine.messages import History, Judged
from tuner.engine.rungs import Rungs
from tuner.spec import loading


def rungs(goal="maximize", judged=(), **keys):
    early_terminate = {"type": "hyperband"} | (keys or {"min_iter": 1, "eta": 2})
    spec = {"entrypoint": "a:b", "method": "grid", "metric": {"name": "m", "goal": goal}}
    return Rungs(
        History("s", loading.load_dict(spec | {"early_terminate": early_terminate}).spec, 0, list(judged))
    )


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
def test_every_rung_is_judged_apart_from_the_others(keys):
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


def test_stored_verdicts_rebuild_the_rungs():
    assert not rungs().prunes("new", 1, 1)
    assert rungs(judged=[Judged("old", 1, 5)]).prunes("new", 1, 1)
