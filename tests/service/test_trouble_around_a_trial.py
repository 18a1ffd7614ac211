"""A joiner, the storage or a stopped worker never fails a healthy trial. A restart never mixes runs."""

import json
import os
import signal

import psutil
import pytest

import mixed
from support import Gate, events, first_trial, local_outcome, outcome, wait_for


@pytest.mark.parametrize(("how", "cause"), [("raises", "FileExistsError"), ("is killed", "lack of memory")])
def test_a_joiner_that_fails_is_dropped_and_the_size_is_capped(service, tmp_path, how, cause):
    sweep = service.submit("disturbed.py:joiners_fail", {"gate": str(tmp_path), "how": how})
    trial, gate = first_trial(sweep), Gate(tmp_path)
    gate.await_arrival()
    trial.resize(3)
    (failed,) = wait_for(lambda: events(trial, "join_failed"))
    assert cause in failed["reason"]
    assert failed["reason"].endswith("The trial will not grow past 1")
    wait_for(lambda: service.client.cluster()["free_slots"] == service.slots - 1)
    gate.step(3)
    gate.open()

    assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)
    assert [event["type"] for event in trial.events()] == ["started", "join_failed", "completed"]


def test_a_stopped_process_is_noticed_and_a_long_step_is_not_taken_for_one(service, tmp_path):
    busy = service.submit("disturbed.py:holds_the_interpreter", {"seconds": 18})
    sweep = service.submit("mixed.py:train", {"gate": str(tmp_path)}, workers={"min": 2, "max": 2})
    trial, gate = first_trial(sweep), Gate(tmp_path)
    gate.step(3)
    follower = psutil.Process(gate.notes("set-up")[1][0])
    follower.suspend()
    gate.open()

    assert outcome(sweep.wait(120).trials()[0]) == local_outcome(mixed.train, trial)
    (interrupted,), (restarted,) = events(trial, "interrupted"), events(trial, "restarted")
    assert "was stopped by a signal" in interrupted["reason"]
    assert ("from the beginning" in interrupted["reason"], restarted["step"]) == (True, 0)
    assert not follower.is_running()
    assert [event["type"] for event in busy.wait(120).trials()[0].events()] == ["started", "completed"]


def test_trials_wait_while_the_storages_mount_is_away_and_then_go_on(service, tmp_path):
    storage, away = service.home / "storage", service.home / "away"
    seeds = {"parameters": {"copy": {"values": [0, 1, 2, 3]}}, "workers": {"max": 1}, "max_concurrent": 2}
    sweep = service.submit("disturbed.py:saves_at_every_step", {"gate": str(tmp_path)}, **seeds)
    gates = [Gate(tmp_path, number) for number in range(4)]
    for gate in gates[:2]:
        gate.step(2)
    storage.rename(away)
    try:
        storage.mkdir()
        for gate in gates:
            gate.open()
        wait_for(lambda: len(events(sweep, "waiting")) == 2)
        assert "its file `in-use` is missing" in wait_for(lambda: sweep.refresh().reason)
        # The next trial waits too, before its process starts.
        sweep.trials()[1].cancel()
        wait_for(lambda: len(events(sweep, "waiting")) == 3)
        assert list(storage.iterdir()) == []
    finally:
        away.replace(storage)

    trials = sweep.wait(120).trials()
    assert [trial.state for trial in trials] == ["completed", "cancelled", "completed", "completed"]
    assert outcome(trials[0]) == local_outcome(mixed.train, trials[0])
    assert (sweep.reason, events(sweep, "interrupted", "failed")) == (None, [])


SCRIPT = """if True:
    import os, pathlib, sys, time
    first = not pathlib.Path("../pid").exists()
    pathlib.Path("../pid").write_text(str(os.getpid()))
    for _ in range(5 if first else 4):
        print("score=0.9" if first else "score=0.1")
    time.sleep(600 if first else 0)
"""


def test_a_script_that_starts_again_has_only_the_second_runs_reports_and_verdicts(service, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(SCRIPT)
    pruner = {
        "metric": {"name": "score", "goal": "maximize"},
        "early_terminate": {"type": "hyperband", "min_iter": 1},
    }
    sweep = service.client.submit({"program": "train.py", "method": "grid"} | pruner, project)
    trial = first_trial(sweep)
    wait_for(lambda: len(trial.reports()) == 5)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    # Against its own first run, the second would have been pruned.
    assert trial.wait(120).state == "completed"
    assert [report.metrics for report in trial.reports()] == [{"score": 0.1}] * 4
    assert trial.metrics == sweep.wait(120).best().metrics == {"score": 0.1}
    assert service.query("SELECT rung, value FROM verdicts WHERE trial_id = ?", trial.id) == [
        (1, 0.1),
        (3, 0.1),
    ]


def test_an_exception_in_a_worker_is_in_the_trials_error(service, tmp_path):
    (tmp_path / "train.py").write_text(f"def train(trial): pass  # {tmp_path}")
    blocker = service.submit(
        "faults.py:by_name", {"kind": "hangs"}, workers={"min": service.slots}, priority=1000
    )
    wait_for(lambda: service.client.cluster()["free_slots"] == 0)
    sweep = service.client.submit({"entrypoint": "train.py:train", "method": "grid"}, tmp_path)
    (service.home / f"storage/code/{sweep.spec['code']}.zip").write_text("damaged")
    blocker.cancel()
    (trial,) = sweep.wait(120).trials()
    assert ("a worker raised an exception" in trial.error, "staging.py" in trial.error) == (True, True)


def test_a_sweep_leaves_no_warning_in_the_log_and_no_files_of_tunes(service, tmp_path):
    log = service.home / "service.log"
    before = log.stat().st_size
    sweep = service.submit(
        "disturbed.py:holds_the_interpreter", {"seconds": 2}, method="random", run_cap=4
    ).wait(120)
    wait_for(lambda: not service.processes("ray::Driver.run"))
    wait_for(lambda: f'"trial": "{sweep.trials()[-1].id}"' in log.read_text())
    lines = log.read_bytes()[before:].decode().splitlines()[1:]
    assert [
        line for line in lines if not line.startswith("{") or json.loads(line)["levelname"] != "INFO"
    ] == []
    artifacts = service.scratch / "ray/session_latest/artifacts"
    newest = max(artifacts.iterdir(), default=None)
    assert [path for path in artifacts.glob("*/*") if path.parent == newest] == []
