"""Trials that have no checkpoint, suspended in place on the running service."""

import re
import subprocess
import sys

import psutil
import pytest

from support import TRIALS, Service, alive, ask, events, first_trial, having, wait_for, wait_state

PLAIN = TRIALS / "unchanged"


def submit_jobs(service, go, **keys):
    return service.client.submit({"method": "grid", "command": ["./jobs.sh", str(go)]} | keys, PLAIN)


def pids(trial):
    """One for each time that its program has started."""
    return [int(pid) for pid in re.findall(r"^pid=(\d+)", trial.logs(), re.MULTILINE)]


def processes_of(trial):
    process = psutil.Process(wait_for(lambda: pids(trial))[-1])
    runner = next(each for each in process.parents() if each.name() == "tuner-runner")
    return alive(runner.children(recursive=True))


def paused(trial):
    """Returns its processes, which are all stopped."""
    wait_for(lambda: pids(trial))
    wait_state(trial.pause(), "paused")
    processes = processes_of(trial)
    wait_for(lambda: {*ask(alive(processes), psutil.Process.status).values()} == {psutil.STATUS_STOPPED})
    return processes


def kinds(trial):
    return [event["type"] for event in trial.events()]


def test_a_shell_script_xgboost_and_a_loader_suspended_ten_times_give_their_undisturbed_results(
    service, tmp_path
):
    go = str(tmp_path / "go")
    specs = [
        {"command": ["./jobs.sh", go]},
        {"entrypoint": "boosting.py:train", "parameters": {"go": {"value": go}}},
        {"program": "with_loader.py", "command": ["${interpreter}", "${program}", go]},
    ]
    trials = [first_trial(service.client.submit({"method": "grid"} | spec, PLAIN)) for spec in specs]
    wait_for(lambda: all(map(pids, trials)))
    wait_for(lambda: len(processes_of(trials[2])) >= 4)  # with its loader's workers
    for _ in range(10):
        for trial in trials:
            trial.pause()
        for trial in trials:
            paused(trial)
        assert service.client.cluster()["free_slots"] == service.slots
        for trial in trials:
            trial.resume()
        for trial in trials:
            wait_state(trial, "running")
    (tmp_path / "go").touch()

    programs = [("bash", "jobs.sh"), (sys.executable, "boosting.py"), (sys.executable, "with_loader.py")]
    for trial, (interpreter, name) in zip(trials, programs, strict=True):
        words = [interpreter, PLAIN / name, go]
        direct = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        assert trial.wait(120).metrics["result"] == float(direct.rpartition("result=")[2])
        assert (kinds(trial), len(pids(trial))) == (["started", *["paused", "resumed"] * 10, "completed"], 1)


def test_a_second_sweep_gets_its_share_from_scripts_which_then_go_on_where_they_were(service, tmp_path):
    first = submit_jobs(service, tmp_path / "go", method="random", run_cap=service.slots)
    wait_for(lambda: [len(pids(trial)) for trial in first.trials()] == [1] * service.slots)
    # Its larger worker replaces the others, but not those with a suspended trial.
    keys = {"method": "grid", "command": ["true"], "name": "b", "priority": 9, "workers": {"cpus": 2}}
    assert service.client.submit(keys, PLAIN).wait(120).state == "completed"
    assert [each["reason"] for each in events(first, "paused")] == ["the sweep 'b' is due a larger share"] * 2
    (tmp_path / "go").touch()
    trials = first.wait(120).trials()
    assert {(trial.state, len(pids(trial))) for trial in trials} == {("completed", 1)}
    wait_for(lambda: len(service.processes("ray::Worker")) <= service.slots)


CLIMBS = """if True:
    import os, sys, time
    print(f"pid={os.getpid()}")
    for epoch in range(4):
        print(f"score={float(sys.argv[1].partition('=')[2]) + epoch}")
        time.sleep(0.1)
"""


