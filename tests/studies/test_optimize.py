"""`tuner.optimize` on a real service."""

import json
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import pytest
from optuna.samplers import BruteForceSampler, GridSampler, RandomSampler
from optuna.trial import TrialState

import tuner
from support import Service, alive, environment, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*type.*tuple", "ignore:BruteForceSampler is experimental")


def square():
    """It is made here, so that it is sent by value."""
    return lambda trial: (trial.suggest_float("x", -10, 10) - 2) ** 2


def test_a_study_in_sql_goes_on_from_its_trials_and_runs_the_enqueued_ones_first(remote):
    def objective(trial):
        x = trial.suggest_float("x", -10, 10)
        trial.set_user_attr(
            "seen", [trial.number, trial.user_attrs.get("memo"), trial.study.user_attrs["data"]]
        )
        trial.set_constraint("right", -x)
        Path(f"model-{trial.number}.txt").write_text(repr(x))
        return -((x - 2) ** 2)

    storage = f"sqlite:///{Path('study.db').absolute()}"
    study = optuna.create_study(
        storage=storage, direction="maximize", study_name="s", sampler=RandomSampler(0)
    )
    study.set_user_attr("data", "wine")
    study.optimize(objective, n_trials=15)
    study = optuna.load_study(storage=storage, study_name="s", sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({"x": -7}, {"memo": "a guess"})
    ended = []
    sweep = tuner.optimize(
        study, objective, 7, n_jobs=1, callbacks=[lambda _, trial: ended.append(trial.number)]
    )

    trials = optuna.load_study(storage=storage, study_name="s").trials[15:]
    assert (ended, {trial.state for trial in trials}) == (list(range(15, 22)), {TrialState.COMPLETE})
    assert [trial.user_attrs["seen"] for trial in trials[:2]] == [[15, "a guess", "wine"], [16, None, "wine"]]
    assert (trials[0].params, trials[0].constraints, sweep.trials()[0].feasible) == (
        {"x": -7},
        {"right": 7},
        False,
    )
    (stored,) = remote.query("SELECT warm_results FROM sweeps WHERE id = ?", sweep.id)[0]
    assert [each["params"] for each in json.loads(stored)] == [trial.params for trial in study.trials[:15]]
    proposals = remote.query("SELECT proposal FROM trials WHERE sweep_id = ? ORDER BY number", sweep.id)
    assert [list(json.loads(each)) for (each,) in proposals] == [
        ["fixed"],
        *[["shares"]] * 6,
    ]  # none at random
    assert Path("model-21.txt").read_text() == repr(trials[-1].params["x"])

    import optuna_dashboard

    request = {"PATH_INFO": f"/api/studies/{study._study_id}"}
    setup_testing_defaults(request)
    shown = json.loads(b"".join(optuna_dashboard.wsgi(storage)(request, lambda *_: None)))
    assert [trial["state"] for trial in shown["trials"]] == ["Complete"] * 22


def test_an_objective_reads_the_studys_other_trials(remote):
    def objective(trial):
        x = trial.suggest_int("x", 0, 9)
        ended = trial.study.get_trials(states=[TrialState.COMPLETE])
        best = trial.study.best_trial.number if trial.number else None
        trial.set_user_attr("seen", [best, [[each.number, each.params["x"], each.value] for each in ended]])
        return abs(x - 5)

    ours, theirs = (optuna.create_study() for _ in range(2))
    for study in (ours, theirs):
        for x in (1, 9, 4, 2):
            study.enqueue_trial({"x": x})
        study.optimize(objective, n_trials=1)
    theirs.optimize(objective, n_trials=3)
    tuner.optimize(ours, objective, 3, n_jobs=1)
    assert [trial.user_attrs for trial in ours.trials] == [trial.user_attrs for trial in theirs.trials]


def test_a_grid_sampler_keeps_its_points_and_their_order_and_nop_pruner_stops_nothing(remote, capsys):
    def objective(trial):
        value = trial.suggest_float("x", 0, 9) + len(trial.suggest_categorical("sizes", [(1,), (2, 3)]))
        trial.report(value, 0)
        assert not trial.should_prune()
        return value

    grid, pruner = {"x": [1, 2.5, 4], "sizes": [(1,), (2, 3)]}, optuna.pruners.NopPruner()
    ours, theirs = (optuna.create_study(sampler=GridSampler(grid), pruner=pruner) for _ in range(2))
    theirs.optimize(objective)
    ours.optimize(objective, n_trials=2)
    tuner.optimize(ours, objective, n_trials=100)
    assert [(t.params, t.value) for t in ours.trials] == [(t.params, t.value) for t in theirs.trials]
    assert (ours.sampler.is_exhausted(ours), "in place of" in capsys.readouterr().err) == (True, False)
    with pytest.raises(tuner.InputError, match="every point of its grid"):
        tuner.optimize(ours, objective)


def test_a_seeded_random_sampler_repeats_itself_in_a_new_study_only(remote):
    first, second = (optuna.create_study(sampler=RandomSampler(3)) for _ in range(2))
    assert tuner.optimize(first, square(), 2).spec["method"] == "random"
    tuner.optimize(first, square(), 2)
    tuner.optimize(second, square(), 2)
    drawn = [trial.params["x"] for trial in first.trials]
    assert (len({*drawn}), [trial.params["x"] for trial in second.trials]) == (4, drawn[:2])


def test_brute_force_runs_every_branch_once(remote):
    def objective(trial):
        depth = trial.suggest_int("depth", 1, 2)
        return sum(trial.suggest_int(f"width_{n}", n, 2) for n in range(depth))

    ours, theirs = (optuna.create_study(sampler=BruteForceSampler()) for _ in range(2))
    sweep = tuner.optimize(ours, objective)
    theirs.optimize(objective)
    assert sorted(str(t.params) for t in ours.trials) == sorted(str(t.params) for t in theirs.trials)
    assert sweep.data["planned_trials"] == len(ours.trials) == 9


@pytest.mark.parametrize("stopper", ["callback", "objective", "timeout"])
def test_a_stop_starts_no_more_trials_and_lets_the_running_ones_end(remote, stopper):
    def objective(trial):
        if stopper == "objective":
            trial.study.stop()
        return trial.suggest_float("x", 0, 1)

    options = {
        "callback": {"callbacks": [optuna.study.MaxTrialsCallback(1), lambda study, _: pickle.dumps(study)]},
        "timeout": {"timeout": 0},
    }
    sweep = tuner.optimize(study := optuna.create_study(), objective, **options.get(stopper, {}))
    assert (sweep.state, sweep.data["planned_trials"]) == ("completed", len(study.trials))
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE}


