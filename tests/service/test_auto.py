"""`early_terminate: {type: auto}` on the running service, and what a sweep without it says."""

import scored
from support import events, local_outcome, outcome

SCORE = {"name": "score", "goal": "maximize"}
SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
x = parser.parse_args().x
for epoch in range(1, 11):
    print(f"score={x + (min(epoch, 2) if x == 30 else epoch)}", flush=True)
"""


def submit(service, folder, values, **keys):
    (folder / "train.py").write_text(SCRIPT)
    spec = {
        "program": "train.py",
        "method": "grid",
        "parameters": {"x": {"values": values}},
        "max_concurrent": 1,
    }
    return service.client.submit(spec | {"metric": SCORE} | keys, folder).wait(200)


def reasons(trial, kind):
    return [event["reason"] for event in events(trial, kind)]


def test_scripts_are_suspended_and_pruned_and_each_says_why(service, tmp_path):
    keys = {"metric": SCORE | {"summary": "best"}, "early_terminate": {"type": "auto"}}
    sweep = submit(service, tmp_path, [0, 1, 2, 3, 20, 25, 30, 4, "nan"], **keys)
    *poor, best, stalled, _, diverged = sweep.trials()
    assert (sweep.best().id, best.state, best.value, sweep.savings()) == (best.id, "completed", 35, None)
    assert [(trial.state, len(trial.reports())) for trial in poor[:4]] == [("pruned", 1)] * 4
    assert reasons(poor[0], "pruned") == ["score 1 by report 1 is not in the best 1/6 of the trials so far"]
    assert "its best score, 32, did not improve from report 2 to 7" in reasons(stalled, "suspended")[0]
    assert reasons(diverged, "pruned") == ["score was NaN at report 1"]


def test_a_loop_that_was_suspended_computes_what_it_does_alone_and_replays(service):
    curves = [[first + epoch for epoch in range(5)] for first in (90, 80, 1, 2, 3, 4)]
    parameters = {"epochs": {"value": 5}, "curve": {"values": curves}}
    keys = {"metric": SCORE, "early_terminate": {"type": "auto"}, "max_concurrent": 1}
    trials = service.submit("scored.py:train", parameters=parameters, **keys).wait(200).trials()
    assert [trial.state for trial in trials] == ["completed"] + ["pruned"] * 5
    assert reasons(trials[0], "suspended")
    assert outcome(trials[0]) == local_outcome(scored.train, trials[0])
    assert [trial.replay().wait(120).matched for trial in trials[:2]] == [True, True]


def test_a_sweep_without_a_rule_stops_nothing_and_ends_with_what_auto_would_have_saved(service, tmp_path):
    sweep = submit(service, tmp_path, [90, 80, 1, 2, 3, 4])
    assert [len(trial.reports()) for trial in sweep.trials()] == [10] * 6
    printed = service.command("status", sweep.id).stdout
    assert "5 of these 6 trials would have stopped early. That saves 72% of their reports" in printed
    assert "It would have kept the best result." in printed