def test_scripts_wait_at_a_rung_until_they_are_promoted_or_pruned(service, tmp_path):
    (tmp_path / "train.py").write_text(CLIMBS)
    spec = {
        "program": "train.py",
        "method": "grid",
        "metric": {"name": "score", "goal": "maximize"},
        "parameters": {"start": {"values": [9, 1, 2, 3]}},
        "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 4, "promote": True},
        "max_concurrent": 1,
    }
    sweep = service.client.submit(spec, tmp_path).wait(120)
    best, *others = trials = sweep.trials()
    assert (kinds(best), len(best.reports())) == (["started", "suspended", "resumed", "completed"], 5)
    assert [(trial.state, trial.metrics["score"]) for trial in others] == [("pruned", n) for n in (2, 3, 4)]
    assert ([len(pids(trial)) for trial in trials], sweep.warnings) == ([1] * 4, [])
    assert not any(psutil.pid_exists(pids(trial)[0]) for trial in trials)


def test_a_suspended_trial_that_is_cancelled_saves_its_work_and_leaves_no_process(service, tmp_path):
    sweep = submit_jobs(service, tmp_path / "go")
    processes = paused(trial := first_trial(sweep))
    assert sweep.cancel().wait(60).state == trial.refresh().state == "cancelled"
    assert (alive(processes), sorted(trial.files)) == ([], ["early.txt", "late.txt"])


@pytest.mark.parametrize("victim", ["tuner-trial", "tuner-runner", "jobs.sh"])
def test_a_suspended_trial_that_loses_a_process_starts_again(service, tmp_path, victim):
    processes = paused(trial := first_trial(submit_jobs(service, tmp_path / "go")))
    killed = having([*processes, processes[0].parent()], lambda each: each.name() == victim)[0]
    killed.kill()
    wait_for(lambda: not alive([killed]))
    if victim != "jobs.sh":  # which is noticed only when the trial resumes
        wait_for(lambda: events(trial, "interrupted"))
        assert trial.refresh().state == "paused"
    trial.resume()
    (tmp_path / "go").touch()
    assert (trial.wait(120).state, len(pids(trial)), alive(processes)) == ("completed", 2, [])
    assert kinds(trial)[-3:] == ["interrupted", "restarted", "completed"]


IMPATIENT = """if True:
    import os, subprocess, sys, time
    print(f"pid={os.getpid()}")
    if not os.path.exists(sys.argv[1]):
        child = subprocess.Popen(["sleep", "600"])
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.05)
        child.wait(timeout=0)
"""


def test_a_trial_that_fails_of_its_own_timeout_after_a_suspension_starts_again(service, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(IMPATIENT)
    spec = {"method": "grid", "command": ["python", "train.py", str(tmp_path / "go")]}
    trial = first_trial(service.client.submit(spec, project))
    wait_for(lambda: len(processes_of(trial)) == 3)
    paused(trial)
    (tmp_path / "go").touch()
    assert trial.resume().wait(120).state == "completed"
    assert events(trial, "interrupted")[0]["reason"].startswith("a timeout of its own ran out")


@pytest.mark.isolated
def test_no_stopped_process_outlasts_its_worker_or_the_service(tmp_path):
    home, go = tmp_path / "home", tmp_path / "go"

    def again(trial):
        count = len(pids(trial))
        trial.resume()
        wait_for(lambda: len(pids(trial)) > count)
        return paused(trial)

    with Service(home, slots=1) as service:
        processes = paused(trial := first_trial(submit_jobs(service, go)))
        service.processes("ray::Worker")[0].kill()
        wait_for(lambda: events(trial, "interrupted") and not alive(processes))
        processes = again(trial)
        service.process.kill()
        wait_for(lambda: not alive(processes))
    with Service(home, slots=1) as service:
        trial = service.client.trial(trial.id)
        wait_for(lambda: len(events(trial, "interrupted")) == 2)
        assert (trial.refresh().state, sorted(trial.files)) == ("paused", ["early.txt"])
        processes = again(trial)
        service.process.terminate()
        assert (service.process.wait(), alive(processes)) == (0, [])
        stored = service.query("SELECT reason FROM events WHERE type = 'interrupted' ORDER BY id")
    assert [reason.partition("; the trial goes on from the beginning")[0] for (reason,) in stored] == [
        "a worker was lost",
        "the service stopped while the trial was suspended",
        "its suspended processes were ended",
    ]
