"""Replays, the conditions on record, and saved files."""

import json
from urllib.parse import quote

import pytest
import torch

from support import events, outcome
from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.errors import ConflictError, NotFoundError


def test_completed_and_pruned_trials_replay_to_the_same_digest(service):
    sweep = service.submit(
        "mixed.py:train",
        parameters={"lr": {"values": [0.01, 1000.0]}},
        metric={"name": "total"},
        early_terminate={"type": "hyperband", "min_iter": 2, "eta": 2},
        workers={"min": 2},
    )
    completed, pruned = sweep.wait(120).trials()
    assert (completed.state, pruned.state) == ("completed", "pruned")
    assert {
        "torch": torch.__version__,
        "device": "cpu",
        "threads": 1,
        "numerics": 1,
    }.items() <= completed.conditions.items()

    rerun = pruned.replay().wait(120)
    assert (rerun.matched, rerun.state, rerun.number, rerun.seed) == (True, "pruned", 1, pruned.seed)
    assert outcome(rerun) == outcome(pruned)
    assert pruned.matched
    assert events(pruned, "replayed")[0]["rerun"] == rerun.id

    done = service.command("replay", sweep.id, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["matched"], result["rerun_digest"]) == (0, True, completed.digest)
    assert (sweep.refresh().state, len(sweep.trials())) == ("completed", 2)


def test_a_replay_that_differs_says_where_and_what_has_changed(service):
    (trial,) = service.submit("plain.py:unrepeatable").wait(120).trials()
    database = Database(service.home / "tuner.db")
    with database.writing() as session:
        queries.trial(session, trial.id).conditions = trial.conditions | {"torch": "1.0"}
    database.close()

    done = service.command("replay", trial.id)

    assert done.returncode == 1
    assert done.stdout.startswith("Did not match: at step 0, the metric 'pid' is")
    assert f"torch changed from 1.0 to {torch.__version__}" in done.stdout
    assert trial.refresh().matched is False


def test_a_failed_trial_cannot_be_replayed(service):
    (trial,) = service.submit("faults.py:by_name", {"kind": "raises"}).wait(120).trials()
    with pytest.raises(ConflictError, match="only a completed or pruned"):
        trial.replay()


def test_saved_files_can_be_downloaded(service, tmp_path):
    (trial,) = service.submit("habits.py:saves_files", workers={"min": 2}).wait(120).trials()
    odd = 'caf\u00e9 "1".json'
    assert trial.files.keys() == {"latest.txt", odd}
    assert json.loads(trial.download(tmp_path, odd).read_text()) == {"weights": [1, 1]}
    headers = service.http.get(f"/api/v1/trials/{trial.id}/files/{quote(odd)}").headers
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''caf%C3%A9%20%221%22.json"
    assert service.command("download", trial.id, "--file", "latest.txt", cwd=tmp_path).returncode == 0
    assert (tmp_path / "latest.txt").read_text() == "from the loop"
    with pytest.raises(NotFoundError, match=r"It saved: latest\.txt"):
        trial.download(tmp_path, "final.pt")
