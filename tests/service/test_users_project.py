"""A user's own folder, outside the checkout, through the command, the SDK and bare REST."""

import json
import re

import pytest
import torch

import tuner
from support import command, first_trial, wait_state

SWEEP = """\
entrypoint: train.py:train
method: grid
metric: {name: score, goal: maximize}
parameters:
  lr: {values: [1e-3, 1e-1]}
"""

TRAIN = """\
from pathlib import Path
from lib.scoring import score

def train(trial):
    print("lr is", trial.params["lr"])
    trial.track(note="kept")
    trial.report(score=score(trial.params["lr"]) + int(Path("data/offset.txt").read_text()))
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    files = {
        "sweep.yaml": SWEEP,
        "train.py": TRAIN,
        "lib/scoring.py": "def score(lr):\n    return lr * 10\n",
        "data/offset.txt": "100",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_the_command_submits_it_and_shows_it(service, project):
    done = service.command("submit", "sweep.yaml", "--wait", "--json", cwd=project)
    assert done.returncode == 0, done.stderr
    sweep = json.loads(done.stdout)
    best = sweep["best"]
    assert (sweep["name"], sweep["state"]) == ("sweep", "completed")
    assert (best["params"], best["metrics"]) == ({"lr": 0.1}, {"score": 101})

    assert json.loads(service.command("list", "--json").stdout)[0]["id"] == sweep["id"]
    assert re.search(rf"{sweep['id']} +sweep +completed +2/2 +score=101", service.command("list").stdout)
    assert json.loads(service.command("status", sweep["id"], "--json").stdout) == sweep
    assert re.search(rf"1 +{best['id']} +completed .* 101 +lr=0.1", service.command("status").stdout)
    assert "trial 1 completed" in service.command("status", best["id"]).stdout
    assert service.command("logs", best["id"]).stdout == "lr is 0.1\n"
    assert service.command("download", sweep["id"], "best.pt", cwd=project).returncode == 0
    assert torch.load(project / "best.pt", weights_only=True)["state"] == {"note": "kept"}


def test_the_sdk_submits_it_with_the_settings_of_the_local_service(service, project, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(service.home))
    client = tuner.Client()
    sweep = client.submit(project / "sweep.yaml")
    sweep.wait(timeout=120)
    assert [trial.metrics["score"] for trial in client.sweep(sweep.id).trials()] == [100.01, 101]
    assert sweep.best().params == {"lr": 0.1}


@pytest.mark.parametrize("as_form", [False, True])
def test_rest_takes_one_python_file_and_yaml(service, as_form):
    source = b"def fit(trial):\n    trial.report(score=trial.params['lr'])\n"
    body = {"files": {"file": ("model.py", source)}} if as_form else {"content": source}
    code = service.http.post("/api/v1/code", **body).json()["code"]
    text = SWEEP.replace("train.py:train", "model.py:fit") + f"code: '{code}'"
    answer = service.http.post("/api/v1/sweeps", content=text, headers={"Content-Type": "application/yaml"})
    assert answer.status_code == 201
    assert service.client.sweep(answer.json()["id"]).wait(120).best().metrics == {"score": 0.1}


def test_the_command_steers_a_sweep(service):
    sweep = service.submit("faults.py:by_name", {"kind": "hangs"})
    trial = wait_state(first_trial(sweep), "running")

    def answer(*arguments):
        return json.loads(service.command(*arguments, "--json").stdout)

    assert answer("resize", trial.id, 2)["pinned_workers"] == 2
    assert answer("resize", trial.id, "auto")["pinned_workers"] is None
    assert answer("pause", trial.id)["request"] == "pause"
    assert answer("resume", trial.id)["request"] == "run"
    too_many = service.command("resize", trial.id, 4)
    assert (too_many.returncode, too_many.stdout) == (2, "")
    assert "need 4 slots, and the service has 3" in too_many.stderr
    assert answer("cancel", sweep.id)["request"] == "cancel"
    assert sweep.wait(60).state == "cancelled"
    assert service.command("resume", sweep.id).returncode == 1


def test_a_failed_sweep_exits_1_and_its_text_cannot_drive_the_terminal(service, project):
    (project / "train.py").write_text("def train(trial):\n    raise ValueError('[bold]x[/nope] \\x1b[2J')\n")
    done = service.command("submit", project / "sweep.yaml", "--wait")
    assert done.returncode == 1
    assert "ValueError: [bold]x[/nope] \\x1b[2J" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_a_wrong_token_is_one_line_with_the_fix(service, tmp_path):
    done = command(tmp_path, "list", TUNER_URL=service.url, TUNER_TOKEN="wrong")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "set TUNER_TOKEN" in done.stderr


def test_waiting_can_time_out(service):
    sweep = service.submit("faults.py:by_name", {"kind": "hangs"})
    with pytest.raises(TimeoutError, match=sweep.id):
        sweep.wait(timeout=0.05)


def test_a_second_service_on_one_home_is_refused(service):
    done = service.command("serve", "--port", 0)
    assert done.returncode == 1
    assert "already using" in done.stderr
    assert service.http.get("/healthz").status_code == 200
    assert (service.home / "url").read_text().strip() == service.url