def test_a_failure_or_nan_fails_its_trial_and_only_an_exception_in_all_is_raised(remote):
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["nan", "error", "pruned", "fine"])
        if kind == "pruned":
            raise optuna.TrialPruned("too large")
        return math.nan if kind == "nan" else trial.suggest_float("x", 1, 0 if kind == "error" else 1)

    study = optuna.create_study()
    for kind in ("nan", "error", "pruned", "fine", "nan", "error"):
        study.enqueue_trial({"kind": kind})
    trials = tuner.optimize(study, objective, 4).trials()
    assert [trial.state.name for trial in study.trials] == [
        "FAIL",
        "FAIL",
        "PRUNED",
        "COMPLETE",
        "WAITING",
        "WAITING",
    ]
    assert ("nan is not acceptable" in trials[0].error, "too large" in trials[2].logs()) == (True, True)
    assert tuner.optimize(study, objective, 1).state == "failed"
    with pytest.raises(tuner.TrainingError, match="`low <= high` must hold"):
        tuner.optimize(study, objective, 1)
    assert [trial.state for trial in study.trials[4:]] == [TrialState.FAIL] * 2


def test_other_choices_than_the_study_has_get_optunas_error(remote):
    study = optuna.create_study()
    study.optimize(lambda trial: trial.suggest_categorical("a", [1, 2]), n_trials=1)
    with pytest.raises(ValueError, match="does not support dynamic value space"):
        tuner.optimize(study, lambda trial: trial.suggest_categorical("a", [3, 4]), 1)
    assert study.trials[1].state is TrialState.FAIL


def test_a_file_that_the_caller_changes_meanwhile_is_not_replaced(remote):
    def objective(trial):
        Path("notes.txt").write_text("the trial's")
        return trial.suggest_float("x", 0, 1)

    def write(*_):
        Path("notes.txt").write_text("the caller's")

    with pytest.warns(UserWarning, match="`notes.txt` was written by another process"):
        tuner.optimize(optuna.create_study(), objective, 2, callbacks=[write])
    Path("notes.txt").write_text("kept")
    tuner.optimize(optuna.create_study(), objective, 1, workdir="trial")
    assert Path("notes.txt").read_text() == "kept"


