"""`tuner run` and `tuner serve` from start to end. Each test here starts Ray anew, so they are few."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
import torch

import mixed
import tuner
from support import (
    ROOT,
    TRIALS,
    TUNER,
    Gate,
    Service,
    alive,
    ask,
    command,
    environment,
    events,
    local_outcome,
    outcome,
    wait_for,
    wait_state,
)

pytestmark = pytest.mark.isolated


def test_the_quickstart_reaches_its_accuracy_and_says_where_the_checkpoint_is(tmp_path, monkeypatch):
    done = command(tmp_path, "run", ROOT / "configs/quickstart.yaml", "--slots", 2)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Best: .*accuracy=(\S+)", done.stdout)[1]) >= 0.97
    assert re.search(r"Parameters: width=\d+ lr=", done.stdout)
    assert " pruned " in done.stdout
    assert "model" in torch.load(re.search("Checkpoint: (.*)", done.stdout)[1], weights_only=True)["state"]

    # The service is gone, and its results can still be read.
    assert re.search("quickstart .* completed: 9/9", command(tmp_path, "status", "quickstart").stdout)
    monkeypatch.setenv("TUNER_HOME", str(tmp_path))
    sweep = tuner.Client(retries=0).find("quickstart")
    assert "model" in sweep.wait().best().checkpoint()["state"]
    with pytest.raises(tuner.UnreachableError, match="tuner serve"):
        sweep.delete()


def listening(processes):
    sockets = ask(processes, lambda each: each.net_connections("inet"))
    return {
        (each.pid, s.laddr.ip) for each in sockets for s in sockets[each] if s.status in ("LISTEN", "NONE")
    }


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_sweep_outlives_ctrl_c_sigterm_and_sigkill_and_no_process_does(tmp_path):
    home, gate, project = tmp_path / "home", Gate(tmp_path / "gate"), tmp_path / "project"
    shutil.copytree(TRIALS, project)
    params = {"gate": str(tmp_path / "gate"), "size": 1600, "epochs": 1, "processes": 1}
    spec = {"entrypoint": "mixed.py:train", "method": "grid", "workers": {"min": 2}}
    (project / "s.json").write_text(
        json.dumps(spec | {"parameters": {k: {"value": v} for k, v in params.items()}})
    )

    # `tuner run`, with two workers in mid-training: all that listens is on loopback.
    run = subprocess.Popen(
        [TUNER, "run", project / "s.json", "--slots", "2"],
        env=environment(home, TUNER_TOKEN="hush-hush"),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        gate.step(2)
        processes = psutil.Process(run.pid).children(recursive=True)
        sockets = listening([psutil.Process(run.pid), *processes])
        workers = {pid for pid, _ in gate.notes("shard")}
        assert len(workers) == 2
        assert workers < {pid for pid, _ in sockets}
        assert [(pid, ip) for pid, ip in sockets if not is_loopback(ip)] == []
        assert not any("hush-hush" in psutil.Process(pid).environ().values() for pid in workers)
        with tuner.Client((home / "url").read_text().strip(), "hush-hush") as client:
            (sweep,) = client.sweeps()
    finally:
        os.killpg(run.pid, signal.SIGINT)  # as a terminal sends it
    gate.step_until(lambda: not any(map(psutil.pid_exists, workers)))
    assert f"tuner resume {sweep.id}" in run.communicate()[1]
    assert (run.returncode, alive(processes)) == (1, [])
    assert "hush-hush" not in (home / "service.log").read_text()

    # A service on that home finds the sweep paused. SIGTERM saves the trial where it stands.
    with Service(home, slots=2) as service:
        assert (home / "token").stat().st_mode & 0o777 == 0o600
        sweep = wait_state(service.client.sweep(sweep.id), "paused")
        sweep.trials()[0].resize(2)
        sweep.resume()
        gate.step(2)
        processes = service.processes()
        service.process.terminate()
        gate.step_until(lambda: not psutil.pid_exists(gate.notes("shard")[-1][0]))
        assert (service.process.wait(), alive(processes)) == (0, [])

    # The next one goes on unasked. SIGKILL costs the steps since the checkpoint, and nothing else.
    with Service(home, slots=2) as service:
        gate.step(2)
        assert (
            max(map([step for _, step in gate.notes("shard")].count, range(gate.at))) == 4
        )  # none twice so far
        processes = service.processes()
        service.process.kill()
        wait_for(lambda: not alive(processes), timeout=30)

    gate.open()
    with Service(home, slots=2) as service:
        (trial,) = service.client.sweep(sweep.id).wait(120).trials()
        assert outcome(trial) == local_outcome(mixed.train, trial)
        assert events(trial, "resumed")[-1]["reason"] == "pinned to 2 on request"
        stops = [
            (event["type"], event["reason"].partition(";")[0])
            for event in events(trial, "paused", "interrupted")
        ]
        assert stops == [
            ("paused", "with its sweep, on request"),
            ("paused", "the service is stopping"),
            ("interrupted", "the service stopped"),
        ]


def test_ctrl_c_while_ray_starts_leaves_no_process(tmp_path):
    run = subprocess.Popen([TUNER, "run", ROOT / "configs/quickstart.yaml"], env=environment(tmp_path))
    seen = set()

    def look():
        with suppress(psutil.NoSuchProcess):
            seen.update(psutil.Process(run.pid).children(recursive=True))
        return seen

    wait_for(lambda: "gcs_server" in ask(alive(look()), psutil.Process.name).values())
    run.send_signal(signal.SIGINT)
    wait_for(lambda: look() and run.poll() is not None)
    assert (run.returncode, alive(seen)) == (1, [])


def test_runs_share_a_service_that_lasts_until_all_are_done(tmp_path):
    home, runs = tmp_path / "home", []
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(
        "import os, pathlib, sys, time\n"
        "name = sys.argv[1]\n"
        f"(folder := pathlib.Path({str(tmp_path)!r})).joinpath(name + '.began').touch()\n"
        "while not (folder / (name + '.go')).exists(): time.sleep(0.05)\n"
        'print(f\'key={len(os.getenv("KEY", ""))}\')\n'
    )

    def start(name, *options, secrets=()):
        spec = {"command": ["python", "train.py", name], "method": "grid", "secrets": list(secrets)}
        (file := project / f"{name}.json").write_text(json.dumps(spec))
        arguments, settings = [TUNER, "run", file, "--slots", "2", *options], environment(home, KEY="hush")
        runs.append(subprocess.Popen(arguments, env=settings, stderr=subprocess.PIPE, text=True))
        wait_for((tmp_path / f"{name}.began").exists)
        return runs[-1]

    try:
        first = start("a", "--logs", secrets=["KEY"])
        processes = psutil.Process(first.pid).children(recursive=True)
        second = start("b", "--logs")
        (tmp_path / "a.go").touch()
        assert ("[0] key=4\n" in first.communicate()[1], first.returncode) == (True, 0)

        interrupted = start("c")  # the service has outlived the run that started it
        interrupted.send_signal(signal.SIGINT)
        assert f"tuner run {project / 'c.json'} --resume" in interrupted.communicate()[1]
        (tmp_path / "c.began").unlink()
        again = subprocess.Popen(interrupted.args, env=environment(home), stderr=subprocess.PIPE, text=True)
        runs.append(again)
        assert any("has an unfinished sweep" in line for line in again.stderr)
        (tmp_path / "c.go").touch()
        assert (again.communicate() and again.returncode) == 0
        assert "no unfinished sweep" in command(home, "run", project / "a.json", "--resume").stderr

        (tmp_path / "b.go").touch()
        errors = second.communicate()[1]
        assert ("Joining the service" in errors, "[0] key=0\n" in errors, second.returncode) == (
            True,
            True,
            0,
        )
        wait_for(lambda: not alive(processes), timeout=5)
    finally:
        for run in runs:
            run.kill()
