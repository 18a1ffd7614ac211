"""Best reports, several objectives, repeats, promotion, retries and forks, on the running service."""

import json
import shutil

import pytest
import torch

import scored
from support import TRIALS, events, local_outcome, outcome
from tuner.errors import ConflictError
from tuner.training.state.hashes import digest

SCORE = {"name": "score", "goal": "maximize"}
HALVING = {"type": "hyperband", "min_iter": 1, "eta": 2}


def weights(trial):
    return {name: tensor.tolist() for name, tensor in trial.checkpoint()["state"]["model"].items()}


def test_a_trial_counts_by_its_best_report_and_keeps_that_state_through_a_suspension(service):
    curves = [[5, 1, 9, 9], [6, 7, 3, 2], [8, 0, 9, 9], *([first, 9, 9, 9] for first in range(4))]
    keys = {"metric": SCORE | {"summary": "best"}, "early_terminate": HALVING | {"promote": True}}
    parameters = {"curve": {"values": curves}}
    sweep = service.submit("scored.py:train", {"epochs": 4}, parameters=parameters, max_concurrent=1, **keys)
    trials = sweep.wait(120).trials()
    assert [(t.state, t.step, t.value, t.best_step) for t in trials] == [
        ("pruned", 4, 5, 2),
        ("completed", 8, 7, 4),
        ("pruned", 4, 8, 2),
        *(("pruned", 2, first, 2) for first in range(4)),
    ]
    assert sweep.best().number == 2
    resumed = trials[0]
    assert [event["type"] for event in resumed.events()] == [
        "started",
        "suspended",
        "resumed",
        "suspended",
        "pruned",
    ]
    longer = resumed.fork(curve=[0] * 4).wait(120).best()
    assert (longer.step, longer.value, longer.best_step, weights(longer)) == (8, 5, 2, weights(resumed))
    for trial, epochs in ((resumed, 1), (trials[1], 2)):
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
        trial.params["epochs"] = epochs
        assert digest({"model": trial.load(model)}) == local_outcome(scored.train, trial)[0]


@pytest.mark.parametrize("sync", [{"type": "all_reduce"}, {"type": "local_sgd", "period": 3}])
def test_a_promoted_trial_goes_on_exactly_and_those_left_are_pruned_with_their_files(service, sync):
    parameters = {"curve": {"values": [[score] * 3 for score in (5, 9, 1, 2)]}}
    keys = {"metric": SCORE, "early_terminate": HALVING | {"promote": True}, "workdir": "trial", "sync": sync}
    sweep = service.submit(
        "scored.py:train", {"epochs": 3, "writes": True}, parameters=parameters, max_concurrent=1, **keys
    )
    trials = sweep.wait(120).trials()
    assert [(t.state, t.step) for t in trials] == [
        ("pruned", 4),
        ("completed", 6),
        ("pruned", 2),
        ("pruned", 2),
    ]
    assert "score 5 at report 1 is outside the best 1/2" in events(trials[0], "suspended")[0]["reason"]
    for trial in trials:
        found = outcome(trial)
        trial.params |= {"epochs": trial.step // 2, "writes": False}
        assert found == local_outcome(scored.train, trial, sync=sync)
        assert service.http.get(f"/api/v1/trials/{trial.id}/files/epoch.txt").text == str(trial.step // 2 - 1)
    assert trials[0].replay().wait(120).matched


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"shard_optimizer": True, "workers": {"min": 2}},
        {"sync": {"type": "ok_topk", "density": 0.5}, "workers": {"min": 2}},
    ],
)
def test_a_fork_with_more_epochs_equals_one_longer_run(service, keys):
    (original,) = (
        service.submit("scored.py:train", {"epochs": 2, "lr": 0.01, "spoils": True}, metric=SCORE, **keys)
        .wait(120)
        .trials()
    )
    (longer,) = original.fork(epochs=4).wait(120).trials()
    options = {key: keys[key] for key in keys.keys() - {"workers"}}
    assert outcome(longer) == local_outcome(scored.train, longer, **options)
    if keys:
        return
    assert longer.replay().wait(120).matched
    done = service.command("fork", longer.id, "--set", "epochs=5", "lr=1e-3", "--wait", "--json")
    assert json.loads(done.stdout)["best"]["metrics"]["rate"] == 0.001
    assert "nothing left to train: the trial had done 2 epochs" in original.fork().wait(120).error


def test_objectives_constraints_repeats_and_a_rerun(service):
    keys = {
        "metrics": [SCORE, {"name": "latency"}],
        "constraints": [{"name": "size", "max": 3}],
        "repeats": 2,
    }
    sweep = service.submit("scored.py:trade_off", parameters={"size": {"values": [1, -2, 2, 4]}}, **keys)
    trials = sweep.wait(120).trials()
    assert [(t.params["size"], t.repeat, t.feasible) for t in trials[-3:]] == [
        (2, 1, True),
        (4, 0, False),
        (4, 1, False),
    ]
    assert [trial.seed for trial in trials] == [trials[0].seed, trials[1].seed] * 4
    assert ([trial.number for trial in sweep.pareto()], sweep.best().number) == ([4, 5, 0, 1], 5)
    shown = service.command("status", sweep.id).stdout
    assert all(text in shown for text in ("Pareto front", "Best configurations", "(not feasible)"))

    rerun = json.loads(
        service.command("rerun", sweep.id, "--top", 2, "--repeats", 2, "--wait", "--json").stdout
    )
    assert [trial["params"]["size"] for trial in rerun["trials"]] == [2, 2, 1, 1]
    assert not {trial["seed"] for trial in rerun["trials"]} & {trial.seed for trial in trials}


def test_failed_trials_are_retried_with_mended_code_and_extend_notices_a_changed_folder(service, tmp_path):
    for name in ("scored.py", "paced.py"):
        shutil.copy(TRIALS / name, tmp_path)
    spec = {"entrypoint": "scored.py:broken", "method": "grid", "metric": SCORE, "run_cap": 2}
    sweep = service.client.submit(spec | {"parameters": {"x": {"values": [1, 2, 3]}}}, tmp_path).wait(120)
    assert sweep.trials()[1].retry().wait(120).state == "failed"
    assert "Leaderboard" in service.http.get(f"/sweeps/{sweep.wait(120).id}").text

    (tmp_path / "mended").touch()
    assert "have changed since the upload" in service.command("extend", sweep.id, 1).stderr
    sweep.wait(120)
    done = service.command("retry", sweep.id, "--code", tmp_path, "--wait")
    trials = sweep.refresh().trials()
    assert (done.returncode, [(trial.state, trial.value) for trial in trials]) == (
        0,
        [("completed", x) for x in (1, 2, 3)],
    )
    assert [trial.data["code"] == sweep.spec["code"] for trial in trials] == [True, False, True]
    assert 'class="state failed"' not in service.http.get(f"/sweeps/{sweep.id}").text
    with pytest.raises(ConflictError, match="no failed trial"):
        sweep.retry()
    sweep.delete()
    assert not list((service.home / "storage/sweeps").glob(f"{sweep.id}*"))