def test_an_interrupt_leaves_no_trial_running_in_the_study(remote):
    def objective(trial):
        while trial.number:
            time.sleep(0.1)
        return trial.suggest_float("x", 0, 1)

    study = optuna.create_study()
    with pytest.raises(KeyboardInterrupt):
        tuner.optimize(study, objective, 50, callbacks=[lambda *_: signal.raise_signal(signal.SIGINT)])
    first, *others = study.trials
    assert (first.state, {trial.state for trial in others}) == (TrialState.COMPLETE, {TrialState.FAIL})
    assert remote.client.sweeps(1)[0].state == "cancelled"
    study.optimize(square(), n_trials=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_trials": 0}, "n_trials must be a whole number"),
        ({"timeout": "1h"}, "timeout must be a number"),
        ({"study": "name"}, "it was given a str and a function"),
        ({"repeats": 2}, "a study has no repeats"),
        ({"metric": {"name": "accuracy", "goal": "maximize"}}, "must agree with the study"),
        ({"elastik": True}, "did you mean 'elastic'"),
        (
            {"objective": (lambda lock: lambda trial: lock)(threading.Lock())},
            "`lock`, which cannot be pickled",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message, tmp_path):
    study = optuna.create_study()
    with pytest.raises(tuner.InputError, match=message):
        tuner.optimize(**{"study": study, "objective": square(), "n_trials": 1} | arguments)
    assert (study.trials, list(tmp_path.iterdir())) == ([], [])


HELD = """
import json, os, pathlib, sys, time
import optuna, tuner

def objective(trial):
    count = trial.suggest_int("count", 1, 3)
    total = sum(trial.suggest_float(f"x{n}", 0, n + 1) for n in range(count))
    (NOTES / f"{trial.number}-{os.getpid()}").write_text(json.dumps(trial.params))
    while trial.number > 10 and not (NOTES.parent / "go").exists():
        time.sleep(0.05)
    return total + trial.suggest_float("late", 0, 1)

NOTES = pathlib.Path(sys.argv[1])
study = optuna.create_study(storage="sqlite:///study.db", study_name="s", load_if_exists=True)
tuner.optimize(study, objective, n_trials=int(sys.argv[2]))
"""


@pytest.mark.isolated
def test_every_trial_keeps_its_parameters_when_the_service_is_killed_and_ctrl_c_leaves_the_study_whole(
    tmp_path,
):
    home, work, notes = folders = [tmp_path / name for name in ("home", "work", "notes")]
    for folder in folders:
        folder.mkdir()
    (work / "tune.py").write_text(HELD)

    def start(trials, **settings):
        command = [sys.executable, "tune.py", str(notes), str(trials)]
        return subprocess.Popen(command, cwd=work, env=environment(home, **settings))

    def noted(number):
        return [json.loads(text) for path in notes.glob(f"{number}-*") if (text := path.read_text())]

    def stored():
        return optuna.load_study(storage=f"sqlite:///{work}/study.db", study_name="s").trials

    with Service(home, 2) as service:
        script = start(14, TUNER_URL=service.url, TUNER_TOKEN=service.token)
        wait_for(lambda: noted(11) and noted(12))
        processes = service.processes()
        os.kill(service.process.pid, signal.SIGKILL)
        wait_for(lambda: not alive(processes))
    (tmp_path / "go").touch()
    with Service(home, 2, "--port", service.url.rpartition(":")[2]):
        assert script.wait(120) == 0
    assert [(trial.state, len(noted(trial.number))) for trial in stored()] == [
        (TrialState.COMPLETE, 2 if number in (11, 12) else 1) for number in range(14)
    ]
    for trial in stored():
        assert [each | {"late": trial.params["late"]} for each in noted(trial.number)] == [
            trial.params
        ] * len(noted(trial.number))

    (tmp_path / "go").unlink()
    script = start(5)  # on a service of its own
    wait_for(lambda: noted(14))
    asked = "SELECT count(*) FROM trials WHERE state = 'running' AND number = 0 AND params = ?"
    wait_for(lambda: service.query(asked, json.dumps(noted(14)[0])) == [(1,)])
    script.send_signal(signal.SIGINT)
    assert script.wait(120) == -signal.SIGINT
    assert {trial.state for trial in stored()[14:]} == {TrialState.FAIL}
    assert stored()[14].params == noted(14)[0]
