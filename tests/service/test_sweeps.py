"""Searching, early stopping and steering, on the running service."""

import math
import os

import psutil

import mixed
from support import Gate, alive, events, first_trial, local_outcome, outcome, wait_for, wait_state
from tuner.spec import loading, sampling

MAXIMIZE = {"name": "score", "goal": "maximize"}


def test_a_grid_runs_each_point_once_whatever_the_run_cap(service):
    parameters = {
        "a": {"values": [1, 2, 3]},
        "b.c": {"parameters": {"d": {"values": [None, [1], {"e": True}]}}},
    }
    sweep = service.submit("plain.py:surroundings", parameters=parameters, run_cap=50).wait(120)
    trials = sweep.trials()
    assert sweep.state == "completed"
    assert [trial.number for trial in trials] == list(range(9))
    assert [trial.params for trial in trials] == [
        {"a": a, "b.c": {"d": d}} for a in (1, 2, 3) for d in (None, [1], {"e": True})
    ]
    # Each had a fresh process with fresh globals, and all the same hash seed.
    assert len({trial.metrics["pid"] for trial in trials}) == 9
    assert {trial.metrics["calls"] for trial in trials} == {1}
    assert len({trial.metrics["hash"] for trial in trials}) == 1


def test_a_random_search_gives_trial_n_what_validate_says(service):
    parameters = {"lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1}}
    sweep = service.submit("plain.py:surroundings", parameters=parameters, method="random", run_cap=4, seed=7)
    spec = loading.load_dict(sweep.spec).spec
    assert [(trial.seed, trial.params) for trial in sweep.wait(120).trials()] == [
        (sampling.trial_seed(spec, n), params)
        for n, params in zip(range(4), sampling.samples(spec), strict=False)
    ]


def test_all_slots_fill_although_the_first_trials_are_over_in_no_time(service, tmp_path):
    params = {"alone": 6, "together": service.slots, "folder": str(tmp_path)}
    sweep = service.submit("plain.py:meet", params, method="random", run_cap=6 + service.slots)
    assert [trial.state for trial in sweep.wait(120).trials()] == ["completed"] * 9


def test_users_code_gets_its_home_and_no_token_and_its_output_is_kept(service):
    (trial,) = service.submit("plain.py:surroundings").wait(120).trials()
    first, second = trial.logs().splitlines()
    assert first.startswith(f"to stdout, caf\u00e9 {os.environ['HOME']} ")
    assert "TUNER_TOKEN" not in first
    assert "RAY_AUTH_TOKEN" not in first
    assert second == "to stderr"


def test_asha_prunes_exactly_at_rungs_and_prunes_nan(service):
    curves = [[5, 5, 5, 5, 5], [1, 1, 1, 1, 1], [9, 9, 9, 1, 1], [9, "nan", 9, 9, 9], [9, 9, 0, 9, 8]]
    sweep = service.submit(
        "plain.py:scores",
        parameters={"scores": {"values": curves}},
        metric=MAXIMIZE,
        early_terminate={"type": "hyperband", "min_iter": 2, "eta": 2},
        workers={"min": service.slots},  # one trial at a time, so that results arrive in a known order
    ).wait(120)
    trials = sweep.trials()
    scores = [[report for report in trial.reports() if "score" in report.metrics] for trial in trials]

    assert [(trial.state, len(reports)) for trial, reports in zip(trials, scores, strict=True)] == [
        ("completed", 5),
        ("pruned", 2),
        ("pruned", 4),
        ("pruned", 2),
        ("completed", 5),
    ]
    assert len(trials[1].reports()) == 3  # nothing after the rung
    assert math.isnan(trials[3].metrics["score"])
    assert events(trials[1], "pruned")[0]["reason"] == "score 1 at report 2 is outside the best 1/2 so far"
    assert events(trials[3], "pruned")[0]["reason"] == "score was NaN at report 2"
    assert sweep.best().number == 4


def test_no_implicit_cap_ends_a_trial_with_many_reports(service):
    sweep = service.submit(
        "plain.py:scores",
        {"scores": list(range(1200))},
        metric=MAXIMIZE,
        early_terminate={"type": "hyperband", "min_iter": 1},
    )
    (trial,) = sweep.wait(120).trials()
    assert trial.state == "completed"
    assert [report.metrics["score"] for report in trial.reports()[::2]] == list(range(1200))


def test_a_pruned_trial_stops_at_its_rung_with_the_weights_of_that_step(service):
    sweep = service.submit(
        "mixed.py:train",
        {"epochs": 3},
        parameters={"lr": {"values": [0.01, 1e30]}},
        metric={"name": "total", "goal": "minimize"},
        early_terminate={"type": "hyperband", "min_iter": 7},
        workers={"min": 2},
    )
    good, diverged = sweep.wait(120).trials()
    assert (good.state, good.step, diverged.state, diverged.step) == ("completed", 21, "pruned", 7)
    assert [r.step for r in diverged.reports() if "total" in r.metrics] == list(range(1, 8))
    assert diverged.reports()[-1].step == 7
    diverged.params["epochs"] = 1
    assert diverged.digest == local_outcome(mixed.train, diverged)[0]


def test_a_paused_sweep_frees_its_slots_and_resumes_with_its_rungs(service, tmp_path):
    sweep = service.submit(
        "mixed.py:train",
        {"gate": str(tmp_path), "size": 400, "epochs": 1},
        parameters={"lr": {"values": [0.01, 1000.0, 0.02]}},
        metric={"name": "total", "goal": "minimize"},
        early_terminate={"type": "hyperband", "min_iter": 45},
        workers={"min": service.slots},
    )
    gates = [Gate(tmp_path, number) for number in range(3)]
    gates[0].open()
    gates[1].await_arrival()
    sweep.pause()
    gates[1].step_until(lambda: sweep.refresh().state == "paused")
    assert [trial.state for trial in sweep.trials()] == ["completed", "paused"]
    assert service.client.cluster()["free_slots"] == service.slots
    wait_for(lambda: not service.processes("ray::Driver.run"))  # so it is rebuilt from SQL

    for gate in gates:
        gate.open()
    trials = sweep.resume().wait(120).trials()
    assert [trial.params["lr"] for trial in trials] == [0.01, 1000.0, 0.02]
    assert (trials[1].state, trials[1].step) == ("pruned", 45)  # against trial 0, from before the pause


def test_a_paused_trial_gives_its_place_to_the_next_and_resumes_before_new_ones(service, tmp_path):
    params = {"gate": str(tmp_path), "size": 400, "epochs": 1}
    sweep = service.submit(
        "mixed.py:train", params, method="random", run_cap=3, workers={"min": service.slots}
    )
    gates = [Gate(tmp_path, number) for number in range(3)]
    trial = first_trial(sweep)
    gates[0].await_arrival()
    trial.pause()
    gates[0].step_until(lambda: trial.refresh().state == "paused")
    gates[1].await_arrival()
    wait_state(trial.resume(), "queued")
    for gate in gates:
        gate.open()
    sweep.wait(120)

    numbers = {each.id: each.number for each in sweep.trials()}
    starts = [(numbers[event["trial_id"]], event["type"]) for event in events(sweep, "started", "resumed")]
    assert starts == [(0, "started"), (1, "started"), (0, "resumed"), (2, "started")]
    assert outcome(trial) == local_outcome(mixed.train, trial)


def test_cancelling_ends_every_process_of_a_trial_and_frees_its_slots(service):
    sweep = service.submit("faults.py:by_name", {"kind": "hangs"}, method="random", run_cap=10)
    wait_for(lambda: [bool(trial.metrics) for trial in sweep.trials()] == [True] * service.slots)
    first = sweep.trials()[0]
    processes = [psutil.Process(first.metrics[name]) for name in ("pid", "runaway")]

    wait_state(first.cancel(), "cancelled")
    assert alive(processes) == []
    wait_for(lambda: len(sweep.trials()) == service.slots + 1)

    assert sweep.cancel().wait(60).state == "cancelled"
    assert [trial.state for trial in sweep.trials()] == ["cancelled"] * (service.slots + 1)
    cluster = service.client.cluster()
    assert (cluster["slots"], cluster["free_slots"], cluster["holders"]) == (3, 3, [])


def test_a_sweep_that_waits_for_slots_can_be_paused_and_cancelled(service):
    blocker = service.submit(
        "faults.py:by_name", {"kind": "hangs"}, workers={"min": service.slots}, priority=1000
    )
    wait_state(blocker, "running")
    sweep = service.submit("plain.py:surroundings")
    wait_state(sweep.pause(), "paused")
    wait_state(sweep.resume(), "queued")
    assert sweep.cancel().wait(60).state == "cancelled"
    assert sweep.trials() == []


def test_only_the_best_checkpoints_are_kept_and_deleting_a_sweep_removes_them(service):
    keys = {"parameters": {"lr": {"values": [0.01, 1e3, 0.02, 1e4]}}, "metric": {"name": "total"}}
    sweep = service.submit("mixed.py:train", keep_checkpoints=2, **keys).wait(120)
    folders = [service.home / "storage/trials" / trial.id for trial in sweep.trials()]
    wait_for(
        lambda: [[path.name for path in folder.iterdir()] for folder in folders] == [["final.pt"], []] * 2
    )
    gone = service.http.get(f"/api/v1/trials/{folders[1].name}/checkpoint")
    assert (gone.status_code, "`keep_checkpoints`" in gone.json()["detail"]) == (404, True)

    folders.append(service.home / "storage/sweeps" / sweep.id)
    assert all(folder.exists() for folder in folders)
    assert service.command("delete", sweep.id).returncode == 0
    assert not any(folder.exists() for folder in folders)
    assert sweep.id not in [other.id for other in service.client.sweeps()]
