"""Projects as people have them, where it takes a whole service to see the behaviour."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import tuner
from support import TUNER, environment, wait_for, wait_state


def test_wandb_log_stops_a_trial_early_and_it_keeps_its_files(service, tmp_path):
    (tmp_path / "train.py").write_text(
        "import wandb\n"
        "run = wandb.init(config={'x': 9})\n"
        "open('best.pt', 'w')\n"
        "for epoch in range(4):\n"
        "    wandb.log({'loss': run.config.x})\n"
        "    print(f'loss={run.config.x}')\n"
    )
    spec = {"command": ["python", "${program}"], "program": "train.py", "method": "grid", "max_concurrent": 1}
    spec |= {"metric": {"name": "loss"}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 2}}
    sweep = service.client.submit(spec | {"parameters": {"x": {"values": [1, 2]}}}, tmp_path).wait(120)
    found = [(trial.state, [each.metrics["loss"] for each in trial.reports()]) for trial in sweep.trials()]
    assert found == [("completed", [1] * 4), ("pruned", [2] * 2)]
    assert (sweep.warnings, [trial.files for trial in sweep.trials()]) == ([], [{"best.pt": 0}] * 2)

    sweep.delete()
    assert not list(service.home.glob(f"storage/sweeps/{sweep.id}*"))


def test_a_secret_is_nowhere_to_be_read_serves_a_replay_and_goes_with_its_sweep(service, monkeypatch):
    def train(trial):
        import os

        print("the key is", os.environ["KEY"])
        return len(os.environ["KEY"])

    monkeypatch.setenv("KEY", value := "".join(reversed("4711-hush")))
    spec = {"entrypoint": train, "method": "grid", "metric": {"name": "length"}, "secrets": ["KEY"]}
    sweep = service.client.submit(spec, idempotency_key="secret").wait(120)
    assert service.client.submit(spec, idempotency_key="secret").id == sweep.id
    (trial,) = sweep.trials()
    assert (sweep.spec["secrets"], trial.metrics, trial.logs()) == (
        ["KEY"],
        {"length": 9},
        "the key is ***\n",
    )
    rerun = trial.replay().wait(120)
    assert rerun.matched
    has_it = {}
    for folder, _, names in os.walk(service.home):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):  # the service removes an ended sweep's working files meanwhile
                has_it[path] = path.is_file() and value.encode() in path.read_bytes()
    assert service.home / "service.log" in has_it
    assert [path for path, found in has_it.items() if found] == []

    for secrets in (["KEY"], {"KEY": value}):
        too_large = {"entrypoint": "a:b", "method": "grid", "workers": {"cpus": 99}, "secrets": secrets}
        answer = service.http.post("/api/v1/sweeps", json=too_large)
        assert (answer.status_code, value in answer.text) == (422, False)
    assert len(list(service.home.glob("storage/keys/*"))) == 2
    for each in (sweep, service.client.sweep(rerun.data["sweep_id"]).wait(60)):
        each.delete()
    assert list(service.home.glob("storage/keys/*")) == []


def test_a_function_from_another_python_is_refused_before_it_is_uploaded(service, monkeypatch):
    monkeypatch.setattr("tuner.client.pickling.python_version", lambda: "3.99")
    before = set(service.home.glob("storage/code/*"))
    with pytest.raises(tuner.SpecError, match=r"pickled under Python 3\.99"):
        service.client.submit({"entrypoint": lambda trial: 1, "method": "grid"})
    assert set(service.home.glob("storage/code/*")) == before


def test_run_resumes_its_files_sweep_and_a_name_means_the_newest_only_for_reading(service, tmp_path):
    (tmp_path / "train.py").write_text(
        f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)\nprint('n=1')"
    )
    spec = {
        "program": "train.py",
        "method": "grid",
        "max_concurrent": 1,
        "parameters": {"x": {"values": [*range(10)]}},  # so that some are left when the engine sees the pause
    }
    (file := tmp_path / "twice.json").write_text(json.dumps(spec))
    command = ["run", file, "--run-cap", "50"]  # more than the grid has
    with subprocess.Popen([TUNER, *command], env=environment(service.home), stderr=subprocess.PIPE) as run:
        assert any(b" started" in line for line in run.stderr)
        run.send_signal(signal.SIGINT)
    (tmp_path / "go").touch()
    older = wait_state(wait_for(lambda: service.client.sweeps(search="twice"))[0], "paused")
    done = service.command(*command, "--resume", "--json")
    assert (json.loads(done.stdout)["id"], older.refresh().ended_trials) == (older.id, 10)
    assert ("the folder has changed" in done.stderr, "no effect" in done.stderr) == (True, False)

    newer = service.client.submit(file, run_cap=1).wait(60)
    assert json.loads(service.command("status", "twice", "--json").stdout)["id"] == newer.id
    with pytest.raises(tuner.NotFoundError):
        service.client.find("twice/1", newest=True)
    assert "matches more than one" in service.command("delete", "twice").stderr
